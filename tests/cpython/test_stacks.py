"""Every kind of Python stack, from one recording of workloads/cases.py for each version."""
import re

import pytest

from harness import cpython
from harness.cpython import frames, line_of, names, verified

# Each case has some 250 samples, and all should be right. This allows a few that were not held.
NEARLY_ALL = 0.97
PROFILE = "cases.pb.gz"


@pytest.fixture(scope="module")
def recording(module_box, python):
    box = module_box
    return box.record(python.path, cpython.workload(box, "cases.py"), cpython.leaves(box),
                      flags=["-o", PROFILE])


@pytest.fixture
def stacks(recording):
    return verified(recording.stacks)


def require_calls(stacks, case, *expected, leaf="leaf_a", samples=30):
    """The samples of a case in a C leaf have exactly these Python frames, and are whole."""
    stacks.under(case, leaf).require(
        lambda stack: names(stack) == ["<module>", case, *expected] and stack.whole,
        NEARLY_ALL, samples)


def test_samples_are_verified_and_whole(recording, stacks):
    cpython.require_verified(recording.stacks)
    stacks.where(lambda stack: not stack.has("inner_generator")).require(
        lambda stack: stack.whole, 0.99)


def test_no_verified_sample_lacks_its_python_frames(stacks):
    stacks.under("leaf_a").require(frames, 0.999)


def test_dispatch_loop_is_hidden(stacks):
    stacks.where(lambda stack: frames(stack) and stack.whole).require(
        lambda stack: not any("_PyEval_EvalFrameDefault" in name for name in stack.names), 0.999)


def test_callbacks_interleave(stacks):
    def interleaves(stack):
        seen = [name for name in stack.names if name in ("descend", "call_back")]
        return seen == ["descend", "call_back"] * 100 + ["descend"] and stack.whole
    stacks.under("case_callbacks", "leaf_a").require(interleaves, NEARLY_ALL)


def test_qualified_names_and_no_constructor_shim(stacks, python):
    expected = ["Cart.__init__", "Cart.__init__.<locals>.nested"] if python.minor >= 11 else [
        "__init__", "nested"]
    require_calls(stacks, "case_qualified", "repeat", "construct", *expected, "work")


def test_names_of_every_width(stacks):
    stacks.under("case_unicode", "leaf_a").require(lambda stack: frames(stack)[3:6] == [
        ("café", "données.py", 1), ("计算", "données.py", 2), ("𠮷田", "données.py", 3)], NEARLY_ALL)


def test_lines_of_callers(stacks):
    expected = [line_of("cases.py", text) for text in (
        'globals()["case_"', "repeat(construct)", "        function(*arguments)", "        Cart()",
        "        nested()")]
    stacks.under("case_qualified", "leaf_a").require(
        lambda stack: [frame.line for frame in frames(stack)[:5]] == expected, NEARLY_ALL)


def test_lines_of_a_long_function(stacks):
    first = stacks.under("long", "leaf_a")
    first.require(lambda stack: frames(stack)[3].line in (17, 4999), NEARLY_ALL, samples=30)
    assert {frames(stack)[3].line for stack in first} >= {17, 4999}
    stacks.under("long", "leaf_b").require(
        lambda stack: frames(stack)[3] == ("long", "long.py", 2501), NEARLY_ALL, samples=30)


def test_generators(stacks):
    require_calls(stacks, "case_generators", "repeat", "outer_generator", "inner_generator", "work")


def test_exception_thrown_into_generators(stacks, python):
    if python.minor == 9:  # Its own chain of frames is broken meanwhile.
        stacks.under("inner_generator", "leaf_b").require(
            lambda stack: names(stack) == ["inner_generator", "other_work"] and not stack.whole,
            NEARLY_ALL)
    else:
        require_calls(stacks, "case_throw", "repeat", "outer_generator", "inner_generator",
                      "other_work", leaf="leaf_b")


@pytest.mark.parametrize("leaf, chain", [("leaf_a", ["first_task", "step", "work"]),
                                         ("leaf_b", ["second_task", "step", "other_work"])])
def test_running_coroutines(stacks, leaf, chain):
    stacks.under("case_asyncio", leaf).require(
        lambda stack: names(stack)[-3:] == chain and frames(stack)[-4].file == "events.py",
        NEARLY_ALL, samples=25)


def test_deep_recursion(stacks):
    require_calls(stacks, "case_recursion", *["recurse"] * 800, "repeat", "work")


def test_subinterpreter(stacks):
    stacks.under("inside").require(
        lambda stack: names(stack) == ["<module>", "case_subinterpreter", "<module>", "inside"],
        NEARLY_ALL)


def test_garbage_collection_is_visible(stacks):
    stacks.under("case_gc", "repeat").require(lambda stack: stack.has("repeat", "[gc]"), 0.9)
    stacks.under("case_finalizers", "leaf_a").require(
        lambda stack: stack.has("make_cycles", "[gc]", "work"), NEARLY_ALL)
    stacks.under("case_loop").require(lambda stack: not stack.has("[gc]"), 0.99)


@pytest.mark.parametrize("leaf, name", [("leaf_a", "fresh_a"), ("leaf_b", "fresh_b")])
def test_reused_code_address_gets_its_new_name(python, recording, stacks, leaf, name):
    # Once it has had a thread, free-threaded 3.13 makes code immortal.
    frees_code = not (python.minor == 13 and python.label.endswith("t"))
    assert (int(re.search(r"reused (\d+)", recording.stdout)[1]) > 0) == frees_code
    stacks.under("run_fresh", leaf).require(
        lambda stack: names(stack)[4].startswith(name), NEARLY_ALL, samples=25)


def test_thread_without_the_gil_shows_its_own_callers(stacks):
    stacks.under("deflate").require(
        lambda stack: names(stack)[3:] == ["compressor", "repeat", "compress"], NEARLY_ALL)
    require_calls(stacks, "case_threads", "repeat", "work")


def test_c_thread_has_python_frames_only_in_its_callbacks(stacks):
    stacks.under("c_thread", "leaf_b").require(lambda stack: not frames(stack), 1, samples=25)
    stacks.under("c_thread", "leaf_a").require(
        lambda stack: [name.split(".")[-1] for name in names(stack)] == ["called_from_c"],
        NEARLY_ALL, samples=25)


def test_half_built_frames_give_no_wrong_stack(stacks):
    allowed = re.compile(
        r"<module> case_calls( repeat( call_heavily(( fibonacci)+| identity| \S*<genexpr>)?)?)?")
    stacks.under("case_calls").require(
        lambda stack: allowed.fullmatch(" ".join(names(stack))), 0.99)


@pytest.mark.parametrize("thread, function", [
    ("compressor", "compress"), ("renamé", "renamed"), ("MainThread", "case_recursion")])
def test_thread_names(module_box, stacks, thread, function):
    named = cpython.labelled(module_box, PROFILE, f"thread={thread}")
    assert named.under(function).samples >= NEARLY_ALL * stacks.under(function).samples > 50


def test_interpreter_label(module_box, stacks, python):
    labelled = cpython.labelled(module_box, PROFILE, f"interpreter={python.label}")
    assert labelled.where(frames).samples == stacks.where(frames).samples > 1000
