"""Targets that keep bringing new mappings and new code. The benchmark measures the memory."""
import re

import pytest

from harness import PYTHON, beam, chains, live
from harness.shares import WORKLOADS


@pytest.mark.sanitize
@pytest.mark.parametrize("mode", [[], ["unseen"]], ids=["seen", "dropped"])
def test_stacks_are_whole_after_a_burst_of_mappings(box, mode):
    recording = box.record(box.cc(WORKLOADS / "mappings.c"), 24000, 600, *mode)
    assert not mode or "the kernel dropped records" in recording.stderr
    after = recording.stacks.under("after_burst").where(lambda stack: stack.whole)
    # All but 0.2 s of it, and much of that in the library that came last.
    after.require(lambda stack: stack.has("main", "after_burst"), 1, samples=400)
    after.require(lambda stack: stack.names[-1] != "after_burst", 0.5)


def test_stacks_are_verified_after_more_code_than_a_table_holds(box):
    recording = box.record(PYTHON, box.copy("footprint/workloads/generator.py"), 650)
    numbers = {int(name[4:]) for stack in recording.stacks for name in stack.names
               if re.match(r"new_\d", name)}
    assert len(numbers) * int(recording.stdout) > 256 << 20 and max(numbers) > 640
    running = recording.stacks.where(lambda stack: stack.frames[-1:] != ("[kernel]",))
    running.require(lambda stack: stack.verified, box.verified_floor)


@pytest.mark.sanitize
@pytest.mark.parametrize("sampler", ["preempt", "ptrace"])
def test_python_stacks_stay_exact_while_code_tables_are_replaced(box, sampler):
    env = {"UNSPOOL_DISABLE": "code_reuse" + ",perf_event_open" * (sampler == "ptrace")}
    chains.check(chains.record(box, seconds=2, env=env))


@pytest.mark.sanitize
def test_erlang_stacks_stay_exact_while_code_tables_are_replaced(box):
    recording = beam.Erlang(box, modules=["chains"]).record("chains", 1500, env=live.RENEWING)
    beam.check_chains(recording.stacks, box.verified_floor)
