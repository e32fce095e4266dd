"""The edges of a recording: its start, and its highest rate."""
import os
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from suite import checks, targets
from suite.figures import Line, interleave
from suite.profilers import OUTPUT
from suite.programs import run

HIGH_HZ, UNITS = 4999, 20000


def record_true() -> float:
    Path("unspool.pb.gz").unlink(missing_ok=True)
    # After a second without perf events, the kernel makes the first one wait for a grace period.
    time.sleep(1.2)
    done = run("./unspool", "record", "--", "true")
    checks.require(Path("unspool.pb.gz").exists(), "no profile")
    return done.wall


def startup() -> Iterator[Line]:
    """Added wall time"""
    ours, bare = interleave(11, {"ours": record_true, "bare": lambda: run("true").wall}).values()
    yield Line("`record -- true`", " ms", [(a - b) * 1e3 for a, b in zip(ours, bare)], limit=50)


def lost_samples(locked_kib: int) -> float:
    job = f"echo {UNITS} | python3 deep.py {targets.DEPTH} &"
    done = run("prlimit", f"--memlock={locked_kib * 1024}", "./unspool", "record", "-F", HIGH_HZ,
               "-o", OUTPUT, "--", "sh", "-c", job * len(os.sched_getaffinity(0)) + "wait")
    stacks = checks.read_folded(OUTPUT)
    lost = checks.summary_count(done.stderr, "lost")
    checks.require_exact(stacks, targets.DEPTH, 0.8)
    checks.require_near(stacks.total() + lost, HIGH_HZ * (done.cpu - done.own_cpu), 0.15, "samples")
    return lost


def loss() -> Iterator[Line]:
    """Samples lost with Python busy on every core, at 4,999 Hz"""
    limits = {"8 MiB, the default": 8192, "64 KiB, the default before Linux 5.16": 64}
    runs = interleave(5, {title: partial(lost_samples, kib) for title, kib in limits.items()})
    for title, counts in runs.items():
        yield Line(f"`ulimit -l` {title}; all runs together", "", [sum(counts)], limit=0)
