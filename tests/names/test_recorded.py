"""Names in a real recording."""
import os

import pytest

from harness.names import WORKLOADS, extents, tool

CHAIN = ("main", "outer", "middle", "inner")


def require_chain(stacks):
    in_main = stacks.under("main")
    in_main.require(lambda stack: stack.has("main", "outer"), 0.85)
    in_main.require(lambda stack: stack.names[-len(CHAIN):] == CHAIN, 0.1)


@pytest.mark.guest
def test_inlined_calls_are_frames(box):
    require_chain(box.record(box.cc(WORKLOADS / "inlined.c", "-g"), 0.5).stacks)


@pytest.mark.parametrize("linker", ["bfd", "gold", "lld", "mold"])
@pytest.mark.parametrize("flags", ["-pie -Wl,-z,max-page-size=0x10000", "-no-pie"])
def test_load_bias(box, linker, flags):
    program = box.cc(WORKLOADS / "inlined.c", "-g", f"-fuse-ld={linker}", *flags.split())
    require_chain(box.record(program, 0.2).stacks)


def test_nameless_code_goes_by_soname_and_function_start(box):
    library = box.cc(WORKLOADS / "inlined.c", "-shared", "-fPIC", "-Wl,-soname,libspin.so.1",
                     output="libspin.so.1.2.3")
    start = extents(library)["outer"].start
    tool("strip", library)
    (box.path / "libspin.so.1").symlink_to(library)
    tool("gcc", "-o", box.path / "spin", library, f"-Wl,-rpath,{box.path}")
    box.record(box.path / "spin", 0.2).stacks.require(
        lambda stack: stack.names[-2:] == ("main", f"libspin.so.1+{start:#x}"), 0.85)


def test_debug_dir(box):
    program = box.cc(WORKLOADS / "inlined.c", "-g")
    (box.path / "debug").mkdir()
    tool("objcopy", "--only-keep-debug", program, box.path / "debug/inlined.debug")
    tool("strip", program)
    require_chain(box.record(program, 0.2, flags=("--debug-dir", "debug")).stacks)


def test_debug_link_inside_the_targets_mounts(box):
    program = box.cc(WORKLOADS / "inlined.c", "-g")
    tool("objcopy", "--only-keep-debug", program, box.path / "inlined.dbg")
    tool("objcopy", "--strip-all", f"--add-gnu-debuglink={program}.dbg", program)
    (box.path / "inside").mkdir()
    require_chain(box.record(
        "unshare", "--user", "--map-root-user", "--mount", "sh", "-ec",
        "mount -t tmpfs none inside; cp inlined inlined.dbg inside; inside/inlined 0.3").stacks
        .where(lambda stack: stack.process == "inlined"))


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_kernel_frames(box):
    recording = box.record("dd", "if=/dev/urandom", "of=/dev/null", "bs=1M", "count=100",
                           privileged=True)
    recording.stacks.require(lambda stack: stack.has("ksys_read_[k]", "vfs_read_[k]"), 0.7,
                             samples=20)
