"""pprof, the stored format: against Go's reader and writer, and across releases."""
import gzip
from collections import Counter

import pytest

from harness import PYTHON
from harness.formats import (Pprof, field, folded, go_pprof, go_pprof_top, message, refusal, report,
                             table)
from harness.stacks import MARKERS


@pytest.fixture(scope="module")
def recording(module_box):
    job = module_box.copy("formats/workloads/pack.py")
    return module_box.record(PYTHON, job, 0.7, flags=("-o", "job.pb.gz"))


def test_go_pprof_totals_equal_the_folded_file(module_box, recording):
    flat, cumulative = Counter(), Counter()
    for stack, count in recording.stacks.items():
        names = [name.removesuffix("_[k]") for name in (*stack.markers, *stack.names)]
        flat[names[-1]] += count
        cumulative.update(dict.fromkeys(names, count))
    assert flat.total() == recording.figure("samples") > 300
    assert {"<module>", "pack", "deflate"} <= set(cumulative)
    assert go_pprof_top(module_box, "job.pb.gz") == {
        name: (flat[name], total) for name, total in cumulative.items()}


def test_report_gives_the_folded_file_of_record(module_box, recording):
    expected = (module_box.path / "recording.folded").read_text()
    assert report(module_box, "job.pb.gz", "-o", "-").stdout == expected
    counts = table(module_box, "job.pb.gz")
    assert counts["lost"] == recording.figure("lost")
    for marker in MARKERS:
        marked = recording.stacks.where(lambda stack: marker in stack.markers)
        assert counts[marker.strip("[]")] == marked.samples


def test_languages_survive_a_rewrite_by_go_pprof(module_box, recording):
    go_pprof(module_box, "-proto", "-output=rewritten.pb.gz", "job.pb.gz")
    assert folded(module_box, "rewritten.pb.gz") == folded(module_box, "job.pb.gz")


def test_round_trip_as_go_pprof_sees_it(module_box, recording):
    report(module_box, "job.pb.gz", "-o", "again.pb.gz")
    raw = go_pprof(module_box, "-raw", "job.pb.gz")
    assert "pid:[" in raw and "cpu/nanoseconds" in raw
    assert go_pprof(module_box, "-raw", "again.pb.gz") == raw
    # The start and end of a process belong to no thread.
    top = ("-top", "-ignore=unsampled")
    assert go_pprof(module_box, *top, "-tagfocus=pid=1:", "job.pb.gz") == \
        go_pprof(module_box, *top, "-tagfocus=tid=1:", "job.pb.gz").replace("tid=", "pid=")


def test_profile_of_the_go_runtime(box):
    box.need("go")
    # The compiler profiles all its work, whereas gofmt may stop before its own has begun.
    (box.path / "many.go").write_text("package many\n" + "".join(
        f"func F{i}(a []int) (s int) {{ for _, x := range a {{ s += x / {i + 1} }}; return }}\n"
        for i in range(4000)))
    box.run("go", "tool", "compile", "-p=many", "-cpuprofile=cpu.out", "many.go")
    expected = go_pprof_top(box, "-symbolize=none", "cpu.out")
    assert any(name.startswith("cmd/compile/internal/ssa.") for name in expected)
    assert {row["name"]: (row["self_samples"], row["total_samples"])
            for row in table(box, "cpu.out")["functions"]} == expected


@pytest.mark.sanitize
def test_format_1_opens_whole(box):
    """The fixture is never to be made again: fixtures/README.md says what it holds."""
    path = box.copy("formats/fixtures/format-1.pb.gz")
    assert folded(box, path) == {
        "beam.smp;Shop.Cart.total/1 (cart.ex:12)": 5,
        "luajit;total (shop.lua:12);trace_7": 4,
        "python3;[truncated];libz.so.1+0x5a40": 2,
        "python3;[unverified];_start;do_syscall_64_[k]": 1,
        "python3;_start;<module> (shop.py:40);Cart.total (shop.py:12);deflate;longest_match": 6,
        "ruby;Cart#total (shop.rb:12);Enumerable#sort_by": 3,
    }
    summary = table(box, path, "--by", "line", "--group-by", "pid,tid,thread,interpreter,rank")
    assert [summary[key] for key in ("type", "total", "samples", "lost", "truncated", "unverified")
            ] == ["cpu", 21 * 1001001, 21, 7, 2, 1]
    assert summary["groups"][0]["labels"] == {
        "pid": "100", "tid": "101", "thread": "worker", "interpreter": "CPython 3.11", "rank": "0"}
    lines = {row["name"]: (row["language"], row["file"], row["line"]) for row in summary["lines"]}
    assert lines["longest_match"] == ("native", "deflate.c", 1290)
    assert {language for language, _, _ in lines.values()} == {
        "native", "kernel", "jit", "python", "ruby", "lua", "beam"}


def test_format_1_keeps_its_mappings_and_times(box):
    report(box, box.copy("formats/fixtures/format-1.pb.gz"), "-o", "again.pb.gz")
    raw = go_pprof(box, "-raw", "again.pb.gz")
    for part in ("0x7f0000003000/0x7f0000016000/0x3000 /usr/lib/libz.so.1 1f95d5498d283b79",
                 "Period: 1001001", "Time: 2023-11-14 22:13:20", "Duration: 2s", "Comment: a note"):
        assert part in raw


def test_a_later_format_is_read_with_a_warning(box):
    profile = Pprof(comments=["unspool format=2 lost=4 new=1"]).add("main", 1)
    profile.records.append(field(99, message(1, b"something new")))
    done = report(box, profile.save(box.path / "x.pb.gz"))
    assert "format 2" in done.stderr and "samples 1" in done.stdout and "lost 4" in done.stdout


@pytest.mark.parametrize("packed", [True, False])
def test_other_producers(box, packed):
    profile = Pprof(packed=packed).add(["main", "run@job.py:3", 0x5a40], 7, size=4096)
    (box.path / "plain.folded").write_bytes(profile.encode())  # Content decides, not the name.
    assert folded(box, "plain.folded", "--label", "size=4096") == {
        "main;run (job.py:3);job+0x5a40": 7}


def test_choosing_a_sample_type(box):
    types = [("alloc_objects", "count"), ("alloc_space", "bytes")]
    Pprof(types, period=4096).add("main;grow", 512).save(box.path / "heap")
    assert "alloc_space 2.00 MiB" in report(box, "heap").stdout
    assert folded(box, "heap") == {"main;grow": 512 * 4096}
    assert folded(box, "heap", "--sample-type", "alloc_objects") == {"main;grow": 512}
    assert "only alloc_objects, alloc_space" in refusal(box, "heap", "--sample-type", "cpu")


@pytest.mark.sanitize
def test_damage_is_named(box):
    whole = Pprof().add("main;work", 3).encode()
    packed = gzip.compress(whole)
    for contents, cause in [
        (packed[:-1], "cut off"),
        (packed[:len(packed) // 2], "cut off"),
        (packed[:-8] + bytes(8), "gzip data is damaged"),
        (packed + b"more", "something follows"),
        (whole[:-2], "cut off"),
        (whole[:-len(field(6, b"main"))], "string is missing"),
        (whole + field(2, field(1, 5) + field(2, b"\1\1")), "location is missing"),
        (whole + field(4, message(5, 0, 0, message(6))), "function is missing"),
        (whole + field(2, field(2, 1)), "one value for each sample type"),
    ]:
        (box.path / "x.pb.gz").write_bytes(contents)
        text = refusal(box, "x.pb.gz")
        assert "x.pb.gz: " in text and cause in text
