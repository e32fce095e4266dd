"""The filters and tables of `report`."""
import os
import pty

import pytest

from harness.formats import MILLISECOND, Pprof, folded, refusal, report, table

SUM = "main;run@job.py:3;total@job.py:7"
PACK = "main;run@job.py:4;deflate@deflate.c:90"


@pytest.fixture
def job(box):
    (Pprof().add(SUM, 30, rank="2", thread="worker-1")
     .add("main;run@job.py:3;run@job.py:3;total@job.py:8", 10, rank="2", thread="worker-2")
     .add(PACK, 20, rank="10", thread="main")
     .add("[truncated];operator()", 40, rank="10")).save(box.path / "job.pb.gz")
    return "job.pb.gz"


def test_table_of_functions(box, job):
    assert report(box, job, "--focus", "run", "--top", 3).stdout == """\
profiles 1, samples 60, cpu 60.0 ms, whole 100.0%, verified 100.0%, lost 0

  SELF%       SELF   SAMPLES   TOTAL%      TOTAL  LANGUAGE  FUNCTION
  66.7%    40.0 ms        40    66.7%    40.0 ms  python    total (job.py)
  33.3%    20.0 ms        20    33.3%    20.0 ms  native    deflate
   0.0%          0         0   100.0%    60.0 ms  native    main
... and 1 more; --top 0 shows all
"""


def test_table_of_lines_counts_a_recursion_once(box, job):
    rows = table(box, job, "--by", "line", "--sort", "total", "--focus", "main")["lines"]
    assert [(row["name"], row["line"], row["self_samples"], row["total_samples"])
            for row in rows] == [("main", 0, 0, 60), ("run", 3, 0, 40), ("total", 7, 30, 30),
                                 ("deflate", 90, 20, 20), ("run", 4, 0, 20), ("total", 8, 10, 10)]


@pytest.mark.parametrize("flags, samples", [
    ("--focus total", 40),
    ("--focus ^(total|deflate)$", 60),
    ("--focus total --focus deflate", 60),
    ("--focus ^operator\\(", 40),
    ("--focus [truncated]", 40),
    ("--ignore [truncated]", 60),
    ("--ignore [unknown]", 100),
    ("--focus [dt]ef", 20),
    ("--ignore defl", 80),
    ("--focus run --ignore total", 20),
    ("--ignore job.py", 100),
    ("--label rank=10", 60),
    ("--label rank=1", 0),
    ("--label rank=2 --label rank=10", 100),
    ("--label rank=10 --label thread=main", 20),
    ("--label thread=worker-*", 40),
    ("--label thread!=main --label thread!=worker-1", 50),
    ("--language python", 100),
    ("--language python,native", 100),
    ("--language elixir", 100),
])
def test_filters(box, job, flags, samples):
    summary = table(box, job, *flags.split())
    assert (summary["samples"], summary["total"]) == (samples, samples * MILLISECOND)


def test_a_row_of_the_table_serves_as_a_pattern(box):
    (box.path / "x").write_text("read_[k] 1\nget (a.py:1) 2\nget (/x/b.py:1) 4\n[unknown] 8\n")
    for row, samples in ("read_[k]", 1), ("get (b.py)", 4), ("get (/x/b.py)", 4), ("[unknown]", 8):
        assert table(box, "x", "--focus", row)["samples"] == samples


def test_markers_are_counted_in_samples_whatever_the_value(box, job):
    report(box, job, "--sample-type", "cpu", "-o", "time.pb.gz")
    assert table(box, "time.pb.gz", "--label", "rank=10")["truncated"] == 40


def test_samples_without_a_stack_have_a_row(box):
    Pprof().add([], 3).add("main", 1).save(box.path / "x")
    assert [(row["name"], row["self_percent"]) for row in table(box, "x")["functions"]] == [
        ("[unknown]", 75), ("main", 25)]


@pytest.mark.parametrize("flags, start", [
    ("--format folded", "[truncated];operator() 40"), ("--format speedscope", '{"$schema"'),
    ("-o - --format .firefox.json", '{"meta"')])
def test_a_format_for_standard_output(box, job, flags, start):
    assert report(box, job, *flags.split()).stdout.startswith(start)


def test_a_language_keeps_only_its_frames(box, job):
    assert folded(box, job, "--language", "python", "--focus", "deflate") == {"run (job.py:4)": 20}
    assert folded(box, job, "--language", "native") == {
        "main": 40, "main;deflate": 20, "[truncated];operator()": 40}


def test_a_language_keeps_the_samples_that_lost_its_frames(box):
    (box.path / "x").write_text("job;main;run (job.py:1) 3\njob;[unverified];main 2\njob;main 1\n")
    assert folded(box, "x", "--language", "python") == {
        "run (job.py:1)": 3, "[unverified]": 2, "[native code]": 1}
    assert folded(box, "x", "--language", "kernel") == {
        "[native code]": 4, "[unverified];[native code]": 2}


def test_groups(box, job):
    text = report(box, job, "--group-by", "rank").stdout
    assert """\
  SHARE      TOTAL   SAMPLES  OF MEAN  GROUP
  40.0%    40.0 ms        40    0.80x  rank=2
  60.0%    60.0 ms        60    1.20x  rank=10
imbalance: rank=10 has 1.20 times the mean
uneven: operator() has 40.0 ms in rank=10, 2.00 times its mean
uneven: total (job.py) has 40.0 ms in rank=2, 2.00 times its mean
""" in text
    assert text.rindex("total (job.py)") < text.rindex("rank=10") < text.rindex("deflate")
    groups = table(box, job, "--group-by", "rank,thread")["groups"]
    assert [(group["labels"], group["samples"], group["functions"][0]["name"])
            for group in groups[1:3]] == [({"rank": "2", "thread": "worker-2"}, 10, "total"),
                                          ({"rank": "10"}, 40, "operator()")]
    assert "no sample has the label 'node'" in report(box, job, "--group-by", "node").stderr


def test_a_group_is_a_frame_except_in_pprof(box, job):
    report(box, job, "--group-by", "rank", "-o", "x.folded", "-o", "x.pb.gz")
    assert "\nrank=10;main;run (job.py:4);deflate 20\n" in (box.path / "x.folded").read_text()
    assert folded(box, "x.pb.gz") == folded(box, job)


def test_dropping_labels(box, job):
    report(box, job, "--drop-label", "thread,tid", "-o", "x.pb.gz")
    groups = table(box, "x.pb.gz", "--group-by", "rank,thread")["groups"]
    assert [group["labels"] for group in groups] == [{"rank": "2"}, {"rank": "10"}]


@pytest.mark.parametrize("arguments, cause", [
    ("", "name a profile"),
    ("job.pb.gz -o x.png", ".pb.gz, .folded"),
    ("job.pb.gz --focus (", "not a regular expression"),
    ("job.pb.gz --label rank", "KEY=VALUE"),
    ("job.pb.gz --language cobol", "python, ruby"),
    ("job.pb.gz --group-by rank,", "names of labels"),
    ("job.pb.gz --json -o -", "cannot both"),
    ("job.pb.gz --format json", "one of pprof, folded"),
    ("job.pb.gz --format svg -o x.html", "--format is for standard output"),
    ("--json -top 5 job.pb.gz", "unknown option '-top'; did you mean '--top'"),
    ("job.pb.gz -top", "unknown option '-top'"),
    ("job.pb.gz -x --json", "unknown option '-x'"),
    ("job.pb.gz --json=1", "'--json' takes no value"),
    ("job.pb.gz --s total", "write it in full"),
    ("job.pb.gz --focsu x", "did you mean '--focus'"),
])
def test_wrong_usage(box, job, arguments, cause):
    assert cause in refusal(box, *arguments.split(), status=2)


def on_terminal(box, *arguments, **environment):
    ours, theirs = pty.openpty()
    # Opening it makes it the new session's controlling terminal.
    name = os.ttyname(theirs)
    os.chmod(name, 0o666)
    box.run("sh", "-c", f'exec "$@" <>{name} >&0 2>&0', "sh", box.unspool, "report", *arguments,
            env={"TERM": "xterm", **environment})
    os.write(theirs, b"\0")
    shown = b""
    while not shown.endswith(b"\0"):
        shown += os.read(ours, 65536)
    os.close(ours)
    os.close(theirs)
    return shown.decode()


def test_colour_and_progress_only_on_a_terminal(box, job):
    shown = on_terminal(box, job, job, "-j", 1)
    assert "merging [###############               ] 1 of 2" in shown and "\x1b[1m" in shown
    assert "\x1b[1m" not in on_terminal(box, job, NO_COLOR="1")
    done = report(box, job, job, env={"TERM": "xterm"})
    assert "\x1b" not in done.stdout and done.stderr == ""


def test_names_cannot_steer_the_terminal(box):
    evil = "\x1b]0;x\x07\x9b2J\r"
    Pprof([(evil, evil)]).add([f"{evil}@{evil}.py:1"], 1, rank=evil).save(box.path / "x.pb.gz")
    Pprof().add("main", 1).save(box.path / "y.pb.gz")
    (box.path / "z.folded").write_text(f"a;b {evil}")
    shown = [report(box, "x.pb.gz", "--group-by", "rank").stdout,
             box.run(box.unspool, "diff", "x.pb.gz", "x.pb.gz").stdout,
             refusal(box, "x.pb.gz", "y.pb.gz"), refusal(box, "z.folded")]
    for text in shown:
        assert "?]0;x??2J" in text and text.replace("\n", "").isprintable()
    assert table(box, "x.pb.gz")["functions"][0]["name"] == evil
