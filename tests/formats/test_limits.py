"""Hostile inputs are refused by name of the limit, within a cap on memory and on CPU time."""
import gzip
import random
import resource
from functools import partial

import pytest

from harness.formats import Pprof, field, folded, message, varint

MIB = 1 << 20
HEAD = Pprof().add("main", 1).encode()


def cap(memory=256 * MIB):
    resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))


def bomb(head, unit):
    """About 1 MB, which inflates to 1 GiB."""
    return gzip.compress(head) + gzip.compress(unit * (MIB // len(unit))) * 1024


@pytest.mark.parametrize("head, unit, cause", [
    (b"", b"\0", "binary data"),
    (b"", b"a", "longer than the limit of 16 MiB"),
    (b"", b"main;work 1" + b" " * 1000 + b"\n", "inflates past the limit"),
    (HEAD, field(6, b""), "more than the limit of 16,777,216 entries"),
    (HEAD, field(6, b"a" * 4000), "inflates past the limit"),
    (HEAD, field(5, message(9, 1)), "the same id"),
    (HEAD, field(1, message(1, 2)), "limit of 64 sample types"),
    (HEAD + b"\x32" + varint(1 << 30), b"a", "larger than the limit of 16 MiB"),
], ids=["zeros", "line", "lines", "strings", "long strings", "functions", "types", "record"])
def test_gzip_bomb(box, head, unit, cause):
    (box.path / "bomb").write_bytes(bomb(head, unit))
    assert cause in box.run(box.unspool, "report", "bomb", status=1, preexec_fn=cap).stderr


def padding(size):
    """A field that no reader knows, and that does not compress."""
    return gzip.compress(field(99, random.Random(1).randbytes(size)), 0)


def test_padding_does_not_let_a_bomb_inflate_further(box):
    (box.path / "bomb").write_bytes(
        gzip.compress(HEAD) + padding(8 * MIB) + bomb(b"", field(6, b"a" * 4000)))
    done = box.run(box.unspool, "report", "bomb", status=1, preexec_fn=cap)
    assert "inflates past the limit" in done.stderr


def test_padded_bomb_of_distinct_deep_stacks(box):
    """Its ratio is allowed throughout, and its stacks would take 2 GB."""
    deep, pad = field(1, bytes([9]) * 1_000_000), padding(3500)
    tail = gzip.compress(deep + field(2, b"\1\1"))
    size = len(field(1, 1000) + gzip.decompress(tail))
    samples = (gzip.compress(b"\x12" + varint(size) + field(1, 1000 + number)) + tail + pad
               for number in range(500))
    (box.path / "bomb").write_bytes(gzip.compress(HEAD) + b"".join(samples))
    done = box.run(box.unspool, "report", "bomb", status=1, preexec_fn=partial(cap, 384 * MIB))
    assert "more memory than the limit" in done.stderr and "gunzip" in done.stderr


@pytest.mark.parametrize("kind", ["binary", "function", "label"])
def test_bomb_of_references_to_a_long_name(box, kind):
    name = "a" * MIB
    profile = Pprof(program=name if kind == "binary" else "job").add([f"{name}@a.py:1"], 1)
    function = profile.location(f"{name}@a.py:1")
    for number in range(1, 2000):
        if kind == "function":
            profile.records.append(field(4, message(number, 0, 0, message(function, number))))
        else:
            profile.add([number], 1, comm=name if kind == "label" else "job", pid=number)
    profile.save(box.path / "bomb")
    done = box.run(box.unspool, "report", "bomb", "-o", "x.html", status=1,
                   preexec_fn=partial(cap, 384 * MIB))
    assert "more memory than the limit" in done.stderr


def test_repeated_lines_may_compress_like_a_bomb(box):
    lines = gzip.compress((b"job;" + b"idle" * 250 + b" 1\n") * 1000)
    (box.path / "x.folded.gz").write_bytes(lines * 50)
    assert list(folded(box, "x.folded.gz").values()) == [50_000]


def test_bomb_of_inlined_calls(box):
    location = field(4, message(9) + field(4, message(0, 1)) * 1000)
    samples = (field(2, field(1, bytes([9]) * depth) + field(2, b"\1\1")) for depth in range(1000))
    (box.path / "bomb").write_bytes(HEAD + location + b"".join(samples))
    done = box.run(box.unspool, "report", "bomb", "-o", "-", status=1, preexec_fn=cap)
    assert "more memory than the limit" in done.stderr


def test_running_out_of_memory_is_an_error_and_no_crash(box):
    (box.path / "x").write_bytes(HEAD + field(6, b"") * 15 * MIB)
    done = box.run(box.unspool, "report", "x", status=1, preexec_fn=partial(cap, 48 * MIB))
    assert "out of memory" in done.stderr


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
