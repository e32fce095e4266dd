"""Watching processes that a test has started."""
import contextlib
import os
import time
from pathlib import Path

import pytest

from harness.stacks import Stacks

# How each way of sampling is asked for: the flags, and the environment.
SAMPLERS = {
    "preempt": ([], {}),
    "strict": (["--hold=ptrace"], {}),
    "ptrace": ([], {"UNSPOOL_DISABLE": "perf_event_open"}),
}
# Every process gets a new table of interpreted code twenty times a second.
RENEWING = {"UNSPOOL_DISABLE": "code_reuse"}


def wait_until(test, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := test()):
        assert time.monotonic() < deadline, "the awaited thing never happened"
        time.sleep(0.002)
    return result


def status(pid, key):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(line.split()[1] for line in lines if line.startswith(key + ":"))


def cpu_seconds(pid):
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


def wait_for_cpu(pid, seconds):
    goal = cpu_seconds(pid) + seconds
    wait_until(lambda: cpu_seconds(pid) >= goal)


def threads(pid):
    """Maps each thread's id to its name."""
    names = {}
    for path in Path(f"/proc/{pid}/task").glob("*"):
        with contextlib.suppress(OSError):
            names[int(path.name)] = (path / "comm").read_text().strip()
    return names


def wait_until_sampling(unspool):
    wait_until(lambda: "usp-tracker" in threads(unspool.pid).values())


def read_back(box, *profiles):
    return Stacks.parse(box.run(box.unspool, "report", *profiles, "-o", "-").stdout)


def need_root():
    if os.geteuid() != 0:
        pytest.skip("needs root")
