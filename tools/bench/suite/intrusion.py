"""What the target feels: its slowdown, the time that it is held, and its migrations."""
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from suite import checks, targets
from suite.figures import Line, interleave, quantile, stretch
from suite.profilers import FLOOR, OUTPUT, PROFILERS
from suite.programs import running

WARM_SECONDS, WORK_SECONDS, SLOWDOWN_ROUNDS = 0.1, 0.25, 15
WARM_SAMPLES = 80  # By then the probes of a thread that is new to the profiler have ended.
ATTACH_SECONDS, WATCH_SECONDS, WATCH_ROUNDS = 0.2, 1, 3


class Slowdown(NamedTuple):
    """In percent."""
    by_unit: float
    end_to_end: float


def measure_slowdown(name: str, hz: int, target: targets.Target,
                     warm_seconds: float = WARM_SECONDS) -> Slowdown:
    """Beside the same work in the same process, just before and just after."""
    profiler = PROFILERS[name]
    bare = target.work_for(WORK_SECONDS / 2)
    with running(*profiler.attach(target, hz)) as program:
        target.work_for(max(warm_seconds, WARM_SAMPLES / hz))
        profiled = target.work(2 * len(bare))
        done = program.interrupt()
    bare += target.work(len(bare))
    samples = profiler.count_samples(done, target)
    checks.require(samples > hz * WORK_SECONDS / 2, f"only {samples} samples")
    return Slowdown(100 * (stretch(profiled) / stretch(bare) - 1),
                    100 * (sum(profiled) / sum(bare) - 1))


def slowdown_lines(title: str, slow: list[float], slow_floor: list[float], fast: list[float],
                   fast_floor: list[float]) -> Iterator[Line]:
    yield Line(f"{title}, 99 Hz", "%", slow, limit=1)
    yield Line(f"{title}, 99 Hz", "%", slow, FLOOR, slow_floor)
    yield Line(f"{title}, 999 Hz", "%", fast, FLOOR, fast_floor, 1.5)


def slowdown() -> Iterator[Line]:
    """The target's slowdown by the wall clock, on fixed work 30 calls deep"""
    setups = [(name, hz) for hz in (99, 999) for name in ("unspool", FLOOR)]
    pooled: list[list[float]] = [[] for _ in setups]
    for language in targets.COMMANDS:
        with targets.started(language) as target:
            series = interleave(SLOWDOWN_ROUNDS, {
                setup: partial(measure_slowdown, *setup, target) for setup in setups}).values()
        yield from slowdown_lines(language, *([run.by_unit for run in runs] for runs in series))
        for pool, runs in zip(pooled, series):
            pool.extend(run.end_to_end for run in runs)
    yield from slowdown_lines("all five, end to end", *pooled)
    with targets.started("C", 2000) as target:
        crowded = interleave(5, {
            hz: partial(measure_slowdown, "unspool", hz, target, 0.6) for hz in (99, 999)})
    for hz, runs in crowded.items():
        yield Line(f"C beside 2,000 idle threads, {hz} Hz", "%", [run.by_unit for run in runs])


class Watch(NamedTuple):
    held_us: list[float]
    migrations_per_second: float
    verified_percent: float


def watch(name: str, target: targets.Target, own_login: bool = True) -> Watch:
    """An empty name stands for no profiler."""
    with ExitStack() as stack:
        if name:
            program = stack.enter_context(
                running(*PROFILERS[name].attach(target, 999), own_login=own_login))
            time.sleep(ATTACH_SECONDS)
        with running("./switches", target.tid) as watcher:
            time.sleep(WATCH_SECONDS)
            absences = [list(map(int, line.split()))
                        for line in watcher.interrupt().stdout.splitlines()]
        if name:
            PROFILERS[name].count_samples(program.interrupt(), target)
    verified = checks.share(checks.read_folded(OUTPUT), checks.is_verified) \
        if name == "unspool" else 0
    return Watch([away_ns / 1e3 for away_ns, preempted, _ in absences if preempted],
                 sum(moved for _, _, moved in absences) / WATCH_SECONDS, 100 * verified)


def hold() -> Iterator[Line]:
    """The time that a thread is held, 30 calls deep at 999 Hz"""
    for language in targets.COMMANDS:
        with targets.started(language) as target:
            target.keep_busy()
            watches = interleave(WATCH_ROUNDS, {
                name: partial(watch, name, target) for name in ("unspool", FLOOR)})
        for title, share in (("median", 0.5), ("99th percentile", 0.99)):
            ours, floor = ([quantile(run.held_us, share) for run in runs]
                           for runs in watches.values())
            yield Line(f"{language}, {title}", " µs", ours, FLOOR, floor)


def situation(title: str, *arguments: object, own_login: bool = True,
              rivals: int = 0) -> Iterator[Line]:
    with ExitStack() as stack:
        crowd = [stack.enter_context(targets.started("Python", *arguments, own_login=own_login))
                 for _ in range(1 + rivals)]
        for target in crowd:
            target.keep_busy()
        ours, bare = interleave(WATCH_ROUNDS, {
            name: partial(watch, name, crowd[0], own_login) for name in ("unspool", "")}).values()
    yield Line(f"{title}: verified", "%", [run.verified_percent for run in ours])
    yield Line(f"{title}: migrations", "/s", [run.migrations_per_second for run in ours],
               "no profiler", [run.migrations_per_second for run in bare])


def verified() -> Iterator[Line]:
    """Verified samples and the target's migrations, attached to Python at 999 Hz"""
    yield from situation("from the same login", own_login=False)
    yield from situation("from another login")
    yield from situation("every core busy", rivals=len(os.sched_getaffinity(0)) - 1)
    yield from situation("a target that naps", 0.0002)
