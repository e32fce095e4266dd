"""Runs the Lua workloads under each build of LuaJIT, and picks the Lua frames out of stacks."""
import re

import pytest

from harness import ROOT, conda

CONDA_BUILDS = ("luajit", "luajit-openresty")
BUILDS = ["debian", *conda.versions(*CONDA_BUILDS, ci=CONDA_BUILDS)]
IN_GUEST = [pytest.param("debian", marks=pytest.mark.guest), *BUILDS[1:]]
MODES = ("on", "off")
LUA_FRAME = re.compile(r".* \(.*\)")


def prepare(box):
    if not (box.path / "native.so").exists():
        box.cc("luajit/workloads/native.c", "-shared", "-fPIC", output="native.so")
        for script in (ROOT / "tests/luajit/workloads").glob("*.lua"):
            box.copy(f"luajit/workloads/{script.name}")


def command(box, build, jit, script, *arguments):
    prepare(box)
    if build == "debian":
        box.need("luajit")
    program = "luajit" if build == "debian" else conda.install(build) / "bin/luajit"
    return [program, f"-j{jit}", script, *arguments]


def record(box, build, jit, script, *arguments, **options):
    return box.record(*command(box, build, jit, script, *arguments), **options)


def most(box):
    """The share to ask of short runs, in which starting up and system calls count for much."""
    return box.verified_floor - 0.25


def verified(stacks):
    return stacks.where(lambda stack: stack.verified)


def lua_frames(stack):
    """The frames that have a file, which those of built-in and C functions do not."""
    return tuple(frame for frame in stack.frames if LUA_FRAME.fullmatch(frame))


def lua_names(stack):
    return tuple(frame.split(" (")[0] for frame in lua_frames(stack))


def line_of(script, text):
    """The number of the one line of a workload that holds the text."""
    lines = (ROOT / "tests/luajit/workloads" / script).read_text().splitlines()
    (number,) = [number for number, line in enumerate(lines, 1) if text in line]
    return number
