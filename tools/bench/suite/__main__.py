"""Usage: python3 -m suite BUILD [NAME]...

Prints a table for each name, or for all. The exit status is 1 if a run's output was wrong; a missed
target is only marked.
"""
import sys
from pathlib import Path

from suite import (accuracy, attached, compiling, intrusion, limits, memory, merging, novelty,
                   programs, servers, stage)
from suite.checks import BadRun
from suite.figures import HEADER

TABLES = {
    "accuracy": accuracy.accuracy,
    "servers": servers.servers,
    "cost": attached.cost,
    "slowdown": intrusion.slowdown,
    "hold": intrusion.hold,
    "verified": intrusion.verified,
    "compile": compiling.compile_job,
    "perf-data": compiling.perf_data,
    "loss": limits.loss,
    "startup": limits.startup,
    "merge": merging.merge,
    "growth": memory.growth,
    "churn": memory.churn,
    "burst": novelty.burst,
    "novelty": novelty.novelty,
    "ten-minutes": memory.ten_minutes,
    "soak": novelty.soak,
}


def print_table(name: str) -> bool:
    print(f"\n### {TABLES[name].__doc__} (`{name}`)\n\n{HEADER}", flush=True)
    try:
        for line in TABLES[name]():
            print(line, flush=True)
    except (BadRun, FileNotFoundError) as problem:
        print(f"{name} failed: {problem}", file=sys.stderr)
        return False
    return True


def main(arguments: list[str]) -> int:
    if not arguments or not set(arguments[1:]) <= set(TABLES):
        print(f"{__doc__}Names: {' '.join(TABLES)}", file=sys.stderr)
        return 2
    programs.adopt_orphans()
    with stage.entered(Path(arguments[0])):
        return 0 if all([print_table(name) for name in arguments[1:] or TABLES]) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
