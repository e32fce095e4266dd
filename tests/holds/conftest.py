import os

import pytest

from harness import live


@pytest.fixture
def hosts(deny):
    """For each kind of host, how unspool is started there: the command before it, and its
    environment.
    """
    return {
        "plain": ((), {}),
        "no hint": ((), {"UNSPOOL_DISABLE": "slice_hint"}),
        "nice": (("nice", "-n", 19), {}),
        # No reader gets to the target's CPU, so every hold fails.
        "cpuset": ((deny, "refuse", "sched_setaffinity"), {}),
        "container": ((deny, "refuse", "bpf,io_uring_setup,perf_event_open"), {}),
    }


@pytest.fixture
def crowd(box):
    """Starts three busy loops for every two CPUs."""
    def start():
        for _ in range(len(os.sched_getaffinity(0)) * 3 // 2):
            live.wait_for_cpu(box.start("sh", "-c", "while :; do :; done").pid, 0.001)
    return start
