"""The profiler's CPU time for each sample, attached to a busy interpreter."""
import shutil
import time
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple, Optional

from suite import checks, targets
from suite.figures import Line, interleave
from suite.profilers import FLOOR, PROFILERS
from suite.programs import cpu_seconds, running

HZ, ROUNDS = 999, 5
SETTLING_SECONDS, SECONDS = 0.4, 2
# The peers' costs grow with each frame, so a shallow stack shows them at their best.
DEPTHS = (3, targets.DEPTH)


class Cost(NamedTuple):
    sample_us: float
    fixed_ms: float  # To start, and to name the frames and write them.


def measure(name: str, target: targets.Target) -> Cost:
    profiler = PROFILERS[name]
    target_cpu = -cpu_seconds(target.pid)
    with running(*profiler.attach(target, HZ)) as program:
        time.sleep(SETTLING_SECONDS)
        settled = cpu_seconds(program.pid)
        time.sleep(SECONDS)
        load = (cpu_seconds(program.pid) - settled) / SECONDS
        seconds = time.monotonic() - program.start
        target_cpu += cpu_seconds(target.pid)
        done = program.interrupt(profiler.status)
    samples = profiler.count_samples(done, target)
    if name in ("unspool", FLOOR):
        checks.require_near(samples, HZ * target_cpu, 0.2, "samples")
    return Cost(load * seconds / samples * 1e6, (done.cpu - load * seconds) * 1e3)


def compare(language: str, limits: dict[str, Optional[float]]) -> Iterator[Line]:
    names = [name for name in ("unspool", *limits) if shutil.which(PROFILERS[name].program)]
    for depth in DEPTHS:
        with targets.started(language, depth=depth) as target:
            target.keep_busy()
            costs = interleave(ROUNDS, {name: partial(measure, name, target) for name in names})
        for name, limit in limits.items():
            yield Line(f"{language}, {depth} calls deep", " µs",
                       [cost.sample_us for cost in costs["unspool"]], name,
                       [cost.sample_us for cost in costs.get(name, [])], limit)
    yield Line(f"{language}, once: start and finish", " ms",
               [cost.fixed_ms for cost in costs["unspool"]])


def cost() -> Iterator[Line]:
    """Profiler CPU per sample, attached at 999 Hz"""
    yield from compare("Python",
                       {FLOOR: None, "`py-spy --native`": 0.1, "`py-spy`": 0.2, "`austin`": 1})
    yield from compare("Ruby", {FLOOR: None, "`rbspy`": 0.25})
