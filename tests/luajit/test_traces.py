"""Samples in and around compiled traces."""
import pytest

from harness import luajit

CASES = ("inlined", "inlined_arithmetic", "returned", "side_traces", "many_closures",
         "inlined_frames", "recursion", "spills", "library", "routines", "swapped", "collector",
         "exits", "compiler", "churn")


@pytest.fixture(scope="module", params=luajit.BUILDS)
def build(request):
    return request.param


@pytest.fixture(scope="module", params=luajit.MODES)
def jit(request):
    return request.param


@pytest.fixture(scope="module")
def stacks(module_box, build, jit):
    return luajit.record(module_box, build, jit, "traces.lua", 0.12, *CASES).stacks


def names_after(stack, case):
    names = luajit.lua_names(stack)
    return names[names.index(case) + 1:]


def at(name, text):
    return f"{name} (traces.lua:{luajit.line_of('traces.lua', text)})"


@pytest.mark.parametrize("case", CASES)
def test_native_walk_reaches_the_root(stacks, case):
    stacks.under(case).require(lambda stack: stack.whole and stack.has("main", "for_seconds"),
                               0.9, samples=10)


def test_nearly_all_samples_have_lua_frames(stacks, module_box):
    stacks.require(lambda stack: stack.has("for_seconds"), luajit.most(module_box))


@pytest.mark.parametrize("case, leaf, expected", [
    ("inlined", "leaf_a", ("wrapper", "checked")),
    ("returned", "leaf_b", ()),
    ("side_traces", "leaf_a", ("branch_a",)),
    ("side_traces", "leaf_b", ("branch_b",)),
    ("many_closures", "leaf_a", ("closure",)),
    ("inlined_frames", "leaf_a", ("?", "__index", "wrapper", "checked")),
    ("spills", "leaf_a", ("spilling",)),
    ("churn", "leaf_a", ("chunk", "work_a")),
    ("churn", "leaf_b", ("chunk", "work_b")),
])
def test_c_leaf_stands_on_its_callers(stacks, case, leaf, expected):
    # A new trace's memory may not be known yet, which leaves out its inlined frames.
    stacks.under(case, leaf).require(lambda stack: names_after(stack, case) == expected, 0.6,
                                     samples=5)
    stacks.under(case, leaf).require(
        lambda stack: names_after(stack, case) == expected[:len(names_after(stack, case))], 1,
        samples=5)


@pytest.mark.parametrize("case, leaf, frame", [
    ("inlined", "leaf_a", at("checked", "Call in checked")),
    ("returned", "leaf_b", at("returned", "Call in returned")),
])
def test_line_is_that_of_the_call(stacks, case, leaf, frame):
    stacks.under(case, leaf).require(lambda stack: frame in stack.frames, 0.6, samples=10)


@pytest.mark.guest
def test_inlined_frames_side_traces_and_exits(box):
    cases = ("inlined_frames", "side_traces", "spills", "exits")
    stacks = luajit.record(box, "debian", "on", "traces.lua", 0.4, *cases).stacks
    for case in cases:
        stacks.under(case).require(lambda stack: stack.whole, 0.9, samples=10)
    for names in (("inlined_frames", "pcall", "__index", "wrapper", "checked", "leaf_a"),
                  ("side_traces", "branch_a", "leaf_a"), ("side_traces", "branch_b", "leaf_b")):
        stacks.under(names[0], names[-1]).require(lambda stack: stack.has(*names), 0.5, samples=5)


@pytest.mark.parametrize("names", [("library", "power", "math.sin"),
                                   ("routines", "repeated", "string.rep")])
def test_builtin_function_is_named(stacks, names):
    stacks.under(names[0]).require(lambda stack: stack.has(*names), 0.2, samples=10)


def test_function_that_was_swapped_is_not_mistaken(stacks):
    for leaf, other in (("leaf_a", "function straight_b"), ("leaf_b", "function straight_a")):
        wrong = at("", other)
        stacks.under("swapped", leaf).require(
            lambda stack: not any(frame.endswith(wrong) for frame in stack.frames), 1, samples=5)


def test_inlined_function_has_its_own_time(stacks):
    stacks.under("inlined_arithmetic").require(lambda stack: stack.has("arithmetic"), 0.3,
                                               samples=10)


def test_recursion_is_never_deeper_than_it_goes(stacks):
    stacks.under("recursion", "fibonacci").require(
        lambda stack: set(names_after(stack, "recursion")) == {"fibonacci"}
        and len(names_after(stack, "recursion")) <= 24, 0.95, samples=10)


def test_replaced_prototype_has_its_own_file(stacks):
    for side in "ab":
        stacks.under("churn", f"leaf_{side}").require(
            lambda stack: luajit.lua_frames(stack)[-1] == f"work_{side} (chunk_{side}:1)", 1,
            samples=5)


def test_collector_is_marked(stacks):
    stacks.under("collector").require(lambda stack: stack.has("collector", "[gc]"), 0.1, samples=10)
    assert not stacks.under("inlined_arithmetic", "arithmetic", "[gc]")


def test_compiler_is_marked(stacks, jit):
    if jit == "off":
        assert not stacks.under("[jit compiler]")
    else:
        stacks.under("compiler").require(lambda stack: stack.has("compiled", "[jit compiler]"), 0.1,
                                         samples=10)
