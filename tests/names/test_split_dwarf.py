"""-gsplit-dwarf gives what the same code gives without it."""
import os

import pytest

from harness import names
from harness.box import NOBODY
from harness.names import WORKLOADS, extents, inlined_chain, tool


def build(box, how, *more):
    """A program of two units, so that the second's tables do not start their sections."""
    compiler, *flags = how.split()
    box.need(compiler)
    units = [box.cc(WORKLOADS / "shop.cc", "-c", "-Dmain=unused", *flags, *more, compiler=compiler,
                    output="shop.o"),
             box.cc(WORKLOADS / "inlined.c", "-c", *flags, *more, compiler=compiler,
                    output="inlined.o")]
    return box.cc(*units, output="program")


def name_all(box, program, *debug_dirs, **options):
    addresses = [address for symbol, extent in sorted(extents(program).items())
                 if symbol in ("outer", "main") or "shop" in symbol for address in extent]
    return names.name(box, program, addresses, *debug_dirs, **options)


@pytest.mark.parametrize("how, packer", [
    ("gcc -gdwarf-4", "dwp"), ("clang -gdwarf-4", "llvm-dwp"),
    pytest.param("clang -gdwarf-5", "llvm-dwp", marks=pytest.mark.sanitize),
    ("gcc -gdwarf-5", None), ("gcc -gdwarf-5 -gdwarf64 -gz", None),
    ("gcc -gdwarf-5 -fdebug-types-section", None),
    ("clang -gdwarf-5 -ffunction-sections", "llvm-dwp")])
def test_same_names_as_without(box, how, packer):
    expected = name_all(box, build(box, how))
    assert inlined_chain() in expected.frames
    program = build(box, how, "-gsplit-dwarf")
    assert name_all(box, program) == expected
    parts = list(box.path.glob("*.dwo"))
    assert len(parts) == 2
    (box.path / "debug").mkdir()
    parts = [part.rename(box.path / "debug" / part.name) for part in parts]
    assert name_all(box, program, box.path / "debug") == expected
    if packer:
        box.need(packer)
        tool(packer, "-o", f"{program}.dwp", *parts)
        assert name_all(box, program) == expected


def require_lines_alone(naming):
    assert (inlined_chain()[-1]._replace(name="outer"),) in naming.frames
    assert not any("middle" in chain for chain in naming.chains)
    assert sum("a .dwo or .dwp file is missing" in notice for notice in naming.notices) == 1


def test_another_builds_parts_are_not_used(box):
    program = build(box, "clang -g -gsplit-dwarf").rename(box.path / "kept")
    build(box, "clang -g -gsplit-dwarf -Dmiddle=impostor")
    tool("llvm-dwp", "-o", f"{program}.dwp", *box.path.glob("*.dwo"))
    naming = name_all(box, program)
    require_lines_alone(naming)
    assert not any("impostor" in chain for chain in naming.chains)


def test_a_fifo_does_not_block(box):
    program = build(box, "gcc -g -gsplit-dwarf")
    (box.path / "inlined.dwo").unlink()
    os.mkfifo(box.path / "inlined.dwo")
    require_lines_alone(name_all(box, program))


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_root_trusts_no_link_and_no_strangers_file(box):
    program, part = build(box, "gcc -g -gsplit-dwarf"), box.path / "inlined.dwo"
    os.chown(program, NOBODY, NOBODY)
    os.chown(part, NOBODY - 1, NOBODY)
    require_lines_alone(name_all(box, program, privileged=True))
    os.chown(part, NOBODY, NOBODY)
    assert inlined_chain() in name_all(box, program, privileged=True).frames
    part.symlink_to(part.rename(box.path / "elsewhere"))
    require_lines_alone(name_all(box, program, privileged=True))
