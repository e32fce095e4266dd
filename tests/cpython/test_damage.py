"""A target that overwrites its own structures costs samples, and nothing else."""
import pytest

from harness import cpython
from harness.cpython import frames, names, verified


def check_vandal(box, python):
    recording = box.record(python.path, cpython.workload(box, "vandal.py"), cpython.leaves(box))
    assert recording.stdout == "survived\n"
    recording.stacks.under("work_while_damaged", "leaf_b").require(
        lambda stack: not stack.verified and not frames(stack), 1, samples=400)
    verified(recording.stacks).under("leaf_a").require(
        lambda stack: names(stack) == ["<module>", "unharmed"], 1, samples=10)


def test_cycles_and_wild_pointers(box, python):
    check_vandal(box, python)


@pytest.mark.sanitize
def test_cycles_and_wild_pointers_under_sanitizers(box):
    check_vandal(box, cpython.Python.find("debian"))
