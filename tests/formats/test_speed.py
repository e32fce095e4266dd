"""The reading of the machine's speed: taken by `record`, and used by the gate."""
import gzip
import json
import os
import re
from pathlib import Path

import pytest

from harness import live
from harness.formats import Pprof, report

REGRESSION = 3
WALL = (("samples", "count"), ("wall", "nanoseconds"))


def reading_of(path):
    """Its reference, nanoseconds and steps."""
    text = gzip.decompress(path.read_bytes())
    # The header's length comes before it, and only that tells where its last number ends.
    start = text.index(b"unspool format=")
    low, last = text[start - 2:start]
    size = low - 128 + 128 * last if low > 127 else last
    found = re.search(rb"speed_reference=(\d+) speed_ns=(\d+) speed_steps=(\d+)",
                      text[start:start + size])
    return found and tuple(map(int, found.groups()))


def store(box, name, counts, slowness, reference=1, **options):
    """`slowness` is the nanoseconds that a step took, or None for no reading."""
    time_ns = sum(counts.values()) * 1_000_000
    header = "unspool format=1 lost=0"
    if slowness:
        header += (f" speed_reference={reference} speed_ns={time_ns}"
                   f" speed_steps={round(time_ns / slowness)}")
    profile = Pprof(comments=[header], **options)
    for stack, count in counts.items():
        profile.add(stack, count, state="off-cpu" if stack == "wait" else "on-cpu")
    return profile.save(box.path / name)


def gate(box, *flags, status):
    return box.run(box.unspool, "diff", "before", "after", "--fail-above", 5, *flags, status=status)


@pytest.mark.sanitize
@pytest.mark.parametrize("a, b, slowness, flags, status, message", [
    (6500, 6500, 1.3, "", 0, "a slowdown of 30.0% is put down to the machine"),
    (6500, 6500, 1.0, "", REGRESSION, "a itself grew by 15.0%"),
    (8500, 8500, 1.3, "", REGRESSION, "beyond a slowdown of 30.0%"),
    (8500, 8500, 1.7, "", 0, "measured to be 70.0% slower"),
    (8500, 8500, 1.7, "--drift 50%", REGRESSION, "70.0% slower, but --drift allows only 50%"),
    (6500, 6500, 1.3, "--drift 0", REGRESSION, "a itself grew by 15.0%"),
    (10000, 10000, 2.0, "", REGRESSION, "--drift allows only 75%"),
    (7800, 6500, 1.3, "", REGRESSION, "a itself grew by 10.0%"),
    (7000, 5000, 1.7, "", REGRESSION, "beyond a slowdown of 20.0%"),
    (6500, 6500, None, "", REGRESSION, "AFTER has no reading of its speed"),
    (5000, 5000, 0.8, "", 0, "25.0% quicker for AFTER"),
])
def test_only_what_was_measured_is_excused(box, a, b, slowness, flags, status, message):
    store(box, "before", {"a": 5000, "b": 5000}, 1)
    store(box, "after", {"a": a, "b": b}, slowness)
    assert message in gate(box, *flags.split(), status=status).stderr


def test_the_measured_and_the_excused_slowdown_are_both_shown(box):
    store(box, "before", {"a": 5000}, 1)
    store(box, "after", {"a": 6000}, 1.25)
    found = json.loads(gate(box, "--json", "--focus", "a", status=0).stdout)
    assert not found["regression"]
    assert (found["drift_percent"], found["machine_percent"]) == (20, 25)
    assert "the machine's speed alone would give +25.0%" in gate(box, status=0).stdout


def test_readings_of_different_references_do_not_compare(box):
    store(box, "before", {"a": 5000}, 1)
    store(box, "after", {"a": 6500}, 1.3, reference=2)
    assert "different builds of unspool" in gate(box, status=REGRESSION).stderr


def test_a_slower_machine_excuses_neither_waits_nor_events(box):
    store(box, "before", {"a": 1000, "wait": 9000}, 1, types=WALL)
    store(box, "after", {"a": 1300, "wait": 9000}, 1.3, types=WALL)
    gate(box, status=0)
    store(box, "after", {"a": 1300, "wait": 11700}, 1.3, types=WALL)
    assert "wait itself grew" in gate(box, status=REGRESSION).stderr
    faults = (("samples", "count"), ("page-faults", "count"))
    store(box, "before", {"a": 5000}, 1, types=faults)
    store(box, "after", {"a": 6500}, 1.3, types=faults)
    assert "machine" not in gate(box, status=REGRESSION).stderr


def test_a_merge_weighs_each_reading_by_its_time(box):
    store(box, "all/quick", {"a": 1000}, 1)
    store(box, "all/slow", {"a": 6000}, 2)
    store(box, "all/empty", {}, None)
    report(box, "all", "-o", "sum.pb.gz")
    assert reading_of(box.path / "sum.pb.gz") == (1, 7_000_000_000, 4_000_000_000)
    store(box, "all/old", {"a": 1}, None)
    report(box, "all", "-o", "sum.pb.gz")
    assert reading_of(box.path / "sum.pb.gz") is None


@pytest.mark.sanitize
@pytest.mark.parametrize("env", [{}, {"UNSPOOL_DISABLE": "perf_event_open"}],
                         ids=["perf", "ptrace"])
def test_each_period_has_a_reading_of_its_own(box, env):
    program = box.cc("formats/workloads/phases.c")
    box.run(box.unspool, "record", "--every", 1, "-o", "p-%t.pb.gz", "--", program, 1500, 0, 0,
            env=env)
    readings = [reading_of(path) for path in sorted(box.path.glob("p-*"))]
    assert len(readings) >= 2 and len({reference for reference, _, _ in readings}) == 1
    assert sum(time_ns for _, time_ns, _ in readings) == pytest.approx(1.5e9, rel=0.1)


def test_the_reading_is_taken_where_the_target_runs(box):
    program = box.cc("formats/workloads/phases.c")
    for cpu in sorted(os.sched_getaffinity(0))[:2]:
        # The busy process is a child of the command.
        unspool = box.start(box.unspool, "record", "-o", "x.pb.gz", "--", "sh", "-c",
                            f"taskset -c {cpu} {program} 1000 9999 0; true")
        unspool.stdout.readline()
        (meter,) = [task for task in Path(f"/proc/{unspool.pid}/task").iterdir()
                    if (task / "comm").read_text() == "usp-speed\n"]
        assert live.wait_until(lambda: os.sched_getaffinity(int(meter.name)) == {cpu})
        box.close()
