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
    (HEAD, field(6, b""), "more than the limit of 16,777,216 entries"),
    (HEAD, field(6, b"a" * 4000), "inflates past the limit"),
    (HEAD, field(5, message(9, 1)), "the same id"),
    (HEAD, field(1, message(1, 2)), "limit of 64 sample types"),
    (HEAD + b"\x32" + varint(1 << 30), b"a", "larger than the limit of 16 MiB"),
], ids=["zeros", "line", "lines", "strings", "long strings", "functions", "types", "record"])
def test_gzip_bomb(box, head, unit, cause):
    (box.path / "bomb").write_bytes(bomb(head, unit))
    assert cause in box.run(box.unspool, "report", "bomb", status=1, preexec_fn=cap).stderr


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
