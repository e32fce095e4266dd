"""Recordings that run for long, or over many threads or a whole machine."""
import json
import os
import re
from pathlib import Path

import pytest

from harness import PYTHON, chains, live


@pytest.mark.sanitize
@pytest.mark.parametrize("flags", [[], ["--wall"]], ids=["cpu", "wall"])
def test_rotated_files_add_up_to_the_whole_run(box, busy, flags):
    done = box.run(box.unspool, "record", "--every", 1, "-o", "out/%t.pb.gz", *flags, "--",
                   busy, "burn", 2.3)
    parts = [live.read_back(box, path).samples for path in sorted((box.path / "out").iterdir())]
    assert len(parts) >= 3 and all(parts[:2])
    assert sum(parts) == int(re.search(r"samples (\d+)", done.stderr).group(1))
    # The clock of the workload is the independent count.
    on_cpu = live.read_back(box, "out", *["--label", "state=on-cpu"] * bool(flags))
    assert on_cpu.samples == pytest.approx(2300, rel=0.1)


def groups(box, profile, *keys):
    table = box.run(box.unspool, "report", profile, "--json", "--group-by", ",".join(keys)).stdout
    return [group["labels"] for group in json.loads(table)["groups"]]


@pytest.mark.parametrize("rules, kept", [
    (["--keep", "comm=^one$"], {"one"}),
    (["--keep", "comm=one", "--keep", "thread=two"], {"one", "two"}),
    (["--drop", "comm=^(two|sh|cp)$"], {"one"}),
    (["--keep", "zone=^eu", "--drop", "comm=^[^t]"], {"two"}),
    (["--keep", "absent=."], set()),
])
def test_samples_are_kept_or_dropped_by_label(box, busy, rules, kept):
    script = f"for name in one two; do cp {busy} $name; ./$name burn 0.05; done"
    recording = box.record("sh", "-c", script, flags=["--label", "zone=eu-1", *rules])
    assert {stack.process for stack in recording.stacks} == kept
    assert recording.figure("samples") == recording.stacks.samples


def test_another_event(box, busy):
    recording = box.record(busy, "faults", 0.3, flags=["-e", "page-faults"])
    recording.stacks.require(lambda stack: stack.whole and stack.has("touch_pages"), 0.6)


def test_the_whole_machine_with_kernel_frames(box, busy):
    live.need_root()
    box.start(busy, "syscalls", 60)
    stacks = box.record(flags=["-a", "-d", 0.6, "-F", 999], privileged=True).stacks
    ours = stacks.where(lambda stack: stack.process == "busy")
    ours.require(lambda stack: stack.whole and stack.has("main", "make_system_calls"), 0.9)
    assert ours.where(lambda stack: any("getppid" in name and name.endswith("_[k]")
                                        for name in stack.names)), ours.show()


@pytest.fixture
def cgroup(box):
    """A group named as a container's would be, in a private mount of the unified hierarchy."""
    live.need_root()
    mount = box.path / "cgroups"
    mount.mkdir()
    box.run("mount", "-t", "cgroup2", "none", mount, privileged=True)
    group = mount / f"docker-{os.getpid():064x}.scope"
    group.mkdir()
    yield group
    box.close()
    live.wait_until(lambda: not (group / "cgroup.procs").read_text())
    group.rmdir()
    box.run("umount", mount, privileged=True)


def test_a_cgroup_and_its_labels(box, busy, cgroup):
    inside, _ = box.start(busy, "burn", 60), box.start(busy, "syscalls", 60)
    Path(cgroup, "cgroup.procs").write_text(str(inside.pid))
    stacks = box.record(flags=["--cgroup", cgroup, "-d", 0.5, "-F", 999, "-o", "x.pb.gz"],
                        privileged=True).stacks
    stacks.require(lambda stack: stack.has("work"), 0.9)
    assert not stacks.under("make_system_calls")
    assert groups(box, "x.pb.gz", "cgroup", "container") == [
        {"cgroup": f"/{cgroup.name}", "container": f"{os.getpid():064x}"}]


CROWD = """
import runpy, sys, threading
for _ in range(300):
    threading.Thread(target=threading.Event().wait, daemon=True).start()
del sys.argv[0]
threading.Thread(target=runpy.run_path, args=(sys.argv[0], None, "__main__")).start()
print(flush=True)
"""


def test_the_hold_in_a_crowd_that_is_spread_over_several_rings(box):
    target = box.start(*chains.command(box, seconds=60, python=(PYTHON, "-c", CROWD)))
    target.stdout.readline()
    chains.check(box.attach(target.pid, 2), verified=0.9, samples=500)
