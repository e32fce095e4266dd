"""Programs whose right stack is known by construction, built in every usual way."""
import subprocess

import pytest

from harness import native
from harness.native import SHAPES

ALL = native.SHAPES_CASES
# What depends on the compiler, the linker or the C library.
SOME = ["plt", "realign", "sorting", "handler"]
RATE = ("-F", 5000)
NO_EH_FRAME = ("-fno-asynchronous-unwind-tables", "-fno-unwind-tables")
BUILDS = {
    "clang": ("clang",),
    "gold": ("gcc", "-fuse-ld=gold"),
    "lld": ("clang", "-fuse-ld=lld"),
    "mold": ("gcc", "-fuse-ld=mold"),
    "no-pie": ("gcc", "-no-pie", "-fcf-protection", "-Wl,-z,ibtplt"),
    "static": ("gcc", "-static"),
    "no-eh-frame-hdr": ("gcc", "-Wl,--no-eh-frame-hdr"),
    "debug-frame": ("gcc", "-g", "-gz", *NO_EH_FRAME),
    "frame-pointers": ("gcc", "-fno-omit-frame-pointer", *NO_EH_FRAME),
    "nothing": ("clang", *NO_EH_FRAME),
}


def record(box, program, cases, milliseconds=200, flags=()):
    stacks = box.record(program, milliseconds, *cases, flags=(*RATE, *flags)).stacks
    return stacks.without_bare_ticks()


@pytest.fixture(scope="module")
def shapes(module_box):
    return module_box.cc(SHAPES)


@pytest.fixture(scope="module")
def recording(module_box, shapes):
    return record(module_box, shapes, ALL, 300)


@pytest.mark.parametrize("case", ALL)
def test_case(recording, case):
    native.check(recording, case)


def test_cases_reach_what_they_are_for(recording):
    assert recording.under("plt", "malloc_usable_size@plt").samples
    assert recording.under("sorting", "compare").samples
    assert recording.under("tiny").where(lambda stack: stack.names[-1] == "tiny").samples
    for case in ("deep", "huge", "handler", "altstack", "noreturn", "fault", "thread", "fiber"):
        stacks = recording.where(lambda stack: stack.process == case)
        assert stacks.share(lambda stack: stack.names[-1:] == ("leaf",)) > 0.5, case


@pytest.mark.parametrize("build", BUILDS)
def test_build(box, build):
    compiler, *flags = BUILDS[build]
    box.need(compiler)
    stacks = record(box, box.cc(SHAPES, *flags, compiler=compiler), SOME, 120)
    stacks.where(lambda stack: stack.process in SOME).require(native.is_right, 0.995, 1000)
    assert stacks.under("main", "handler", "raise_with", "on_signal", "leaf").samples > 100


def test_file_without_section_headers(box, shapes):
    image = bytearray(shapes.read_bytes())
    image[0x28:0x30], image[0x3c:0x40] = bytes(8), bytes(4)  # e_shoff; e_shnum and e_shstrndx.
    program = box.path / "bare"
    program.write_bytes(image)
    program.chmod(0o755)
    stacks = record(box, program, ["realign"], flags=("--unwind=dwarf",))
    stacks.where(lambda stack: stack.process == "realign").require(
        lambda stack: stack.whole, 0.995, 400)


@pytest.mark.parametrize("linking", ["-pie", "-static"])
def test_musl(box, linking):
    box.need("musl-gcc")
    cases = ["sorting", "printing", "allocating", "handler", "thread"]
    stacks = record(box, box.cc(SHAPES, linking, compiler="musl-gcc"), cases, 150)
    for case in cases:
        native.check(stacks, case, 0.9, samples=200)
    stacks = stacks.where(lambda stack: stack.process in cases and stack.whole)
    stacks.require(native.is_right, 0.998)


@pytest.mark.sanitize
def test_jit_code(box):
    stacks = record(box, box.cc(native.JIT), native.JIT_CASES, 150)
    native.check_jit(stacks, 400)


@pytest.mark.parametrize("flag", ["-fomit-frame-pointer", "-fno-omit-frame-pointer"])
def test_throws(box, flag):
    box.need("g++")
    program = box.cc("native/workloads/throws.cc", flag, compiler="g++")
    chain = "main catches cleans_up passes thrower".split()

    def is_right(stack):
        ours = [name for name in stack.names if name in chain]
        return stack.whole and ours == chain[:len(ours)]

    stacks = box.record(program, 150000, flags=RATE).stacks
    stacks.where(lambda stack: "_Unwind_" in " ".join(stack.names)).require(is_right, 0.998, 500)


def test_max_depth_keeps_the_innermost_frames(box, shapes):
    stacks = record(box, shapes, ["deep"], 100, flags=("--max-depth", 50)).under("recurse", "leaf")
    # The leaf of a tick in the kernel is one of the frames.
    stacks.require(lambda stack: not stack.whole
                   and len(native.user_names(stack)) + stack.has("[kernel]") == 50, 1)


@pytest.mark.parametrize("method, flags, whole", [
    ("dwarf", (), True),
    ("dwarf", ("-fno-omit-frame-pointer", *NO_EH_FRAME), False),
    ("fp", ("-fno-omit-frame-pointer", "-momit-leaf-frame-pointer"), True),
    ("fp", (), False),
])
def test_forced_method(box, method, flags, whole):
    stacks = record(box, box.cc(SHAPES, *flags), ["chain"], 100, flags=(f"--unwind={method}",))
    right = "~ main chain inner leaf"
    stacks.under("leaf").require(
        lambda stack: stack.whole == whole and right.endswith(native.outline(stack)), 0.995, 200)


def test_frame_pointers_skip_no_caller_in_a_library_without_them(box):
    program = box.cc(SHAPES, "-fno-omit-frame-pointer")
    stacks = record(box, program, ["sorting"], flags=("--unwind=fp",)).under("compare")
    stacks.require(lambda stack: not stack.whole and not stack.has("main"), 1, 20)


def test_32_bit_program_gets_a_message_and_no_callers(box):
    program = box.cc("native/workloads/spin32.c", "-m32", "-nostdlib", "-static", "-fno-pie")
    try:
        subprocess.run([program], check=True)
    except OSError:
        pytest.skip("this kernel runs no 32-bit programs")
    done = box.record(program, flags=RATE)
    assert "spin32 is a 32-bit program" in done.stderr
    done.stacks.require(lambda stack: not stack.whole and len(native.user_names(stack)) <= 1, 1)


def test_functions_that_mislead_an_analysis(box):
    program = box.cc("native/workloads/misleading.c", "-fno-omit-frame-pointer")
    stacks = box.record(program).stacks
    for name in ("callee", "shuffler", "trapper"):
        stacks.under(name).require(
            lambda stack: stack.whole and stack.names[-2:] == ("main", name), 0.98)
