"""Lines, inlined calls and demangled names, from each compiler and each form of DWARF."""
import re
from pathlib import Path

import pytest

from harness import names
from harness.names import WORKLOADS, extents, inlined_chain, tool

BUILDS = [
    "gcc -gdwarf-2", "gcc -gdwarf-4", "gcc -gdwarf-5", "gcc -gdwarf-5 -gdwarf64", "gcc -g -flto",
    "gcc -g -gz=zlib", "gcc -g -gz=zlib-gnu", "gcc -g -Wl,--compress-debug-sections=zstd",
    "gcc -gdwarf-4 -fdebug-types-section", "gcc -g -static",
    "clang -gdwarf-4", "clang -gdwarf-5", "clang -g -ffunction-sections",
    "clang -g -flto=thin -fuse-ld=lld", "clang -gline-tables-only", "clang -g -gdwarf64",
]


def build(box, source, how):
    compiler, *flags = how.split()
    box.need(compiler)
    return box.cc(WORKLOADS / source, *flags, compiler=compiler)


def places_by_llvm(program, addresses):
    text = tool("llvm-symbolizer", "-e", program, input="\n".join(map(hex, addresses)))
    return [[(Path(file).name, int(line))
             for file, line in reversed(re.findall(r"^(.*):(\d+):\d+$", answer, re.M))]
            for answer in text.split("\n\n")[:-1]]


def require_same_places(box, program, addresses):
    box.need("llvm-symbolizer")
    ours = names.name(box, program, addresses)
    assert not ours.notices
    assert [[(frame.file, frame.line) for frame in frames]
            for frames in ours.frames] == places_by_llvm(program, addresses)
    return ours


def addresses_of(program, pattern):
    return [address for symbol, extent in extents(program).items() if re.search(pattern, symbol)
            for address in extent]


@pytest.mark.parametrize("how", BUILDS)
def test_inlined_calls_and_lines(box, how):
    program = build(box, "inlined.c", how)
    naming = names.name(box, program, addresses_of(program, "^outer"))
    assert inlined_chain() in naming.frames
    assert naming.chains <= {("outer",), ("outer", "middle"), ("outer", "middle", "inner")}
    assert not naming.notices


@pytest.mark.parametrize("how", ["g++ -gdwarf-4", "g++ -gdwarf-5", "g++ -g -flto", "clang++ -g"])
def test_cxx(box, how):
    program = build(box, "shop.cc", how)
    addresses = addresses_of(program, "shop.*(total|checkout)")
    chains = require_same_places(box, program, addresses).chains
    tax = "shop::(anonymous namespace)::Tax::add"
    assert ("shop::Cart<double>::total", "shop::Cart<double>::scan", tax) in chains
    assert any(re.fullmatch(r"shop::checkout\(int\)::.*::operator\(\)", chain[0])
               and chain[1:] == (tax,) for chain in chains), chains


@pytest.mark.parametrize("scheme, total", [
    ((), "<shop::till::Cart<T> as shop::till::Total>::total"),
    (("-Csymbol-mangling-version=v0",), "<shop::till::Cart<u8> as shop::till::Total>::total"),
], ids=["legacy", "v0"])
def test_rust(box, scheme, total):
    box.need("/usr/bin/rustc")
    program = box.path / "shop"
    tool("/usr/bin/rustc", "-O", "-g", "-Cprefer-dynamic", *scheme, "-o", program,
         WORKLOADS / "shop.rs")
    chains = require_same_places(box, program, addresses_of(program, "Cart.*total")).chains
    assert (total, "shop::till::tax") in {chain[:2] for chain in chains}


@pytest.mark.sanitize
def test_a_real_program_agrees_with_llvm(box):
    program = names.namer(box)
    addresses = addresses_of(program, r"^usp_(dwarf|module|symbol)\w*$")[::7]
    assert len(addresses) > 1000
    assert max(map(len, require_same_places(box, program, addresses).frames)) >= 3


def test_units_that_aranges_leaves_out(box):
    by_clang = box.cc(WORKLOADS / "inlined.c", "-g", "-c", compiler="clang", output="inlined.o")
    program = box.cc(WORKLOADS / "shop.cc", "-g", "-Dmain=unused", by_clang, compiler="g++")
    assert inlined_chain() in names.name(box, program, extents(program)["outer"]).frames


@pytest.mark.parametrize("linker", ["bfd", "gold", "lld", "mold"])
def test_dropped_code_lends_no_name_or_line(box, linker):
    program = build(box, "inlined.c", "gcc -g -DDEAD_CODE -ffunction-sections -Wl,--gc-sections "
                    f"-fuse-ld={linker}")
    symbols = extents(program)
    naming = names.name(box, program, symbols["outer"])
    assert inlined_chain() in naming.frames
    last_line = max(frame.line for frames in naming.frames for frame in frames)
    assert last_line <= inlined_chain()[0].line + 1
    assert names.name(box, program, symbols["_start"]).chains == {("_start",)}


@pytest.mark.parametrize("linker", ["gold", "lld", "mold"])
@pytest.mark.parametrize("compiler", ["g++ -fno-ipa-icf", "clang++"])
def test_folded_functions_have_one_name_and_its_lines(box, compiler, linker):
    program = build(box, "twins.cc",
                    f"{compiler} -g -ffunction-sections -Wl,--icf=all -fuse-ld={linker}")
    extent, = {extent for symbol, extent in extents(program).items()
               if re.search("middling|first|last_of_all", symbol)}
    frames = {frames[0] for frames in names.name(box, program, extent).frames}
    name, = {frame.name for frame in frames}
    line = names.marked_line("twins.cc", f"in {name}")
    assert line in {frame.line for frame in frames} <= set(range(line - 2, line + 2))


def test_fortran_has_one_name_inlined_or_not(box):
    program = build(box, "physics.f90", f"gfortran -g -J{box.path}")
    chains = names.name(box, program, addresses_of(program, "_MOD_")).chains
    assert chains == {("physics::force",), ("physics::step",), ("physics::step", "physics::force")}
