"""The unwinder against independent oracles: a record of every call, libunwind, and CFI."""
import lzma
import shutil

import pytest

from harness import BUILD, PYTHON, ROOT, native

CASES = "chain huge handler altstack plt vdso prologues sorting".split()
NO_CFI = ("-fno-asynchronous-unwind-tables", "-fno-unwind-tables", "-s")
FIXTURES = ROOT / "tests/native/fixtures"


def run(box, tool, *arguments):
    program = shutil.copy(BUILD / "tests/native" / tool, box.path)
    return native.counts(box.run(program, *arguments).stdout)


@pytest.mark.parametrize("compiler, flags, more", [
    ("gcc", ("-fstack-clash-protection",), ["realign"]),
    ("clang", ("-fuse-ld=lld", "-Wl,-z,lazy"), ["realign"]),
    ("gcc", ("-fuse-ld=mold", "-Wl,-z,lazy", "-fno-omit-frame-pointer", *NO_CFI), ["realign"]),
    ("clang", NO_CFI, ["realign"]),
    ("musl-gcc", (), ["printing", "allocating"]),
    ("musl-gcc", ("-static", *NO_CFI), ["printing", "allocating"]),
], ids=["gcc", "lld", "mold-frame-pointers", "no-cfi", "musl", "musl-static-stripped"])
def test_single_steps(box, compiler, flags, more):
    box.need(compiler)
    program = box.cc(native.SHAPES, *flags, compiler=compiler)
    steps = run(box, "single_step", program, 0, *CASES, *more)
    assert steps["wrong"] == 0
    assert steps["whole"] > 5000 and steps["truncated"] <= steps["whole"] * 0.005


def test_single_steps_in_jit_code(box):
    program = box.cc(native.JIT)
    steps = run(box, "single_step", program, 0, "jit", "frameless")
    assert steps["whole"] > 1500 and steps["truncated"] == steps["wrong"] == 0
    # Only the jump by which each of twenty calls returns.
    steps = run(box, "single_step", program, 0, "stale")
    assert steps["truncated"] <= 20 and steps["wrong"] == 0
    steps = run(box, "single_step", program, 0, "opaque")
    assert steps["truncated"] > 0 and steps["wrong"] == 0


@pytest.mark.parametrize("flag", ["-fomit-frame-pointer", "-fno-omit-frame-pointer"])
def test_single_steps_in_assembly_outside_the_abi(box, flag):
    steps = run(box, "single_step", box.cc("native/workloads/codec.c", flag, "-s"), 30)
    # Nothing tells how far the loop of probes has come.
    assert steps["whole"] > 2000 and steps["truncated"] <= 9 and steps["wrong"] == 0


def test_frame_pointer_code_unwinds_from_pc_and_sp_alone(box):
    """That is all that the kernel tells of a thread that waits."""
    program = box.cc(native.SHAPES, "-fno-omit-frame-pointer", "-static")
    steps = run(box, "single_step", "--only-sp", program, 0, "chain", "prologues")
    assert steps["wrong"] == 0
    assert steps["whole"] > 500 and steps["truncated"] <= steps["whole"] * 0.02


@pytest.mark.parametrize("command", [
    ("xz", "-9", "-c", PYTHON),
    ("perl", "-e", "my %h; $h{$_ % 5000} .= join ',', sort map { $_ * 7 % 13 } 1 .. 20 for 1..1e9"),
    (PYTHON, "-c", "import json, re\nwhile 1: re.findall('.1', json.dumps(sorted(range(999))))"),
], ids=["xz", "perl", "python"])
def test_against_libunwind(box, command):
    box.need(command[0])
    stops = run(box, "against_libunwind", 300, *command)
    # The stops are random, and any disagreement is printed. One stray must not fail a build.
    assert stops["unexplained"] <= 1 and stops["same"] >= 100


@pytest.mark.parametrize("library", ["/lib/x86_64-linux-gnu/libz.so.1",
                                     "/usr/aarch64-linux-gnu/lib/libresolv.so.2"])
def test_instruction_analysis_against_the_compilers_cfi(box, library):
    addresses = run(box, "against_cfi", library, 13)
    assert addresses["same"] > 400 and addresses["unknown"] < addresses["same"] * 0.05
    assert addresses["different"] <= addresses["same"] * 0.001


@pytest.mark.parametrize("library", ["/lib/x86_64-linux-gnu/libc.so.6",
                                     "/usr/aarch64-linux-gnu/lib/libc.so.6"])
def test_plain_rows_against_libdw(box, library):
    addresses = run(box, "against_libdw", library, 7)
    assert addresses["different"] == 0 and addresses["same"] > 100 * addresses["other"]


@pytest.mark.sanitize
@pytest.mark.parametrize("build", ["cfi", "signed", "signed_no_cfi"])
def test_samples_saved_from_arm64(box, build):
    samples = box.path / "samples"
    samples.write_bytes(lzma.decompress((FIXTURES / f"{build}.samples.xz").read_bytes()))
    replayed = run(box, "replay", box.copy(FIXTURES / f"{build}.elf"), samples)
    assert replayed["whole"] > 100
    assert (replayed["signed"] > 0) == build.startswith("signed")
