"""What a recording leaves to the host's other programs. Some faults are only in older kernels, so
the guests' runs matter most: see GUEST_KERNEL in docs/testing.md."""
import os
import re
from pathlib import Path

import pytest

from harness import live

# The limit is per user, and other tests' programs may still have nobody's.
LONER = 65532
ASSUME_SHARED = {"UNSPOOL_DISABLE": "zerocopy"}


def limit(kib):
    return "prlimit", f"--memlock={kib << 10}"


def recordings(box, count):
    return [word for number in range(count)
            for word in (box.unspool, "record", "-o", f"{number}.folded", "--")]


@pytest.mark.guest
@pytest.mark.parametrize("kib, count", [(64, 1), (512, 1), (512, 3)])
def test_a_zerocopy_send_has_much_of_the_limit(box, kib, count):
    sender = box.cc("footprint/workloads/zerocopy.c")
    done = box.run(*limit(kib), *recordings(box, count), sender, kib // 2 if kib > 64 else 16)
    assert done.stdout == "sent\n"
    assert "sampling with ptrace" not in done.stderr or os.cpu_count() > 2


@pytest.mark.guest_only
def test_root_leaves_the_limit_to_a_root_without_capabilities(box):
    sender = box.cc("footprint/workloads/zerocopy.c")
    done = box.run(*limit(512), *recordings(box, 1), "setpriv", "--bounding-set=-ipc_lock", sender,
                   480, privileged=True)
    assert done.stdout == "sent\n" and "locked memory" not in done.stderr


def locked_kib(box, kib, *flags):
    """All that unspool maps of the kernel's rings."""
    recording = box.record("sh", "-c", "sleep 0.1; cat /proc/$PPID/maps", flags=flags,
                           via=limit(kib), env=ASSUME_SHARED, user=LONER)
    rings = re.findall(r"(?m)^(\w+)-(\w+) .*\[(?:perf_event|io_uring)\]", recording.stdout)
    return sum(int(end, 16) - int(start, 16) for start, end in rings) >> 10, recording.stderr


@pytest.mark.parametrize("kib_per_cpu", [64, 256, 1024])
def test_rings_take_under_half_of_a_shared_limit(box, kib_per_cpu):
    kib = kib_per_cpu * os.cpu_count()
    assert kib / 10 < locked_kib(box, kib)[0] < kib / 2


def test_where_no_rings_fit_it_takes_none_unless_told(box):
    taken, messages = locked_kib(box, 24)
    assert taken == 0 and "--locked-memory" in messages and "sampling with ptrace" in messages
    allowed = 200 * os.cpu_count()
    assert allowed / 3 < locked_kib(box, 24, "--locked-memory", allowed)[0] <= allowed


@pytest.mark.guest
@pytest.mark.parametrize("target", ["-a", "-p $PPID"])
def test_another_profiler_gets_no_build_ids_that_it_did_not_ask_for(box, target):
    live.need_root()
    listener = box.cc("footprint/workloads/listener.c")
    done = box.run(listener, f"{box.unspool} record {target} -d 0.5 -o out.folded", privileged=True)
    seen, flagged = map(int, done.stdout.split())
    assert seen > 10 and flagged == 0


@pytest.fixture
def cpuset(box):
    """A control group that has only the first CPU."""
    live.need_root()
    parent = Path("/sys/fs/cgroup/cpuset")
    if not (parent / "cpuset.cpus").exists():
        parent = parent.parent
    group = parent / f"unspool-test-{os.getpid()}"
    group.mkdir()
    try:
        if not (group / "cpuset.cpus").exists():
            pytest.skip("the cpuset controller is not enabled")
        (group / "cpuset.mems").write_text("0")
        (group / "cpuset.cpus").write_text("0")
        yield group
    finally:
        box.close()
        live.wait_until(lambda: not (group / "cgroup.procs").read_text())
        group.rmdir()


def test_only_the_cpus_of_the_cpuset_get_readers(box, busy, cpuset):
    target = box.start(busy, "burn", 60)
    (cpuset / "cgroup.procs").write_text(str(target.pid))
    unspool = box.start(box.unspool, "record", "-p", target.pid, "-o", "out.folded")
    live.wait_until_sampling(unspool)
    names = live.threads(unspool.pid).values()
    assert [name for name in names if name.startswith("usp-reader")] == ["usp-reader-0"]
