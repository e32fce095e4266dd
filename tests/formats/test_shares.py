"""Time that has no stack of the usual kind: [kernel], [unsampled] and [native code]."""
import json

import pytest

from harness import PYTHON
from harness.formats import MILLISECOND, Pprof, field, folded, go_pprof, message, report, table

JOB = {
    "job;_start;load (job.py:7);os_read;read;[kernel]": 40,
    "job;_start;load (job.py:7)": 5,
    "job;_start;count (job.py:3)": 20,
    "job;start_thread;gemm": 12,
    "job;start_thread;gemm;sched_yield;[kernel]": 3,
    "job;[truncated];[kernel]": 4,
    "job;[unverified];[truncated];[kernel]": 6,
    "job;[unsampled]": 10,
}
IN_PYTHON = {
    "load (job.py:7);[kernel]": 40,
    "load (job.py:7)": 5,
    "count (job.py:3)": 20,
    "[native code]": 12,
    "[native code];[kernel]": 3,
    "[truncated];[native code];[kernel]": 4,
    "[unverified];[truncated];[kernel]": 6,
}
RAN_ON = "the thread ran on before it was read"
NO_TICK = "threads ran between the ticks"
HEADER = f"""unspool format=1 lost=2 truncated=0 unverified=100 samples=1000 kernel=300 \
unsampled=100 cpu_ns=1010000000 sampled_ns=900000000 kernel_ns=300000000 unsampled_ns=100000000
unverified 70 {RAN_ON}
unverified 28 a reason of a later release
unverified 2 a trifle
unsampled 100000000 {NO_TICK}
lost 2 in a full ring
newer 5 a kind of a later release"""
SUMMARY = f"""whole 100.0%, verified 88.8%, lost 2
  CPU time 1.01 s, sampled 0.90 s, in the kernel 0.30 s, unsampled 0.10 s
  70 unverified: {RAN_ON}
  28 unverified: a reason of a later release
  0.10 s unsampled: {NO_TICK}
  2 lost in a full ring
"""


class Tagged(Pprof):
    """In a file with unspool's header, a marker is known by its system name."""

    def location(self, frame):
        if frame not in self.locations and frame.startswith("["):
            ident = self.locations[frame] = 1 + len(self.locations)
            self.records += [field(5, message(ident, self.string(frame), self.string("[marker]"))),
                             field(4, message(ident, 0, 0, message(ident)))]
        return super().location(frame)


def write(box, stacks, name="job.folded"):
    (box.path / name).write_text("".join(f"{stack} {count}\n" for stack, count in stacks.items()))
    return name


@pytest.fixture
def stored(box):
    (Tagged(comments=[HEADER]).add("main;run", 500, rank="0")
     .add("main;run;read;[kernel]", 300, rank="1")
     .add("[unverified];main", 60, rank="0").add("[unverified];main", 40, rank="1")
     .add("[unsampled]", 50, rank="0").add("[unsampled]", 50, rank="1")).save(box.path / "x.pb.gz")
    return "x.pb.gz"


def summary(box, *arguments):
    """What stands above the table, from the shares on."""
    text = report(box, *arguments).stdout
    return text[text.index("whole"):text.index("\n\n") + 1]


@pytest.mark.sanitize
@pytest.mark.parametrize("languages, expected", [
    ("python", IN_PYTHON), ("python,kernel", IN_PYTHON),
    ("kernel", {"[kernel]": 43, "[native code]": 37, "[truncated];[kernel]": 4,
                "[unverified];[truncated];[kernel]": 6}),
])
def test_a_language_keeps_every_sample(box, languages, expected):
    report(box, write(box, JOB), "--language", languages, "-o", "a.folded", "-o", "a.pb.gz")
    for name in "a.folded", "a.pb.gz":
        assert folded(box, name) == {**expected, "[unsampled]": 10}
        assert folded(box, name, "--language", languages) == folded(box, name)
    assert summary(box, "a.pb.gz") == summary(box, "job.folded")


def test_rows_under_a_language(box):
    rows = table(box, write(box, JOB), "--language", "python")["functions"]
    assert {row["name"]: (row["self"], row["kernel"]) for row in rows} == {
        "load": (45, 40), "count": (20, 0), "[native code]": (19, 7), "[unsampled]": (10, 0),
        "[kernel]": (6, 6)}


def test_the_kernel_s_own_frames_are_hidden_like_any_other_language(box):
    name = write(box, {"job;load (job.py:7);read;vfs_read_[k]": 2, "job;read;vfs_read_[k]": 1})
    assert folded(box, name, "--language", "python") == {"load (job.py:7)": 2, "[native code]": 1}
    assert folded(box, name, "--language", "kernel") == {"vfs_read_[k]": 3}
    assert "in the kernel 100.0%" in summary(box, name, "--language", "python")


@pytest.mark.parametrize("flags, samples", [
    (["--focus", "[kernel]"], 53), (["--ignore", "[kernel]"], 47), (["--focus", "kernel"], 0),
    (["--ignore", "[unsampled]"], 90), (["--focus", "load"], 45),
    (["--language", "python", "--focus", "[kernel]"], 53),
    (["--language", "python", "--focus", "gemm"], 15),
    (["--language", "python", "--focus", "[native code]"], 19),
    (["--language", "python", "--ignore", "[native code]"], 81),
])
def test_filters_know_the_names(box, flags, samples):
    assert table(box, write(box, JOB), *flags)["samples"] == samples


def test_a_group_stands_above_a_leaf_marker(box):
    (Pprof().add("[unsampled]", 1, rank="0").add("[truncated];[kernel]", 2, rank="0")
     .add("main", 4, rank="0").save(box.path / "x"))
    assert folded(box, "x", "--group-by", "rank") == {
        "rank=0;[unsampled]": 1, "[truncated];rank=0;[kernel]": 2, "rank=0;main": 4}
    assert folded(box, "x", "--group-by", "rank", "--language", "python") == {
        "rank=0;[unsampled]": 1, "[truncated];rank=0;[kernel]": 2, "rank=0;[native code]": 4}


def test_a_step_in_native_threads_keeps_its_share(box):
    library = box.cc("formats/workloads/workers.c", "-shared", "-fPIC", output="libworkers.so")
    recording = box.record(PYTHON, box.copy("formats/workloads/workers.py"), library, 0.4,
                           flags=("-o", "job.pb.gz"))
    found = table(box, "job.pb.gz", "--language", "python")
    assert found["total"] == table(box, "job.pb.gz")["total"]
    assert found["functions"][0]["name"] == "[native code]"
    assert found["functions"][0]["self_percent"] == pytest.approx(100 * float(recording.stdout),
                                                                  abs=3)


def test_the_table_puts_kernel_time_in_its_function_s_row(box):
    assert report(box, write(box, JOB), "--top", 5).stdout == """\
profiles 1, samples 100, whole 88.8%, verified 93.3%, lost 0
  in the kernel 53.0%, unsampled 10.0%
  10 truncated
  6 unverified

  SELF%       SELF  KERNEL%   TOTAL%      TOTAL  LANGUAGE  FUNCTION
  45.0%         45    40.0%    45.0%         45  python    load (job.py)
  20.0%         20     0.0%    20.0%         20  python    count (job.py)
  15.0%         15     3.0%    15.0%         15  native    gemm
  10.0%         10    10.0%    53.0%         53  marker    [kernel]
  10.0%         10     0.0%    10.0%         10  marker    [unsampled]
... and 6 more; --top 0 shows all
"""
    rows = {row["name"]: (row["self"], row["kernel"], row["total"])
            for row in table(box, "job.folded")["functions"]}
    assert [rows["[kernel]"], rows["load"], rows["read"]] == [
        (10, 10, 53), (45, 40, 45), (0, 0, 40)]


@pytest.mark.parametrize("stack, client", [
    ("outer (a.py:1);call;inner (a.py:2);extension;write", "inner"),
    ("save (a.rb:1);IO#write;rb_io_write;write", "save"),
    ("main;flush_log;fwrite;_IO_file_xsputn;new_do_write;__GI___libc_write", "flush_log"),
    ("main;load;pread64", "load"),
    ("main;reader;libc.so.6+0x1234;[unknown]", "reader"),
    ("main;__solver_MOD_step;__memset_avx2", "__solver_MOD_step"),
    ("main.serve;os.(*File).Read;internal/poll.(*FD).Read;syscall.read", "main.serve"),
    ("[truncated];read", "read"),
    ("[unverified];[truncated]", "[kernel]"),
])
def test_on_whose_behalf(box, stack, client):
    rows = table(box, write(box, {f"job;{stack};[kernel]": 1}))["functions"]
    assert [row["name"] for row in rows if row["kernel"]] == [client]


def test_the_c_library_is_known_by_its_mapping(box):
    profile = Pprof(program="/lib/libc.so.6")
    # The program's own function is in no mapping, and the other in the C library's.
    profile.locations["work"] = 1
    profile.records += [field(5, message(1, profile.string("work"))),
                        field(4, message(1, 0, 0, message(1)))]
    profile.add("work;gen_name;[kernel]", 1000).save(box.path / "a")
    profile.add("work;gen_name;[kernel]", 1000).save(box.path / "b")
    assert [row["name"] for row in table(box, "a")["functions"] if row["kernel"]] == ["work"]
    assert "regression: work itself" in box.run(box.unspool, "diff", "a", "b", "--fail-above", 5,
                                                status=3).stderr


@pytest.mark.sanitize
def test_every_view_has_the_stored_figures(box, stored):
    assert summary(box, stored) == summary(box, stored, "--language", "python") == SUMMARY
    report(box, stored, "-o", "again.pb.gz", "-o", "x.svg", "-o", "x.html")
    assert summary(box, "again.pb.gz") == SUMMARY
    text = box.run(box.unspool, "diff", stored, "again.pb.gz").stdout
    assert f"before: samples 1000, {SUMMARY}after: samples 1000, {SUMMARY}" in text
    for name in "x.svg", "x.html":
        for line in SUMMARY.splitlines():
            assert line.strip() in (box.path / name).read_text()


def test_the_figures_as_json(box, stored):
    figures = {
        "lost": 2, "truncated": 0, "unverified": 100, "kernel_samples": 300,
        "unsampled_samples": 100, "whole_percent": 100, "verified_percent": 88.8,
        "cpu_ns": 1010 * MILLISECOND, "sampled_ns": 900 * MILLISECOND,
        "kernel_ns": 300 * MILLISECOND, "unsampled_ns": 100 * MILLISECOND, "causes": [
            {"kind": "unverified", "reason": RAN_ON, "samples": 70},
            {"kind": "unverified", "reason": "a reason of a later release", "samples": 28},
            {"kind": "unverified", "reason": "a trifle", "samples": 2},
            {"kind": "unsampled", "reason": NO_TICK, "ns": 100 * MILLISECOND},
            {"kind": "lost", "reason": "in a full ring", "samples": 2}]}
    assert figures.items() <= table(box, stored).items()
    sides = json.loads(box.run(box.unspool, "diff", stored, stored, "--json").stdout)
    assert sides["before"] == sides["after"] == figures


def test_a_filter_keeps_only_the_causes_that_are_certain(box, stored):
    assert summary(box, stored, "--label", "rank=1") == f"""whole 100.0%, verified 88.2%, lost 2
  sampled 0.34 s, in the kernel 0.30 s, unsampled 0.05 s
  40 unverified
  0.05 s unsampled: {NO_TICK}
  2 lost in a full ring
"""
    assert f"70 unverified: {RAN_ON}" in summary(box, stored, "--ignore", "read")


def test_a_merge_adds_the_causes_and_claims_no_more(box, stored):
    text = summary(box, stored, stored)
    assert "CPU time 2.02 s, sampled 1.80 s" in text and f"140 unverified: {RAN_ON}" in text
    Pprof().add("[unverified];main", 50).save(box.path / "old")
    text = summary(box, stored, "old")
    assert "CPU time" not in text and f"70 unverified: {RAN_ON}\n  50 unverified\n" in text


def test_figures_that_another_tool_has_made_stale_are_counted_again(box, stored):
    go_pprof(box, "-proto", "-tagfocus=rank=^1$", "-output=part.pb.gz", stored)
    assert summary(box, "part.pb.gz") == summary(box, stored, "--label", "rank=1")


def test_waits_do_not_hide_the_running_samples_share(box):
    profile = Pprof([("samples", "count"), ("wall", "nanoseconds")])
    profile.add("main;poll", 9900, state="off-cpu").add("main;[kernel]", 50, state="on-cpu")
    profile.add("[unverified];main", 50, state="on-cpu").save(box.path / "x")
    assert summary(box, "x") == """whole 100.0%, verified 99.5%, lost 0
  sampled 0.10 s, in the kernel 0.05 s
  running samples 100, verified 50.0%
  50 unverified
"""


def test_a_reason_cannot_steer_the_terminal_or_the_page(box):
    header = "unspool format=1 truncated=1 samples=1\ntruncated 1 \x1b[2J</script>" + "x" * 999
    many = "".join(f"\nlost 1 reason {number}" for number in range(1000))
    Tagged(comments=[header + many]).add("[truncated];f", 1).save(box.path / "x")
    assert "1 truncated: ?[2J</script>x" in summary(box, "x") and len(summary(box, "x")) < 2000
    report(box, "x", "-o", "x.html", "-o", "x.svg")
    assert not any("</script>x" in (box.path / name).read_text() for name in ("x.html", "x.svg"))


@pytest.mark.parametrize("flags", [[], ["--wall"], ["--hold=none", "--max-depth", 4]])
def test_report_repeats_the_summary_of_record(box, flags):
    job = box.copy("formats/workloads/pack.py")
    said = box.record(PYTHON, job, 0.3, flags=("-o", "job.pb.gz", *flags)).stderr
    shown = summary(box, "job.pb.gz")
    assert shown in said and "CPU time" in shown
    assert ("running samples" in shown) == ("--wall" in flags)
    if "--hold=none" in flags:
        assert " unverified: the thread " in shown
        assert " truncated: deeper than --max-depth" in shown
