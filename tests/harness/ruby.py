"""The Ruby interpreters under test, and how to tell Ruby frames from native ones."""
import re
import subprocess
from typing import NamedTuple

import pytest

from harness import conda

C_METHOD = re.compile(r"[A-Z][\w:]*[#.][^\s.]+|\[gc\]")
PLACE = re.compile(r"(.*) \((?:[^()]*/)?([^()/]*?)(?::(\d+))?\)")


class Frame(NamedTuple):
    name: str
    file: str  # Without its folder. Empty for a method written in C.
    line: int  # Or 0.


def ruby_frames(stack):
    places = ((frame, PLACE.fullmatch(frame)) for frame in stack.frames)
    return [Frame(place[1], place[2], int(place[3] or 0)) if place else Frame(frame, "", 0)
            for frame, place in places if place or C_METHOD.fullmatch(frame)]


class Ruby(NamedTuple):
    version: str  # Of conda-forge's package, or "debian".
    jit: str = ""
    stripped: bool = False  # Debian's always is.

    def __str__(self):
        return "-".join(filter(None, (self.version, self.jit, "stripped" * self.stripped)))

    def program(self, box):
        if self.version == "debian":
            box.need("ruby")
            return "ruby"
        return conda.install(f"ruby={self.version}") / "bin/ruby"

    def library(self, box):
        script = 'puts File.read("/proc/self/maps")[%r{/\\S*/libruby\\S*}]'
        return box.run(self.program(box), "--disable-gems", "-e", script).stdout.strip()

    def command(self, box, workload, *arguments):
        """The command that runs a file of tests/ruby/workloads."""
        if not (box.path / "native.so").exists():
            box.cc("ruby/workloads/native.c", "-shared", "-fPIC", output="native.so")
            box.copy("ruby/workloads/common.rb")
        prefix = []
        if self.stripped:
            copy = box.path / f"libruby-{self.version}.so"
            subprocess.run(["strip", "-o", copy, self.library(box)], check=True)
            path = box.run(self.program(box), "-e", 'print $:.join(":")').stdout
            prefix = ["env", f"LD_PRELOAD={copy}", f"RUBYLIB={path}"]
        return [*prefix, self.program(box), "--disable-gems", *[f"--{self.jit}"] * bool(self.jit),
                box.copy(f"ruby/workloads/{workload}"), *arguments]

    def record(self, box, workload, *arguments, **options):
        return box.record(*self.command(box, workload, *arguments), **options)


DEBIAN = Ruby("debian")
DEBIAN_YJIT = Ruby("debian", "yjit")
# conda-forge's 3.2 is built without YJIT.
ENDS = (Ruby("3.2"), Ruby("4.0"), Ruby("4.0", "yjit", stripped=True), Ruby("4.0", "zjit"))
MIDDLE = (Ruby("3.3", stripped=True), Ruby("3.3", "yjit"), Ruby("3.4"),
          Ruby("3.4", "yjit", stripped=True))


def interpreters(*marks_for_debian):
    """Parameters for every interpreter. The marks go on Debian's without a JIT."""
    return [pytest.param(DEBIAN, marks=marks_for_debian), DEBIAN_YJIT,
            *conda.versions(*ENDS, *MIDDLE, ci=ENDS)]
