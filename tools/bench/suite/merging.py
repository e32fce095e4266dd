"""`report` over the profiles of a large job."""
import gzip
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from suite import checks
from suite.figures import Line, interleave
from suite.memory import read_profiles
from suite.programs import run, run_for_peak

RECORDINGS, FEW, MANY = 10, 2500, 10000
PLACEHOLDER = "#####"


class Merge(NamedTuple):
    seconds: float
    peak_mb: float


def record_rank() -> tuple[bytes, int]:
    done = run("./unspool", "record", "--label", f"rank={PLACEHOLDER}", "-o", "rank.pb.gz", "--",
               "python3", "varied.py", 0.2, 1)
    profile = gzip.decompress(Path("rank.pb.gz").read_bytes())
    checks.require(PLACEHOLDER.encode() in profile, "the profile has no rank")
    return profile, checks.summary_count(done.stderr, "samples")


def write_ranks() -> float:
    """Copies real recordings, each with a rank of its own. Returns their mean count of samples."""
    recordings = [record_rank() for _ in range(RECORDINGS)]
    for rank in range(MANY):
        path = Path("ranks", str(rank // FEW), f"{rank}.pb.gz")
        path.parent.mkdir(parents=True, exist_ok=True)
        profile = recordings[rank % RECORDINGS][0].replace(PLACEHOLDER.encode(), b"%05d" % rank)
        path.write_bytes(gzip.compress(profile, 1))
    return sum(samples for _, samples in recordings) / RECORDINGS


def merge_ranks(count: int, jobs: int, samples_each: float) -> Merge:
    folders = [f"ranks/{part}" for part in range(count // FEW)]
    done, peak = run_for_peak("./unspool", "report", "-j", jobs, *folders, "-o", "merged.pb.gz")
    checks.require_near(read_profiles("merged.pb.gz").total(), round(count * samples_each), 0,
                        "samples")
    return Merge(done.wall, peak)


def merge() -> Iterator[Line]:
    """Merging profiles of Python, each with a rank label of its own"""
    samples_each = write_ranks()
    many, few, alone = interleave(3, {
        setup: partial(merge_ranks, *setup, samples_each)
        for setup in ((MANY, 2), (FEW, 2), (FEW, 1))}).values()
    shutil.rmtree("ranks")
    yield Line(f"{MANY:,} profiles of {samples_each:.0f} samples: peak memory", " MB",
               [run.peak_mb for run in many], limit=500)
    yield Line(f"{MANY:,} profiles: wall time for each", " µs",
               [run.seconds / MANY * 1e6 for run in many], f"{FEW:,} profiles",
               [run.seconds / FEW * 1e6 for run in few], 1.25)
    yield Line(f"{FEW:,} profiles with `-j2`: wall time", " s", [run.seconds for run in few],
               "`-j1`", [run.seconds for run in alone])
