"""The cases that also run under emulation, on arm64 and on an old kernel."""
import pytest

from harness import beam

CASES = {"spin": "cases:count/2", "nif": "burn_leaf", "dirty_cpu": "burn_leaf",
         "collect": "erts_garbage_collect_nobump"}


@pytest.mark.guest
def test_alternating_chains(box):
    erlang = beam.Erlang(box, modules=["chains"])
    beam.check_chains(erlang.record("chains", 1500).stacks, box.verified_floor, samples=300)


@pytest.mark.guest
@pytest.mark.sanitize
def test_mixed_stacks(box):
    stacks = beam.Erlang(box).record("cases", 200, *CASES).stacks
    for case, leaf in CASES.items():
        under = stacks.under(f"cases:{case}/0")
        under.require(lambda stack: stack.whole and stack.has(
            "cases:entry/2", "cases:größe/1", "cases:λ→/2", "work:until/2"), 0.98, samples=10)
        assert under.under(leaf), under.show()
