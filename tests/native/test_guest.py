"""The part of the corpus that also runs under emulation, where samples are dear."""
import pytest

from harness import ARCH, native

pytestmark = pytest.mark.guest
CASES = native.SHAPES_CASES
NO_CFI = ("-fno-asynchronous-unwind-tables", "-fno-unwind-tables")
SIGNING = "-mbranch-protection=standard" if ARCH == "arm64" else "-fcf-protection"


def check(stacks, cases):
    stacks = stacks.where(lambda stack: stack.process in cases).without_bare_ticks()
    assert {stack.process for stack in stacks if stack.whole} == set(cases)
    stacks.where(lambda stack: stack.verified).require(native.is_right, 0.995, 50 * len(cases))


@pytest.mark.parametrize("protected", [pytest.param(False, marks=pytest.mark.guest_long), True])
def test_corpus(box, protected):
    program = box.cc(native.SHAPES, *[SIGNING] * protected)
    check(box.record(program, 150, *CASES).stacks, CASES)


@pytest.mark.guest_long
@pytest.mark.sanitize
def test_frame_pointers_without_cfi(box):
    cases = ["chain", "prologues", "sorting", "handler", "plt"]
    program = box.cc(native.SHAPES, SIGNING, "-fno-omit-frame-pointer", *NO_CFI)
    check(box.record(program, 200, *cases).stacks, cases)


@pytest.mark.guest_long
def test_assembly_outside_the_abi(box):
    stacks = box.record(box.cc("native/workloads/codec.c"), 100000, 500).stacks.without_bare_ticks()
    stacks = stacks.where(lambda stack: stack.verified and not stack.has("_dl_start"))
    stacks.require(lambda stack: stack.whole and stack.has("main"), 0.97, 200)
    # Both subroutines stand between main's callee and the sample.
    assert stacks.share(lambda stack: "main" in native.user_names(stack)[-4:-3]) > 0.05


@pytest.mark.guest_long
def test_jit_code(box):
    native.check_jit(box.record(box.cc(native.JIT), 400, *native.JIT_CASES).stacks, 100)


@pytest.mark.guest_long
def test_the_end_of_a_throw_is_right_or_marked(box):
    chain = "main catches cleans_up passes thrower".split()

    def is_right(stack):
        ours = [name for name in stack.names if name in chain]
        return ours == chain[:len(ours)] if stack.whole else not ours

    program = box.cc("native/workloads/cleanups.c", "-fexceptions")
    stacks = box.record(program, flags=("-F", 2999)).stacks
    stacks.require(lambda stack: stack.whole, 0.85)
    stacks.where(lambda stack: "_Unwind_" in " ".join(stack.names)).require(is_right, 0.998, 1000)
