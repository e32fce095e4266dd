"""Reading and writing folded stacks."""
import gzip

import pytest

from harness.formats import Pprof, folded, refusal, report, table

STACKS = {
    "job;[truncated];do_syscall_64_[k]": 3,
    "job;main;Café.total (shop (old).py:12);deflate": 600,
    "job;main;std::map<int, int>::at(int const&) 7;🐍": 41,
}
TEXT = "".join(f"{stack} {count}\n" for stack, count in STACKS.items())
TABBED = "".join(f"{stack}\t{count}\n" for stack, count in STACKS.items())
FORMS = {
    "plain": TEXT.encode(),
    "byte-order mark": TEXT.encode("utf-8-sig"),
    "mark before an empty line": ("\n" + TEXT).encode("utf-8-sig"),
    "joined files with marks": b"".join(line.encode("utf-8-sig") for line in TEXT.splitlines(True)),
    "UTF-16 from PowerShell": ("\ufeff" + TEXT.replace("\n", "\r\n")).encode("utf-16-le"),
    "UTF-16, big-endian": ("\ufeff" + TEXT).encode("utf-16-be"),
    "UTF-16 without a mark": TEXT.encode("utf-16-le"),
    "UTF-16 after an empty line": ("\n" + TEXT).encode("utf-16-le"),
    "CRLF": TEXT.replace("\n", "\r\n").encode(),
    "CR": TEXT.replace("\n", "\r").encode(),
    "empty lines": ("\n\n" + TEXT.replace("\n", "\n \t\n\n")).encode(),
    "tab": TABBED.encode(),
    "aligned counts": TABBED.replace("\t", "    ").encode(),
    "trailing spaces": TEXT.replace("\n", " \t \n").encode(),
    "indented": ("  " + TEXT.replace("\n", "\n  ")).encode(),
    "no last newline": TEXT.rstrip().encode(),
    "end-of-file mark": (TEXT + "\x1a").encode(),
    "comment": ("# taken in 2024\n#\n# mode: wall\n" + TEXT).encode(),
    "decimal point": TEXT.replace("\n", ".0\n").encode(),
    "trailing semicolon": TABBED.replace("\t", "; ").encode(),
    "gzip": gzip.compress(TEXT.encode()),
    "gzip in two members": gzip.compress(TEXT[:9].encode()) + gzip.compress(TEXT[9:].encode()),
}


@pytest.mark.sanitize
@pytest.mark.parametrize("form", FORMS)
def test_text_as_people_save_it(box, form):
    (box.path / "input").write_bytes(FORMS[form])
    assert report(box, "input", "-o", "-").stdout == TEXT
    assert report(box, ".", "-o", "-").stdout == TEXT


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_characters_and_line_ends_that_straddle_a_buffer(box, encoding):
    line = "a;🐍é 1\r\n"  # An odd length puts each part on a boundary in turn.
    (box.path / "input").write_bytes((line * 300_000 + "bad").encode(encoding))
    assert "input:300001:" in refusal(box, "input")
    (box.path / "input").write_bytes((line * 300_000).encode(encoding))
    assert folded(box, "input") == {"a;🐍é": 300_000}


def test_standard_input(box):
    assert report(box, "-", "-o", "-", input=TEXT).stdout == TEXT


@pytest.mark.parametrize("line", ["a;b", "a;b 12x", "a;b -3", "a;b 1.5", "a;b 1.000", "a;b 1,000",
                                  "17", "a;b 1e3"])
def test_an_unreadable_line_is_named(box, line):
    (box.path / "x.folded").write_text(f"a;b 1\r\n\r\n{line}\r\na;c 2\r\n")
    message = refusal(box, "x.folded")
    assert "x.folded:3: " in message and f"'{line.split()[-1]}'" in message


def test_two_counts_on_every_line_get_a_warning(box):
    assert "two numbers" in report(box, "-", input="a;b 1 2\na;c 3 4\n").stderr
    assert report(box, "-", input="a;thread 1 2\na;c 4\n").stderr == ""


def test_counts_cannot_overflow(box):
    (box.path / "x.folded").write_text(f"a;b {2**61}\n")
    assert folded(box, "x.folded") == {"a;b": 2**61}
    assert "2^62" in refusal(box, "x.folded", "x.folded")
    (box.path / "x.folded").write_text(f"a;b {10**30}\n")
    assert "x.folded:1: the counts add up" in refusal(box, "x.folded")


def test_frames_of_other_producers(box):
    (box.path / "x.folded").write_text(
        "<module> (job.py:9);run (<frozen runpy>:88) 1\n"  # py-spy
        " 2\n"  # py-spy, when it finds no frame
        "<main> - job.rb:3;total - job.rb:7 3\n<main> - job.rb:3;total - job.rb:8 4\n"  # rbspy
        "<string>:<module>:1;job.py:Cart.add:3 1\n"  # austin
        "<string>:<module>:2;job.py:Cart.add:4 7\n"
        "java;Ljava/util/Map:::get_[j];schedule_[k] 5\n"  # stackcollapse-perf --all
        "cart:total/1 (cart.erl:4);sum (shop.lua:2);Array#each 6\n")
    rows = {row["name"]: (row["language"], row["total"])
            for row in table(box, "x.folded")["functions"]}
    assert rows == {
        "<module>": ("python", 1), "run": ("python", 1), "<main> - job.rb": ("ruby", 7),
        "total - job.rb": ("ruby", 7), "java": ("native", 5), "schedule": ("kernel", 5),
        "Ljava/util/Map:::get_[j]": ("jit", 5), "cart:total/1": ("beam", 6), "sum": ("lua", 6),
        "<string>:<module>": ("python", 8), "job.py:Cart.add": ("python", 8),
        "Array#each": ("ruby", 6), "[unknown]": ("native", 2)}
    assert folded(box, "x.folded")["[unknown]"] == 2


def test_names_cannot_break_a_line(box):
    Pprof().add(["a;b", "c\nd\re\x1b[2J\u2028"], 5, comm="</script><i>;").save(box.path / "x.pb.gz")
    assert folded(box, "x.pb.gz") == {"</script><i>:;a:b;c?d?e?[2J?": 5}


def test_an_empty_file(box):
    (box.path / "none.folded").touch()
    (box.path / "none.pb.gz").touch()
    Pprof().add("main", 5).save(box.path / "x.pb.gz")
    assert "none.folded is empty" in report(box, "none.folded").stderr
    assert table(box, "none.folded", "x.pb.gz", "none.folded")["total"] == 5_000_000
    assert "none.pb.gz: it is empty" in refusal(box, "none.pb.gz")


def test_other_files_are_named_for_what_they_are(box):
    (box.path / "x.folded").write_text(TEXT)
    report(box, "x.folded", "-o", "x.html", "-o", "x.svg", "-o", "x.speedscope.json")
    (box.path / "noise").write_bytes(bytes(range(256)))
    for name, cause in [("x.html", "a page"), ("x.svg", "a picture"), ("x.speedscope.json", "JSON"),
                        ("/bin/sh", "a program"), ("noise", "binary data"),
                        ("missing", "No such file")]:
        message = refusal(box, name)
        assert name in message and cause in message
