"""Threads have their share however they are scheduled, and however briefly they live."""
from collections import Counter

import pytest

from harness import PYTHON, live, shares
from harness.shares import Timed


@pytest.mark.parametrize("privileged", [False, True], ids=["user", "root"])
def test_napping_processes_beside_busy_ones(box, privileged):
    if privileged:
        live.need_root()
    # With 4,500 samples at random, 3 points are 4 standard deviations of a share of 50%.
    timed = Timed.record(box, PYTHON, box.copy(shares.WORKLOADS / "nappers.py"), 4.5,
                         privileged=privileged)
    # On a crowded CPU an ordinary user's holds fail more often on nappers. Those samples are
    # [unverified], and have their process but no function.
    by_process = Counter()
    for stack, count in timed.recording.stacks.items():
        by_process[stack.process, ] += count * 1e9 / 999
    timed = timed._replace(nanoseconds=by_process)
    timed.require_shares()
    timed.require_all_time()
    timed.recording.stacks.where(lambda stack: stack.process == "napper").require(
        lambda stack: not stack.has("[unsampled]"), 0.85)


# Only the jobs' count is noisy. If it is Poisson's, their share of two thirds in N samples has a
# standard deviation of 27 / sqrt(N) points, and with 1,200 samples 3 points are 3.8 of those.
@pytest.mark.parametrize("kind, milliseconds, hz, seconds", [
    ("roaming", 6, 99, 12),
    ("threads", 5, 99, 12),
    ("processes", 2, 99, 12),
    ("processes", 0.8, 999, 2),
])
def test_jobs_shorter_than_a_period_beside_a_steady_thread(box, kind, milliseconds, hz, seconds):
    timed = Timed.record(box, box.cc(shares.WORKLOADS / "brief.c"), kind, milliseconds, seconds,
                         flags=["-F", hz])
    timed.require_shares(by_chance=True)
    timed.require_all_time(hz)
