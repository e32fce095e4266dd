"""Which symbol names an address, and how it is spelled."""
import re

import pytest

from harness import names
from harness.names import WORKLOADS, extents, tool


@pytest.fixture(scope="module")
def library(module_box):
    script = module_box.path / "versions"
    script.write_text("OLD { }; NEW { local: release_any; } OLD;")
    return module_box.cc(WORKLOADS / "symbols.c", "-shared", "-fPIC", "-fno-toplevel-reorder",
                         f"-Wl,--version-script={script}")


def name_of(box, file, address):
    frames, = names.name(box, file, [address]).frames
    return frames[0].name if frames else None


@pytest.mark.parametrize("symbol, whole, stripped", [
    ("__library_greet", "greet", "greet"),
    ("private_neighbour", "private_neighbour", None),
    ("release_any", "release", "release"),
    ("unsized_with_cfi", "unsized_with_cfi", "unsized_with_cfi"),
    ("after_cfi", "after_cfi", None),
    ("unsized", "unsized", None),
    ("after_unsized", "after_unsized", None),
    ("branch_target", "sized", "sized"),
])
def test_symbol(box, library, symbol, whole, stripped):
    address = extents(library)[symbol].start + 1
    assert name_of(box, library, address) == whole
    for option in ("--strip-all", "--strip-sections", "--discard-all"):
        tool("llvm-objcopy", option, library, box.path / "stripped")
        assert name_of(box, box.path / "stripped", address) == stripped, option


def test_code_behind_a_function_has_no_name(box, library):
    assert name_of(box, library, extents(library)["sized"].stop) is None


def test_a_function_goes_on_after_those_inside_it(box):
    source = box.path / "nested.s"
    parts = "".join(f"part{i}: nop\n.size part{i}, 1\n" for i in range(1000))
    source.write_text(f"outer: nop\n{parts}nop\n.size outer, .-outer\n")
    library = box.cc(source, "-shared", "-nostdlib")
    outer = extents(library)["outer"]
    naming = names.name(box, library, [outer[0], outer[1], outer[-2], outer[-1]])
    assert [frames[0].name for frames in naming.frames] == ["outer", "part0", "part999", "outer"]


def stubs_by_objdump(program):
    text = tool("objdump", "-d", program)
    found = re.findall(r"^(\w+) <(\w+)[@$]plt(?:got)?>:$", text, re.M)
    return {int(address, 16): f"{name}@plt" for address, name in found}


@pytest.mark.parametrize("flags", [
    "-fuse-ld=bfd", "-fuse-ld=bfd -Wl,-z,now -no-pie", "-fcf-protection -Wl,-z,ibtplt",
    "-fuse-ld=gold", "-fuse-ld=lld", "-fuse-ld=mold"])
def test_plt_stubs(box, flags):
    program = box.cc(WORKLOADS / "inlined.c", *flags.split())
    stubs = stubs_by_objdump(program)
    assert {"clock_gettime@plt", "strtod@plt"} <= set(stubs.values())
    tool("strip", program)
    assert {address: name_of(box, program, address + 4) for address in stubs} == stubs


def with_symbols(box, symbols, **options):
    source = box.path / "names.s"
    source.write_text("".join(f'.type "{symbol}", %function\n"{symbol}": nop\n'
                              f'.size "{symbol}", .-"{symbol}"\n' for symbol in symbols))
    library = box.cc(source, "-shared", "-nostdlib")
    starts = extents(library)
    naming = names.name(box, library, [starts[symbol].start for symbol in symbols], **options)
    return [frames[0].name for frames in naming.frames]


def test_spelling(box):
    long_name = "_ZN" + "9aaaaaaaaa" * 200 + "Ev"
    spellings = {
        "deflate.part.0.cold": "deflate", "sum.constprop.1.isra.0": "sum", "pump.llvm.123": "pump",
        "_Z3sumIlQ8integralIT_EES0_S0_": "sum<long>",
        "_ZN6QCarts3sumISt4pairIiiEQ5smallIT_EEEvS3_": "QCarts::sum<std::pair<int, int> >",
        "_ZZ3sumIlQ5smallIT_EEvvE3fooQ": "_ZZ3sumIlQ5smallIT_EEvvE3fooQ",
        "_ZN4shop5totalEi.cold": "shop::total", "_Zebra": "_Zebra", "_Run": "_Run",
        "main.func1": "main.func1", "init.0": "init.0",
        "_ZThn8_N4shop4CartD1Ev": "non-virtual thunk to shop::Cart::~Cart()",
        "_Z4emitIJidEEvDpT_": "emit<int, double>",
        "_ZN4shop4main17h0123456789abcdefE.llvm.42": "shop::main",
        "__physics_MOD_step.part.0": "physics::step", "__NOT_MOD_fortran": "__NOT_MOD_fortran",
        long_name: "::".join(["aaaaaaaaa"] * 200),
    }
    assert with_symbols(box, spellings) == list(spellings.values())


def back_references(count):
    digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    return [f"S{digits[i // 36].strip('0')}{digits[i % 36]}_" for i in range(count)]


def test_hostile_names_are_bounded(box):
    # Each type takes the one before twice, so the last stands for 2 ** 60 of the first.
    pairs = "".join(f"Fv{last}{last}E" for last in back_references(60))
    nested = "Fv" * 60 + "1a" + "".join(f"{last}E" for last in back_references(60))
    hostile = [f"_Z1fI1a{pairs}E", f"_Z1fIDp{nested}E", "_Z1fI" + "P" * 8000 + "iE",
               "_ZN" + "1aI" * 2700, "_Z" + "x" * 100000, "_RNvC1a1bYFGzzzzzzzzzz_EuC1c",
               "_RINvC1a1b" + "T" * 8000]
    spelled = with_symbols(box, hostile)
    assert all(0 < len(name) <= 4099 for name in spelled)
    assert spelled[0].startswith("f<a, void (a, a)") and spelled[0].endswith("...")
    assert spelled[1] == hostile[1]


def test_a_name_too_deep_for_the_stack_stays_mangled(box):
    deep = "_Z1fI" + "P" * 8000 + "iE"
    assert with_symbols(box, [deep], via=("prlimit", "--stack=1000000"))[0].startswith("_Z1fIPPP")
