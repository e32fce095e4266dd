"""The profiler's memory where a target keeps bringing new mappings, code and binaries."""
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from suite import checks
from suite.figures import Line, interleave
from suite.memory import footprint, read_profiles
from suite.programs import run_for_peak, running

LIMIT_MB = 100
USUAL_MAPPINGS, USUAL_LINES = 6000, 100
HZ, WORK_MS = 999, 1000


class Burst(NamedTuple):
    peak_mb: float
    cpu_seconds: float
    truncated_ms: float


def record_burst(count: int, *mode: str) -> Burst:
    done, peak = run_for_peak("./unspool", "record", "-F", HZ, "--", "./mappings", count, WORK_MS,
                              *mode)
    checks.require(not mode or "dropped records" in done.stderr, "no records were dropped")
    stacks = read_profiles("unspool.pb.gz")
    whole = sum(samples for stack, samples in stacks.items()
                if checks.is_whole(stack) and checks.calls(stack, "after_burst"))
    return Burst(peak, checks.summary_seconds(done.stderr, "unspool used"),
                 max(WORK_MS - 1000 * whole / HZ, 0))


def burst() -> Iterator[Line]:
    """A burst of executable mappings, and then a second of work in a new library, at 999 Hz"""
    for title, mode in (("", ()), (", their records dropped", ("unseen",))):
        few, many = interleave(3, {
            count: partial(record_burst, count, *mode)
            for count in (USUAL_MAPPINGS, 10 * USUAL_MAPPINGS)}).values()
        for count, runs in ((USUAL_MAPPINGS, few), (10 * USUAL_MAPPINGS, many)):
            yield Line(f"{count:,}{title}: peak memory", " MB", [run.peak_mb for run in runs],
                       limit=LIMIT_MB)
            yield Line(f"{count:,}{title}: work without a whole stack", " ms",
                       [run.truncated_ms for run in runs], limit=200)
        yield Line(f"{10 * USUAL_MAPPINGS:,}{title}: unspool's CPU", " s",
                   [run.cpu_seconds for run in many], f"{USUAL_MAPPINGS:,}",
                   [run.cpu_seconds for run in few], 10)


def watch_periods(title: str, seconds: int, *arguments: object,
                  rate: tuple[object, ...] = ("-F", HZ)) -> Iterator[Line]:
    footprints = []
    with running("./unspool", "record", *rate, "--every", 1, "-o", "periods/%t.pb.gz", "--",
                 "python3", "novelty.py", seconds, *arguments) as program:
        while not program.has_ended():
            # It may end between the two looks.
            with suppress(IndexError, PermissionError):
                footprints.append(footprint(program.pid))
            time.sleep(0.07)
        program.finish()
    stacks = checks.in_user_code(read_profiles("periods"))
    shutil.rmtree("periods")
    checks.require_share(stacks, lambda stack: checks.calls(stack, r"new_\d+") == 1, 0.4,
                         "are in new functions")
    megabytes, descriptors = zip(*footprints)
    yield Line(f"{title}: verified, in user code", "%",
               [100 * checks.share(stacks, checks.is_verified)])
    yield Line(f"{title}: peak memory", " MB", [max(megabytes)], limit=LIMIT_MB)
    fifth = len(footprints) // 5
    for name, unit, values in (("memory", " MB", megabytes), ("descriptors", "", descriptors)):
        yield Line(f"{title}: {name} in the last fifth", unit, values[-fifth:], "the third fifth",
                   values[2 * fifth:3 * fifth], 1.1)


def novelty() -> Iterator[Line]:
    """`--every 1` for 25 s at 999 Hz, over ever new Python functions and binaries"""
    for lines in (USUAL_LINES, 10 * USUAL_LINES):
        yield from watch_periods(f"{lines:,} lines each, {lines // 10} binaries a second", 25,
                                 lines, "crowd")


def soak() -> Iterator[Line]:
    """The same for ten minutes, at the default rate"""
    yield from watch_periods("1,000 lines each, 100 binaries a second", 600, 10 * USUAL_LINES,
                             "crowd", rate=())
