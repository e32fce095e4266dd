"""The part of the corpus that also runs under emulation, where samples are dear."""
import platform

import pytest

from harness import native

pytestmark = pytest.mark.guest
CASES = [case for case in native.RIGHT if case != "jit"]
NO_CFI = ("-fno-asynchronous-unwind-tables", "-fno-unwind-tables")


def signing(box):
    """The flag that signs return addresses, where there is one."""
    arch = getattr(box, "arch", platform.machine())
    return "-mbranch-protection=standard" if arch in ("arm64", "aarch64") else "-fcf-protection"


def check(stacks, cases):
    stacks = stacks.where(lambda stack: stack.process in cases)
    assert {stack.process for stack in stacks if stack.whole} == set(cases)
    stacks.where(lambda stack: stack.verified).require(native.is_right, 0.995, 50 * len(cases))


@pytest.mark.parametrize("protected", [False, True])
def test_corpus(box, protected):
    program = box.cc(native.SHAPES, *[signing(box)] * protected)
    check(box.record(program, 150, *CASES).stacks, CASES)


@pytest.mark.sanitize
def test_frame_pointers_without_cfi(box):
    cases = ["chain", "prologues", "sorting", "handler", "plt"]
    program = box.cc(native.SHAPES, signing(box), "-fno-omit-frame-pointer", *NO_CFI)
    check(box.record(program, 200, *cases).stacks, cases)
