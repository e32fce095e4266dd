"""Perf maps: their text, whose they are, and the JITs that write them."""
import os
import time
from pathlib import Path

import pytest

from harness import names
from harness.box import NOBODY
from harness.names import WORKLOADS


class Map:
    """The perf map of an idle process, and a reader that follows it."""

    def __init__(self, box):
        self.box = box
        self.pid = box.start("cat").pid
        self.path = Path(f"/tmp/perf-{self.pid}.map")
        self.path.unlink(missing_ok=True)
        self.reader = None

    def write(self, text, mode="ab"):
        with open(self.path, mode) as file:
            file.write(text.encode())

    def find(self, *addresses, **options):
        self.reader = self.reader or self.box.start(names.namer(self.box), "--perf-map", self.pid,
                                                    **options)
        print(*map(hex, addresses), file=self.reader.stdin, flush=True)
        return [self.reader.stdout.readline().rstrip("\n") for _ in addresses]

    def notices(self):
        return self.reader.communicate()[1].splitlines()


@pytest.fixture
def perf_map(box):
    made = Map(box)
    yield made
    made.path.unlink(missing_ok=True)


@pytest.mark.parametrize("text", [
    "1a00 2f LazyCompile:*f a.js:1\n",
    "0x1a00 0x2f LazyCompile:*f a.js:1\n",
    "0X0000000000001A00 2F LazyCompile:*f a.js:1\n",
    "\ufeff1a00 2f LazyCompile:*f a.js:1\r\n\r\n",
    "\n\n  1a00\t2f  LazyCompile:*f a.js:1 \n \n",
    "1a00 2f replaced\n1a00 2f LazyCompile:*f a.js:1\n1a00 0 empty\n1a00 2f half writ",
    "\0" * 100000 + "1a00 2f LazyCompile:*f a.js:1\n",
], ids=["plain", "0x", "capitals", "windows", "blanks", "history", "hole"])
def test_forms(perf_map, text):
    perf_map.write(text)
    name = "LazyCompile:*f a.js:1"
    assert perf_map.find(0x19ff, 0x1a00, 0x1a2e, 0x1a2f) == ["", name, name, ""]
    assert not perf_map.notices()


def test_bad_lines_cost_only_themselves(perf_map):
    perf_map.write("title\n10 10\nffffffffffffffff 20 wraps\n10000000000000010 10 wide\n"
                   f"30 10 good\n40 10 {'n' * 1000000}\n50 10 last\n")
    assert perf_map.find(0x10, 0x30, 0x40, 0x50) == ["", "good", "n" * 4090, "last"]
    assert len(perf_map.notices()) == 1


@pytest.mark.sanitize
def test_follows_the_file(perf_map):
    assert perf_map.find(0x10) == [""]
    perf_map.write("10 30 first\n20 10 sec")
    assert perf_map.find(0x10, 0x20) == ["first", "first"]
    perf_map.write("ond\n")
    assert perf_map.find(0x10, 0x20, 0x30) == ["first", "second", "first"]
    perf_map.write("10 10 rewritten from the start, and longer\n", mode="wb")
    assert perf_map.find(0x10, 0x20) == ["rewritten from the start, and longer", "second"]
    perf_map.path.unlink()
    perf_map.write("20 10 recreated\n")
    assert perf_map.find(0x20) == ["recreated"]
    perf_map.write("30 10 last words\n")
    perf_map.path.unlink()
    assert perf_map.find(0x30) == ["last words"]


def test_an_earlier_process_of_the_pid_lends_no_names(perf_map):
    perf_map.write("10 10 stale\n")
    os.utime(perf_map.path, (time.time() - 60,) * 2)
    assert perf_map.find(0x10) == [""]
    perf_map.write("20 10 appended\n")
    assert perf_map.find(0x10, 0x20) == ["", "appended"]


def plant_symlink(path, genuine):
    path.symlink_to(genuine)


def plant_hard_link(path, genuine):
    path.hardlink_to(genuine)


def plant_fifo(path, _):
    os.mkfifo(path)


def plant_strangers_file(path, genuine):
    os.chown(genuine.rename(path), NOBODY - 1, NOBODY)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
@pytest.mark.parametrize("plant",
                         [plant_symlink, plant_hard_link, plant_fifo, plant_strangers_file])
def test_root_refuses_a_planted_map(perf_map, plant):
    perf_map.write("10 10 secret\n")
    genuine = perf_map.path.rename(perf_map.path.with_suffix(".genuine"))
    plant(perf_map.path, genuine)
    found = perf_map.find(0x10, privileged=True)
    genuine.unlink(missing_ok=True)
    perf_map.path.unlink()
    perf_map.write("10 10 the target's own\n")
    os.chown(perf_map.path, NOBODY, NOBODY)
    assert found + perf_map.find(0x10) == ["", "the target's own"]
    notice, = perf_map.notices()
    assert notice.startswith(f"ignoring {perf_map.path}")


def require_jit_named(stacks):
    stacks.require(lambda stack: stack.names[-1] == "count down", 0.9)


@pytest.mark.parametrize("memory", ["private", "shared", "memfd", "file"])
def test_a_map_written_at_exit(box, memory):
    recording = box.record(box.cc(WORKLOADS / "jit.c"), memory, 0.2)
    os.unlink(recording.stdout.strip())
    require_jit_named(recording.stacks)


def test_a_map_in_the_targets_own_namespaces(box):
    box.cc(WORKLOADS / "jit.c")
    recording = box.record("unshare", "--user", "--map-root-user", "--mount", "--pid", "--fork",
                           "sh", "-c", "mount -t tmpfs none /tmp && exec ./jit private 0.3")
    assert recording.stdout == "/tmp/perf-1.map\n"
    require_jit_named(recording.stacks.where(lambda stack: stack.process == "jit"))


def test_node(box):
    box.need("node")
    recording = box.record("node", "--perf-basic-prof", "--interpreted-frames-native-stack",
                           box.copy(WORKLOADS / "fib.js"))
    os.unlink(recording.stdout.strip())

    def has(stack, function):
        return any(f"{function} {box.path}/fib.js:" in frame for frame in stack.frames)

    in_fib = recording.stacks.where(lambda stack: has(stack, "fib"))
    in_fib.require(lambda stack: stack.whole and has(stack, "driver"), 0.9, samples=300)
