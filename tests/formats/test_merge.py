"""Merging files and folders."""
import json
import os
import random
import re
from collections import Counter

import pytest

from harness.formats import MILLISECOND, Pprof, folded, go_pprof, refusal, report, table


@pytest.fixture(scope="module")
def thousand(module_box):
    """The folder `prof`, in ten parts. Returns the samples by rank and stack."""
    generator = random.Random(1)
    expected = Counter()
    (module_box.path / "prof").mkdir()
    for rank in range(1000):
        profile = Pprof(base=generator.getrandbits(35) << 12,
                        comments=["unspool format=1 lost=2 truncated=0 unverified=0"])
        for _ in range(8):
            stack = ";".join(generator.choices("abcdef", k=generator.randint(1, 4)))
            count = generator.randint(1, 10**6)
            profile.add(stack, count, comm="job", rank=str(rank))
            expected[f"job;rank={rank};{stack}"] += count
        profile.save(module_box.path / f"prof/{rank // 100}/{rank}.pb.gz")
    return expected


@pytest.mark.sanitize
def test_a_thousand_files_add_up_exactly(module_box, thousand):
    assert folded(module_box, "prof", "--group-by", "rank", "-j", 4) == thousand
    summary = table(module_box, "prof")
    assert [summary[key] for key in ("profiles", "samples", "total", "lost")] == [
        1000, thousand.total(), thousand.total() * MILLISECOND, 2000]


def test_a_merge_of_merges_equals_one_merge(module_box, thousand):
    parts = [f"part-{part}.pb.gz" for part in range(10)]
    for part, name in enumerate(parts):
        report(module_box, f"prof/{part}", "-o", name)
    report(module_box, *parts, "-o", "in-steps.pb.gz")
    report(module_box, "prof", "-o", "at-once.pb.gz")
    assert folded(module_box, "in-steps.pb.gz", "--group-by", "rank") == thousand
    assert go_pprof(module_box, "-raw", "in-steps.pb.gz") == \
        go_pprof(module_box, "-raw", "at-once.pb.gz")


def test_the_number_of_threads_changes_no_byte(module_box, thousand):
    for jobs in (1, 7):
        report(module_box, "prof", "-j", jobs, "-o", f"{jobs}.pb.gz")
    assert (module_box.path / "1.pb.gz").read_bytes() == (module_box.path / "7.pb.gz").read_bytes()


def test_ten_thousand_profiles_fit_in_40_megabytes(module_box, thousand):
    done = module_box.run("prlimit", "--data=40000000", module_box.unspool, "report", "-j2",
                          *["prof"] * 10, "-o", "all.pb.gz", "--json", "--top", 1)
    assert json.loads(done.stdout)["profiles"] == 10_000
    assert folded(module_box, "all.pb.gz", "--group-by", "rank") == {
        stack: 10 * count for stack, count in thousand.items()}


def test_runs_at_different_addresses_share_their_stacks(box):
    for name, base in (("a", 0x400000), ("b", 0x7f0000000000)):
        Pprof(base=base).add("main;work", 3).save(box.path / name)
    report(box, "a", "b", "-o", "both.pb.gz")
    raw = go_pprof(box, "-raw", "both.pb.gz")
    assert re.findall(r"^ +(\d+) +\d+: ", raw, re.M) == ["6"]
    assert re.findall(r"(0x\w+) M=1 (\w+)", raw) == [("0x400010", "work"), ("0x400020", "main")]


def test_different_rates_merge_by_time(box):
    Pprof(period=10 * MILLISECOND).add("slow_rate", 100).save(box.path / "a.pb.gz")
    Pprof(period=MILLISECOND).add("fast_rate", 1000).save(box.path / "b.pb.gz")
    report(box, "a.pb.gz", "b.pb.gz", "-o", "both.pb.gz")
    for inputs in (["a.pb.gz", "b.pb.gz"], ["b.pb.gz", "a.pb.gz"], ["both.pb.gz"]):
        assert folded(box, *inputs) == {"slow_rate": 1000, "fast_rate": 1000}
        assert {row["name"]: (row["self_percent"], row["self_samples"])
                for row in table(box, *inputs)["functions"]} == {
                    "slow_rate": (50, 100), "fast_rate": (50, 1000)}


@pytest.mark.parametrize("types", [[("samples", "count"), ("wall", "nanoseconds")],
                                   [("samples", "count"), ("cpu", "microseconds")],
                                   [("samples", "count"), ("cycles", "count")],
                                   [("alloc_space", "bytes")]], ids=lambda types: types[-1][0])
def test_unlike_units_are_refused(box, types):
    Pprof().add("main", 1).save(box.path / "cpu.pb.gz")
    Pprof(types).add("main", 1).save(box.path / "other.pb.gz")
    message = refusal(box, "cpu.pb.gz", "other.pb.gz", "-o", "both.pb.gz")
    assert "other.pb.gz" in message and f"{'/'.join(types[-1])}, not cpu/nanoseconds" in message
    assert not (box.path / "both.pb.gz").exists()


def test_a_merge_says_when_it_drops_a_sample_type(box):
    Pprof().add("main", 1).save(box.path / "both")
    Pprof([("cpu", "nanoseconds")]).add("main", 1).save(box.path / "time")
    done = report(box, "both", "time")
    assert "cpu 2.00 ms" in done.stdout and "sample types that all profiles have" in done.stderr


def test_folded_stacks_merge_with_pprof_of_one_rate(box):
    (box.path / "x.folded").write_text("job;main 5\n")
    Pprof().add("main", 2, comm="job").save(box.path / "a.pb.gz")
    Pprof(period=10 * MILLISECOND).add("main", 2).save(box.path / "b.pb.gz")
    Pprof([("alloc_space", "bytes")]).add("main", 2).save(box.path / "heap.pb.gz")
    done = report(box, "a.pb.gz", "x.folded", "-o", "-")
    assert done.stdout == "job;main 7\n" and "carry no time" in done.stderr
    assert "different rates" in refusal(box, "a.pb.gz", "x.folded", "b.pb.gz")
    assert "different rates" in refusal(box, "a.pb.gz", "b.pb.gz", "x.folded")
    assert "unlike units" in refusal(box, "x.folded", "heap.pb.gz")


def test_a_folder_counts_each_recording_once(box):
    folder = box.path / "prof"
    Pprof().add("main", 1).save(folder / "a.pb.gz")
    folder.chmod(0o777)
    report(box, "prof/a.pb.gz", "-o", "prof/a.folded", "-o", "prof/a.html")
    Pprof().add("main", 10).save(folder / "no-ending")
    Pprof().add("main", 100).save(folder / ".unspool-1.tmp")
    Pprof().add("main", 100).save(folder / ".snapshot/a.pb.gz")
    (folder / "slurm-7.out").write_text("step 1\nstep 2\n")
    (folder / "loop").symlink_to(".")
    Pprof().add("main", 100).save(folder / "a.pb.gz.old")
    (folder / "latest.pb.gz").symlink_to("a.pb.gz")
    (folder / "linked.pb.gz").symlink_to(Pprof().add("main", 1000).save(box.path / "elsewhere"))
    os.mkfifo(folder / "fifo")
    for _ in range(2):
        done = report(box, "prof", "-o", "prof/all.pb.gz")
        assert "not profiles: 2" in done.stderr
        assert folded(box, "prof/all.pb.gz") == {"main": 1011}


def test_the_output_does_not_hide_folded_stacks_of_its_name(box):
    (box.path / "a.folded").write_text("a;b 1\n")
    for _ in range(2):
        report(box, ".", "-o", "a.pb.gz")
        assert folded(box, "a.pb.gz") == {"a;b": 1}


def test_the_folder_of_perf_record_threads_is_one_recording(box):
    box.need("perf")
    job = box.cc("formats/workloads/phases.c")
    box.run("perf", "record", "--threads", "-e", "cpu-clock:u", "-o", "prof", "--", job, 100, 0, 0)
    assert (box.path / "prof/data.0").exists()
    done = report(box, "prof")
    assert "profiles 1," in done.stdout and "parse" in done.stdout
    assert "passed by" not in done.stderr


def test_a_damaged_file_stops_a_merge_unless_it_may_be_skipped(box):
    (box.path / "prof").mkdir()
    assert "found no profile" in refusal(box, "prof")
    for name in "abcd":
        path = Pprof().add("main", 1).save(box.path / f"prof/{name}.pb.gz")
        if name in "bc":
            path.write_bytes(path.read_bytes()[:30])
    assert "prof/b.pb.gz: it is cut off" in refusal(box, "prof")
    done = report(box, "prof", "--skip-unreadable", "-o", "-")
    assert done.stdout == "main 2\n" and "prof/c.pb.gz" in done.stderr
