"""Hostile inputs are refused by name of the limit, within a cap on memory and on CPU time."""
import gzip
import resource

import pytest

from harness.formats import Pprof, field, folded, message, varint

MIB = 1 << 20
HEAD = Pprof().add("main", 1).encode()


def cap():
    resource.setrlimit(resource.RLIMIT_AS, (256 * MIB, 256 * MIB))
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))


def bomb(head, unit):
    """About 1 MB, which inflates to 1 GiB."""
    return gzip.compress(head) + gzip.compress(unit * (MIB // len(unit))) * 1024


@pytest.mark.parametrize("head, unit, cause", [
    (b"", b"\0", "binary data"),
    (b"", b"a", "longer than the limit of 16 MiB"),
    (b"", b"main;work 1" + b" " * 100 + b"\n", "inflates past the limit"),
    (HEAD, field(6, b""), "inflates past the limit"),
    (HEAD, field(6, b"a" * 4000), "inflates past the limit"),
    (HEAD, field(5, message(9, 1)), "the same id"),
    (HEAD, field(1, message(1, 2)), "limit of 64 sample types"),
    (HEAD + b"\x32" + varint(1 << 30), b"a", "larger than the limit of 16 MiB"),
], ids=["zeros", "line", "lines", "strings", "long strings", "functions", "types", "record"])
def test_gzip_bomb(box, head, unit, cause):
    (box.path / "bomb").write_bytes(bomb(head, unit))
    assert cause in box.run(box.unspool, "report", "bomb", status=1, preexec_fn=cap).stderr


def test_bomb_of_distinct_deep_stacks(box):
    deep = field(1, bytes([9]) * 1_000_000)
    samples = (gzip.compress(field(2, deep + field(1, 10 + number) + field(2, b"\1\1")))
               for number in range(100))
    (box.path / "bomb").write_bytes(gzip.compress(HEAD) + b"".join(samples))
    done = box.run(box.unspool, "report", "bomb", status=1, preexec_fn=cap)
    assert "inflates past the limit" in done.stderr


def test_bomb_of_inlined_calls(box):
    location = field(4, message(9) + field(4, message(0, 1)) * 1000)
    samples = (field(2, field(1, bytes([9]) * depth) + field(2, b"\1\1")) for depth in range(1000))
    (box.path / "bomb").write_bytes(HEAD + location + b"".join(samples))
    done = box.run(box.unspool, "report", "bomb", "-o", "-", status=1, preexec_fn=cap)
    assert "limit of 32 inlined calls" in done.stderr


def test_table_size(box):
    (box.path / "bomb").write_bytes(HEAD + field(6, b"") * 16 * MIB)
    done = box.run(box.unspool, "report", "bomb", status=1, preexec_fn=cap)
    assert "more than the limit of 16,777,216 entries" in done.stderr


def test_line_of_a_gigabyte(box):
    script = f"head -c 1G /dev/zero | tr '\\0' a | {box.unspool} report -"
    done = box.run("sh", "-c", script, status=1, preexec_fn=cap)
    assert "standard input:1: the line is longer than the limit of 16 MiB" in done.stderr


def test_depth(box):
    deepest = ";".join(["f"] * MIB)
    (box.path / "x.folded").write_text(f"{deepest} 1\n")
    box.run(box.unspool, "report", "x.folded", "-o", "x.pb.gz", preexec_fn=cap)
    assert folded(box, "x.pb.gz") == {deepest: 1}
    (box.path / "x.folded").write_text(f"{deepest};f 1\n")
    assert "deeper than the limit" in box.run(box.unspool, "report", "x.folded", status=1).stderr
