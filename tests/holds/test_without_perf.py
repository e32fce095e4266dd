"""The ptrace sampler's shares are true, with stops and without."""
import os

import pytest

from harness import PYTHON, live

ENV = live.SAMPLERS["ptrace"][1]
HOLDS = pytest.mark.parametrize("hold", ["auto", "ptrace"])


def require_share(recording):
    first, second = (recording.stacks.under(name).samples for name in ("first", "second"))
    print(f"{first / (first + second):.1%} of {first + second}; truly {recording.stdout}")
    assert first + second > recording.stacks.samples / 2
    assert first / (first + second) == pytest.approx(float(recording.stdout), abs=0.05)


@pytest.mark.parametrize("hold", ["auto", "preempt", "ptrace"])
def test_kernel_time_on_a_shared_cpu(box, hold):
    recording = box.record(PYTHON, box.copy("holds/workloads/turns.py"), 5, "kernel", env=ENV,
                           flags=[f"--hold={hold}"],
                           via=("taskset", "-c", min(os.sched_getaffinity(0))))
    require_share(recording)
    recording.stacks.under("first").require(lambda stack: stack.frames[-1] == "[kernel]", 0.8)
    recording.stacks.under("second").require(lambda stack: stack.frames[-1] != "[kernel]", 0.9)


@HOLDS
@pytest.mark.parametrize("rhythm", ["periodic", "waking"])
def test_work_in_a_rhythm(box, hold, rhythm):
    require_share(box.record(box.cc("holds/workloads/rhythms.c"), rhythm, 3, env=ENV,
                             flags=["-F", 1000, f"--hold={hold}"]))


def test_the_limits_are_announced_before_the_command_starts(box):
    stderr = box.record("sh", "-c", "echo started >&2", env=ENV).stderr
    assert stderr.index("--hold=ptrace") < stderr.index("started")


def test_the_remains_of_a_write_are_not_taken_for_one(box):
    script = "items = (None,) * 1000\nprint(flush=True)\n" + "".join(
        "    " * depth + "for item in items:\n" for depth in range(2)) + "        " + "; ".join(
        ["last = item"] * 100)
    stacks = box.record(PYTHON, "-c", script, env=ENV).stacks.under("<module>")
    stacks.where(lambda stack: stack.names.count("<module>") == 1).require(
        lambda stack: not stack.has("write", "[kernel]"), 0.97, samples=20)


def test_a_look_that_takes_long_does_not_favour_calls_of_the_cpu_clock(box):
    recording = box.record(box.cc("footprint/workloads/costly.c"), 1, 0, 2, env=ENV)
    # It spends a thousandth of its time there, but that is where the scheduler lets a look go on.
    assert recording.stacks.share(lambda stack: stack.has("clock_gettime")) < 0.06
