"""The profiler's memory: over time, over many processes, threads and stacks, and over a churn."""
import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from suite import checks, targets
from suite.figures import Line, interleave
from suite.profilers import OUTPUT
from suite.programs import run, run_for_peak, running

USUAL_MB = 50
USUAL_COUNTS = {"processes": 20, "threads": 200, "stacks": 1000}
CROWD_HZ, CROWD_MS = 4999, 3000
CHURN_COUNT, CHURN_MS = 50000, 10000


def read_profiles(*paths: object) -> checks.Stacks:
    run("./unspool", "report", *paths, "-o", OUTPUT)
    return checks.read_folded(OUTPUT)


def ten_minutes() -> Iterator[Line]:
    """Peak memory of a ten-minute recording"""
    # Nearly the samples of a busy target at 99 Hz, for a twentieth of the CPU time.
    with running("python3", "varied.py", 660, 0.05) as target:
        done, peak = run_for_peak("./unspool", "record", "-p", target.pid, "-F", 1999, "-d", 600)
    stacks = read_profiles("unspool.pb.gz")
    checks.require_near(stacks.total(), checks.summary_count(done.stderr, "samples"), 0, "samples")
    checks.require_share(stacks, lambda stack: checks.calls(stack, "reformat") == 1, 0.8,
                         "are in reformat")
    yield Line(f"Python, {stacks.total():,} samples, {len(stacks):,} distinct stacks", " MB",
               [peak], limit=USUAL_MB)
    yield Line("its CPU, with the rewrites of the profile, as a share of one core", "%",
               [100 * done.cpu / done.wall])


class Crowd(NamedTuple):
    peak_mb: float
    lost_percent: float


def record_crowd(kind: str, count: int) -> Crowd:
    done, peak = run_for_peak("./unspool", "record", "-F", CROWD_HZ, "--",
                              "./crowd", kind, count, CROWD_MS)
    stacks = read_profiles("unspool.pb.gz")
    lost = checks.summary_count(done.stderr, "lost")
    checks.require_exact(stacks, targets.DEPTH, 0.9)
    # Starting and ending a crowd takes time too. That of lost samples is there as unsampled.
    seconds = max(checks.summary_seconds(done.stderr, "CPU time"), CROWD_MS / 1000)
    checks.require_near(stacks.total(), CROWD_HZ * seconds, 0.05, "samples")
    checks.require(kind != "stacks" or len(stacks) > 0.9 * count, f"only {len(stacks)} stacks")
    return Crowd(peak, 100 * lost / stacks.total())


def growth() -> Iterator[Line]:
    """Peak memory with ten times the usual processes, threads or stacks, for 3 s at 4,999 Hz"""
    for kind, usual in USUAL_COUNTS.items():
        few, many = interleave(3, {
            count: partial(record_crowd, kind, count) for count in (usual, 10 * usual)}).values()
        usual_mb = [run.peak_mb for run in few]
        yield Line(f"{usual:,} {kind}", " MB", usual_mb, limit=USUAL_MB)
        yield Line(f"{10 * usual:,} {kind}", " MB", [run.peak_mb for run in many], f"{usual:,}",
                   usual_mb)
        if kind != "stacks":
            yield Line(f"{10 * usual:,} {kind}, all runnable: samples lost", "%",
                       [run.lost_percent for run in many], f"{usual:,}",
                       [run.lost_percent for run in few])


def footprint(pid: int) -> tuple[float, float]:
    """Resident megabytes and open descriptors."""
    resident_kib = re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]
    return int(resident_kib) * 1024 / 1e6, len(os.listdir(f"/proc/{pid}/fd"))


def churn() -> Iterator[Line]:
    """`--every 1` over a churn of 50,000 short processes, at 9,999 Hz"""
    footprints = []
    with running("./unspool", "record", "-F", 9999, "--every", 1, "-o", "churn/%t.pb.gz", "--",
                 "./crowd", "churn", CHURN_COUNT, CHURN_MS) as program:
        while not program.has_ended():
            # It may end between the two looks.
            with suppress(IndexError, PermissionError):
                footprints.append(footprint(program.pid))
            time.sleep(0.07)
        done = program.finish()
    stacks = read_profiles("churn")
    shutil.rmtree("churn")
    checks.require_near(stacks.total(), checks.summary_count(done.stderr, "samples"), 0, "samples")
    checks.require(stacks.total() > CHURN_COUNT, f"only {stacks.total()} samples")
    # Most of so short a life is spent in the dynamic loader.
    checks.require_exact(stacks, targets.DEPTH, 0.15)
    checks.require_share(checks.in_user_code(stacks), checks.is_whole, 0.95, "are whole")
    fifth = len(footprints) // 5
    for title, unit, values in zip(("memory", "descriptors"), (" MB", ""), zip(*footprints)):
        yield Line(f"{title} in the last fifth", unit, values[-fifth:], "the second fifth",
                   values[fifth:2 * fifth], 1.1)
