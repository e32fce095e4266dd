"""The interpreters that the CPython tests run, and what the tests ask of a stack."""
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

from harness import PYTHON, ROOT, conda
from harness.stacks import Stacks

VERSIONS = ("3.9", "3.10", "3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t", "3.15")
ENDS = (VERSIONS[0], VERSIONS[-1])
PYTHON_FRAME = re.compile(r"(.*) \((?:.*/)?([^/]*?)(?::(\d+))?\)")


def versions(*chosen, ci=ENDS):
    """Debian's interpreter, and under `make test-runtimes` conda-forge's."""
    return ["debian", *conda.versions(*(chosen or VERSIONS), ci=ci)]


class Python(NamedTuple):
    path: Path
    minor: int
    label: str

    @classmethod
    def find(cls, version):
        path = Path(PYTHON)
        if version != "debian":
            package = "python-freethreading" if version.endswith("t") else "python"
            path = conda.install(f"{package}={version.rstrip('t')}") / "bin/python3"
        number = cls(path, 0, "").ask("__import__('platform').python_version()")
        return cls(path, int(number.split(".")[1]),
                   f"CPython {number}" + "t" * version.endswith("t"))

    def ask(self, expression):
        return subprocess.run([self.path, "-c", f"import sys, sysconfig; print({expression})"],
                              check=True, stdout=subprocess.PIPE, text=True).stdout.strip()

    def config(self, name):
        return self.ask(f"sysconfig.get_config_var({name!r})")


class Frame(NamedTuple):
    name: str
    file: str
    line: int


def frames(stack):
    """The Python frames, from the root."""
    found = filter(None, map(PYTHON_FRAME.fullmatch, stack.frames))
    return [Frame(match[1], match[2], int(match[3] or 0)) for match in found
            if match[2].endswith((".py", ">"))]


def names(stack):
    return [frame.name for frame in frames(stack)]


def verified(stacks):
    return stacks.where(lambda stack: stack.verified)


def require_verified(stacks):
    """Of cases.py. How often a hold lasts through a deep stack depends on the machine's speed."""
    stacks.where(lambda stack: not stack.has("call_back") and len(stack.frames) < 150).require(
        lambda stack: stack.verified, 0.92, samples=500)


def line_of(workload, text):
    """The number of the one line of a workload that holds this text."""
    lines = (ROOT / "tests/cpython/workloads" / workload).read_text().splitlines()
    [number] = (number for number, line in enumerate(lines, 1) if text in line)
    return number


def leaves(box):
    return box.cc("cpython/workloads/leaves.c", "-shared", "-fPIC", output="leaves.so")


def workload(box, name):
    return box.copy(f"cpython/workloads/{name}")


def labelled(box, profile, label):
    """The verified samples of a pprof file that carry a label, given as KEY=VALUE."""
    done = box.run(box.unspool, "report", profile, "--label", label, "-o", "-")
    return verified(Stacks.parse(done.stdout))
