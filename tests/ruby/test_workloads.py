"""Workloads that go wrong in a profiler that reads late, trusts its cache or follows the lock."""
import re

import pytest

from harness import live
from harness.chains import Chains
from harness.ruby import DEBIAN, DEBIAN_YJIT, interpreters

CHAINS = Chains(
    ("Chains.a_outer", "Chains.a_middle", "Native.call_back", "call_back",
     "block in Chains.a_middle", "Chains.a_inner", "Native.leaf_a", "leaf_a"),
    ("Chains.b_outer", "Chains.b_middle", "Chains.b_inner", "Native.leaf_b", "leaf_b"))


def through_c(method, levels):
    """The names down through this many blocks that Native.call_back runs."""
    blocks = [f"block in {method}", *(f"block ({level} levels) in {method}" for level in (2, 3))]
    return [name for level in levels for name in ("call_back", blocks[level - 1])]


def looping(method, *inner):
    return (f"Moves.{method}", f"block in Moves.{method}", *inner)


MOVES = Chains(
    looping("call", "Moves.tiny"),
    looping("call_from_c", *through_c("Moves.call_from_c", [2]), "Moves.tiny"),
    looping("look_up", "Key#hash"),
    looping("compare", "Comparable#between?", "Key#<=>"),
    looping("break_out", *through_c("Moves.break_out", [2, 3])),
    looping("consume", "Fiber#resume"),
    looping("produce", "Fiber.yield"),
    ("Moves.raise_through_c", *through_c("Moves.raise_through_c", [1, 2]), "Kernel#raise"),
    ("Moves.raise_through_c", "rescue in Moves.raise_through_c", "Moves.tiny"))


@pytest.mark.parametrize("ruby", interpreters(pytest.mark.guest), ids=str)
def test_alternating_chains(box, ruby):
    stacks = ruby.record(box, "chains.rb", 2).stacks
    CHAINS.check(stacks, box.verified_floor, samples=150)


@pytest.mark.parametrize("ruby", [DEBIAN, DEBIAN_YJIT], ids=str)
def test_alternating_chains_while_code_tables_are_replaced(box, ruby):
    stacks = ruby.record(box, "chains.rb", 1.5, env=live.RENEWING).stacks
    CHAINS.check(stacks, box.verified_floor, samples=150)
    stacks.without_bare_ticks().require(lambda stack: stack.whole, 0.98)


@pytest.mark.parametrize("ruby", interpreters(pytest.mark.guest), ids=str)
def test_half_built_frames(box, ruby):
    stacks = ruby.record(box, "transitions.rb", 1).stacks
    stacks.require(lambda stack: stack.verified, box.verified_floor - 0.1, samples=80)
    exact = stacks.where(lambda stack: stack.verified)
    exact.require(MOVES.possible, 0.99)
    exact.require(lambda stack: stack.whole, 0.95)
    exact.require(lambda stack: stack.has("block in Moves.look_up"), 0.02)


@pytest.mark.parametrize("ruby", interpreters(), ids=str)
def test_freed_and_moved_code_keeps_no_old_name(box, ruby):
    stacks = ruby.record(box, "churn.rb", 1).stacks.where(lambda stack: stack.verified)
    for letter in "ab":
        method = f"Holder_{letter}#run_{letter}"

        def is_right(stack):
            letters = set(re.findall(r"(?:Holder|run|method|eval|leaf)_([ab])\b",
                                     ";".join(stack.frames)))
            return letters == {letter} and (
                stack.has(method, f"block in {method}") or f"eval_{letter}.rb:1" in str(stack))

        stacks.under(f"leaf_{letter}").require(is_right, 0.98, samples=30)


@pytest.mark.parametrize("ruby", interpreters(), ids=str)
def test_a_thread_without_the_lock_gets_its_share(box, ruby):
    recording = ruby.record(box, "unlocked.rb", 1)
    compressing, calculating = map(float, recording.stdout.split())
    stacks = recording.stacks.under("Object#timed")
    true_share = compressing / (compressing + calculating)
    share = stacks.share(lambda stack: stack.has("Object#compress"))
    print(f"zlib has {share:.1%} of the samples and {true_share:.1%} of the CPU time")
    assert abs(share - true_share) < 0.05
    stacks.under("deflate").require(
        lambda stack: stack.has("Object#compress", "Zlib::Deflate.deflate", "deflate")
        and not stack.has("[gc]"), 0.99)


@pytest.mark.parametrize("ruby", interpreters(), ids=str)
def test_generated_code_that_is_not_rubys_keeps_its_native_callers(box, ruby):
    stacks = ruby.record(box, "generated.rb", 0.4).stacks
    stacks.where(lambda stack: stack.verified and stack.has("Native.burn_generated")).require(
        lambda stack: stack.whole and stack.names[-3:] == (
            "burn_generated", "enter_generated", "[jit]"), 0.97, samples=200)
