"""A C++ compile: recorded and read by unspool, by perf and by samply."""
import json
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from suite import checks
from suite.figures import Line, interleave
from suite.profilers import OUTPUT
from suite.programs import run

ROUNDS = 5
COMPILE = "g++ -O2 -c patterns.cc".split()
# Plain `perf script` would take minutes over the whole compile.
PARSE = "g++ -fsyntax-only patterns.cc".split()
SCRIPT = "`perf script --no-inline`"
SAMPLY = "`samply import`"
NAMING_SAMPLY = "`samply import`, with names"


def perf_record(command: list[str], *flags: str) -> tuple[float, int]:
    """Returns perf's own CPU milliseconds, and the samples in perf.data."""
    done = run(*"perf record -N -e cpu-clock:u --user-callchains -F 999 --call-graph dwarf".split(),
               *flags, "--", *command)
    samples = run("perf", "script", "-F", "tid", "-G").stdout.split()
    return done.own_cpu * 1e3, len(samples)


def perf_script(samples: int, *flags: str) -> float:
    done = run("perf", "script", *flags)
    checks.require_near(done.stdout.count("cpu-clock:u:"), samples, 0, "samples")
    checks.require_near(done.stdout.count(" toplev::main"), samples, 0.5, "in main")
    return done.cpu * 1e3


def samply_import(samples: int, *flags: str) -> float:
    done = run("samply", "import", "--save-only", "-o", "samply.json", *flags, "perf.data")
    threads = json.loads(Path("samply.json").read_text())["threads"]
    checks.require_near(sum(thread["samples"]["length"] for thread in threads), samples, 0.01,
                        "samples")
    return done.cpu * 1e3


def check_ours(samples: float, tolerance: float, least_whole: float) -> None:
    stacks = checks.read_folded(OUTPUT)
    checks.require_near(stacks.total(), samples, tolerance, "samples")
    checks.require_share(stacks, lambda stack: checks.is_whole(stack)
                         and checks.calls(stack, "toplev::main") == 1, least_whole, "reach main")


def report(samples: int, *flags: str) -> tuple[float, float]:
    """Returns the CPU and the wall milliseconds."""
    done = run("./unspool", "report", "perf.data", "-o", OUTPUT, *flags)
    check_ours(samples, 0, 0.8)
    return done.cpu * 1e3, done.wall * 1e3


def perf_data() -> Iterator[Line]:
    """CPU to turn one `perf.data` of a C++ compile into stacks"""
    _, samples = perf_record(COMPILE)
    runs: dict[str, Callable[[], float]] = {
        "symbols": lambda: report(samples, "--no-inline")[0],
        "lines": lambda: report(samples)[0],
        SCRIPT: partial(perf_script, samples, "--no-inline"),
    }
    if shutil.which("samply"):
        runs[SAMPLY] = partial(samply_import, samples)
        runs[NAMING_SAMPLY] = partial(samply_import, samples, "--unstable-presymbolicate")
    times = interleave(2 * ROUNDS + 1, runs)
    for name, limit in ((SCRIPT, 0.1), (SAMPLY, 0.5), (NAMING_SAMPLY, 0.5)):
        yield Line(f"`report --no-inline`, {samples:,} samples", " ms", times["symbols"], name,
                   times.get(name, []), limit)
    yield Line("`report`, with lines and inlined calls", " ms", times["lines"])
    # So small a plain file gets only one worker.
    _, samples = perf_record(COMPILE, "-z", "-F", "4999")
    one, two = interleave(ROUNDS, {"-j1": lambda: report(samples, "-j1")[1],
                                   "-j2": lambda: report(samples, "-j2")[1]}).values()
    yield Line(f"`report -j2` of {samples:,} compressed samples, wall time", " ms", two, "`-j1`",
               one)


def record_ours(command: list[str], *flags: str) -> float:
    done = run("./unspool", "record", "-F", 999, "-o", OUTPUT, *flags, "--", *command)
    # The compiler's time in the kernel is not sampled.
    check_ours(999 * (done.cpu - done.own_cpu), 0.35, 0.9)
    return done.own_cpu * 1e3


def record_theirs(command: list[str], *flags: str) -> float:
    recording_ms, samples = perf_record(command)
    return recording_ms + perf_script(samples, *flags)


def compile_job() -> Iterator[Line]:
    """Profiler CPU for a C++ compile at 999 Hz, from start to finished profile"""
    yield Line("`record`, parsing only, one run", " ms", [record_ours(PARSE)],
               "`perf record` and `perf script`", [record_theirs(PARSE)], 0.2)
    held, unheld, theirs = interleave(ROUNDS, {
        "held": partial(record_ours, COMPILE),
        "unheld": partial(record_ours, COMPILE, "--hold=none"),
        "theirs": partial(record_theirs, COMPILE, "--no-inline"),
    }).values()
    yield Line("`record`, with `-O2`", " ms", held, f"`perf record` and {SCRIPT}", theirs, 0.2)
    yield Line("`record --hold=none`, with `-O2`", " ms", unheld, "the same", theirs)
