"""Usage: python3 tools/bench/gate/rates.py UNSPOOL FOLDER ROUNDS

Records each build of two programs ROUNDS more times into FOLDER. With 0 rounds, prints how often
`diff --fail-above 5` is wrong over all that the folder holds: the table of docs/diff.md.
"""
import itertools
import json
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
REGRESSION = 3
DRAWS = 100
# The amount of each part's work, in percent.
BUILDS = {
    "unchanged": (100, 100, 100),
    "one part +40%": (140, 100, 100),
    "all +30%": (130, 130, 130),
    "all +70%": (170, 170, 170),
}
Pair = tuple[list[Path], list[Path]]


def runs_of(folder: Path, program: str, build: str) -> list[Path]:
    return sorted(folder.glob(f"{program}-{list(BUILDS).index(build)}-*.pb.gz"))


def record(unspool: str, folder: Path, rounds: int) -> None:
    folder.mkdir(exist_ok=True)
    subprocess.run(["cc", "-O2", "-g", "-o", folder / "parts", HERE / "parts.c"], check=True)
    commands = {"C": [str(folder / "parts")], "Python": [sys.executable, str(HERE / "parts.py")]}
    for _, program, (index, build) in itertools.product(range(rounds), commands, enumerate(BUILDS)):
        output = folder / f"{program}-{index}-{len(runs_of(folder, program, build)):03}.pb.gz"
        subprocess.run([unspool, "record", "-o", str(output), "--", *commands[program],
                        *map(str, BUILDS[build])], check=True, capture_output=True)


def pairs_of(before: list[Path], after: list[Path], size: int) -> list[Pair]:
    """Every pair of single runs, or random draws of several. No run is on both sides."""
    if size == 1:
        return [([old], [new]) for old in before for new in after if old != new]
    generator = random.Random(1)
    draws = [generator.sample(before, size) for _ in range(DRAWS)]
    return [(old, generator.sample([run for run in after if run not in old], size))
            for old in draws]


def trips(unspool: str, pair: Pair, flags: list[str]) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        sides = [Path(scratch, name) for name in ("before", "after")]
        for side, runs in zip(sides, pair):
            side.mkdir()
            for run in runs:
                (side / run.name).symlink_to(run.resolve())
        done = subprocess.run([unspool, "diff", *map(str, sides), "--fail-above", "5", *flags],
                              capture_output=True, text=True)
    if done.returncode not in (0, REGRESSION):
        raise RuntimeError(done.stderr)
    return done.returncode == REGRESSION


def error_rate(unspool: str, pairs: list[Pair], regressed: bool, flags: list[str]) -> str:
    return f"{statistics.mean(trips(unspool, pair, flags) != regressed for pair in pairs):.0%}"


def seconds(unspool: str, run: Path) -> float:
    report = subprocess.run([unspool, "report", run, "--json"], check=True, capture_output=True)
    return float(json.loads(report.stdout)["total"]) / 1e9


def print_rates(unspool: str, folder: Path) -> None:
    print(f"| program | runs a side | {' | '.join(BUILDS)} |\n|{'---|' * (2 + len(BUILDS))}")
    for program, size in itertools.product(("C", "Python"), (1, 5)):
        before = runs_of(folder, program, "unchanged")
        times = [seconds(unspool, run) for run in before]
        cells = [f"{program}, {min(times):.2f} to {max(times):.2f} s" if size == 1 else "", size]
        for build in BUILDS:
            pairs = pairs_of(before, runs_of(folder, program, build), size)
            regressed = build != "unchanged"
            strict = error_rate(unspool, pairs, regressed, ["--drift", "0"])
            cells.append(f"{error_rate(unspool, pairs, regressed, [])} ({strict})")
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


def main(arguments: list[str]) -> int:
    if len(arguments) != 3 or not arguments[2].isdigit():
        print(__doc__, file=sys.stderr)
        return 2
    unspool, folder, rounds = arguments[0], Path(arguments[1]).resolve(), int(arguments[2])
    if rounds:
        record(unspool, folder, rounds)
    else:
        print_rates(unspool, folder)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
