"""Python frames and native ones are of the same instant."""
import pytest

from harness import chains, conda, cpython


@pytest.mark.guest
def test_alternating_chains(box):
    chains.check(chains.record(box), box.verified_floor)


def test_alternating_chains_with_naps(box):
    # The naps' own time in the kernel is no test of the hold.
    stacks = chains.record(box, nap=True).stacks.without_bare_ticks()
    chains.PYTHON_CHAINS.check(stacks, verified=0.90)


def test_without_a_hold_python_samples_are_unverified(box):
    stacks = chains.record(box, seconds=0.4, flags=["--hold=none"]).stacks
    in_leaves = stacks.where(lambda stack: stack.has("leaf_a") or stack.has("leaf_b"))
    in_leaves.require(lambda stack: not stack.verified and not cpython.frames(stack), 1)


@pytest.mark.parametrize("version", conda.versions(*cpython.VERSIONS, ci=cpython.ENDS))
def test_alternating_chains_in_each_version(box, version):
    chains.check(chains.record(box, python=[cpython.Python.find(version).path]))


def calls_through_libffi(stack, arch):
    """On arm64, ffi_call ends in a tail call to a function that has no symbol."""
    between = stack.names[stack.names.index("a_inner"):stack.names.index("leaf_a")]
    wanted = ("ffi_call", "libffi.so") if arch == "arm64" else "ffi_call"
    return any(name.startswith(wanted) for name in between)


@pytest.mark.guest
@pytest.mark.sanitize
def test_python_frames_replace_the_dispatch_loop(box):
    stacks = cpython.verified(chains.record(box, seconds=0.6).stacks).under("leaf_a")
    stacks.require(lambda stack: cpython.names(stack) == [
        "<module>", "main", "a_outer", "a_middle", "a_inner"], 0.95, samples=20)
    stacks.require(lambda stack: not stack.has("_PyEval_EvalFrameDefault"), 1, samples=20)
    stacks.require(lambda stack: stack.has("Py_RunMain", "<module>", "a_inner")
                   and calls_through_libffi(stack, box.arch), 0.95, samples=20)
