"""Programs whose time is divided in a known way, and stacks that must never be seen."""
import re

import pytest

from harness import live, luajit
from harness.chains import IMPOSSIBLE_AT_MOST, Chains
from harness.shares import in_kernel

CHAINS = Chains(("a_outer", "a_middle", "a_inner", "leaf_a"),
                ("b_outer", "b_middle", "b_inner", "leaf_b"))
LINK = re.compile(r".* \(([ab])(\d+)(:\d+)?\)")
WAYS = {
    "in Lua": ("plain", "padded", "tested", "results", "varargs", "pcall", "builtins", "index",
               "call"),
    "through C": ("coroutine", "plain", "c", "varargs", "callback"),
    "errors": ("error", "plain"),
}


@pytest.mark.parametrize("jit", luajit.MODES)
@pytest.mark.parametrize("build", luajit.IN_GUEST)
def test_two_loops_split_the_time(module_box, build, jit):
    recording = luajit.record(module_box, build, jit, "split.lua", 1.5)
    stacks = recording.stacks
    stacks.require(lambda stack: stack.whole and stack.has("main", "lua_pcall", "?", "caller")
                   and luajit.lua_names(stack)[-2:] in (("caller", "heavy"), ("caller", "light")),
                   module_box.verified_floor)
    heavy, light = (stacks.under(name).samples for name in ("heavy", "light"))
    measured = float(recording.stdout)
    print(f"heavy: {heavy / (heavy + light):.1%} of samples, {measured:.1%} of CPU time")
    assert abs(heavy / (heavy + light) - measured) < (0.05 if heavy > 500 else 0.15)


@pytest.mark.parametrize("jit", luajit.MODES)
def test_wall_time_of_a_program_that_sleeps_three_quarters(module_box, jit):
    recording = luajit.record(module_box, "debian", jit, "doze.lua", 1.6, flags=["--wall"])
    asleep = recording.stacks.where(lambda stack: any("poll" in name for name in stack.names))
    share, measured = asleep.samples / recording.stacks.samples, float(recording.stdout)
    print(f"{share:.1%} asleep; by its own clock {measured:.1%}")
    assert share == pytest.approx(measured, abs=0.05)
    asleep.require(lambda stack: stack.whole and luajit.lua_names(stack)[-2:] == ("doze", "rest"),
                   0.9, samples=200)


@pytest.mark.parametrize("build", luajit.IN_GUEST)
def test_alternating_chains(module_box, build):
    stacks = luajit.record(module_box, build, "off", "chains.lua", 2, 1000).stacks
    CHAINS.check(stacks, verified=module_box.verified_floor, samples=200)


def test_alternating_chains_while_code_tables_are_replaced(box):
    stacks = luajit.record(box, "debian", "off", "chains.lua", 1.5, 1000,
                           env=live.RENEWING).stacks
    CHAINS.check(stacks, verified=box.verified_floor, samples=200)


@pytest.mark.parametrize("build", luajit.BUILDS)
def test_alternating_chains_inlined_without_a_snapshot(module_box, build):
    stacks = luajit.record(module_box, build, "on", "chains.lua", 0.5, 1000).stacks
    for leaf, other in (("leaf_a", "b_outer"), ("leaf_b", "a_outer")):
        luajit.verified(stacks).under(leaf).require(
            lambda stack: not stack.has(other), 1)
    for chain in CHAINS.chains:
        luajit.verified(stacks).under(chain[-1]).require(
            lambda stack: stack.whole and stack.has("work", *chain), 0.6)


def chain_is_unbroken(stack):
    links = [match.group(1, 2) for match in map(LINK.fullmatch, stack.frames) if match]
    links = [link for link, last in zip(links, [None, *links]) if link != last]
    return links == [(links[0][0], str(depth)) for depth in range(len(links))]


@pytest.mark.parametrize("ways", WAYS)
@pytest.mark.parametrize("jit", luajit.MODES)
@pytest.mark.parametrize("build", luajit.BUILDS)
def test_half_built_frames_give_no_stale_ones(module_box, build, jit, ways):
    stacks = luajit.record(module_box, build, jit, "transitions.lua", 0.4, *WAYS[ways],
                           flags=("-F", 3999)).stacks
    stacks.require(lambda stack: stack.whole and stack.verified and stack.has("work"),
                   luajit.most(module_box))
    luajit.verified(stacks).require(chain_is_unbroken, 1 - IMPOSSIBLE_AT_MOST)
    assert stacks.share(lambda stack: any(map(LINK.fullmatch, stack.frames))) > 0.1


@pytest.mark.parametrize("depth, way, limit", [(2000, "lua", 4096), (300, "c", 4096),
                                               (2000, "lua", 100), (300, "c", 100)])
def test_deep_stacks_are_whole_up_to_the_limit(module_box, depth, way, limit):
    stacks = luajit.record(module_box, "debian", "on", "deep.lua", 0.3, depth, way,
                           flags=("--max-depth", limit, "-F", 499)).stacks

    def is_right(stack):
        count = sum(frame.endswith((":11)", ":13)", ":15)")) for frame in stack.frames
                    if "(deep.lua" in frame)
        return (stack.whole and count == depth if limit > depth
                else not stack.whole and 20 < count <= limit)

    stacks.under("work", "leaf_a").require(is_right, 0.9, samples=20)


@pytest.mark.parametrize("jit", luajit.MODES)
def test_kernel_time_of_a_coroutine_never_goes_to_its_resumer(module_box, jit):
    # Without probes a page fault has no registers, and is searched for like an interrupt.
    stacks = luajit.record(module_box, "debian", jit, "faults.lua", 1,
                           env={"UNSPOOL_DISABLE": "probes"}).stacks
    stacks.where(in_kernel).require(
        lambda stack: luajit.lua_names(stack)[-1:] != ("resumer",), 0.99, samples=300)
