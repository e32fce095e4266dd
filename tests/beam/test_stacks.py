"""Stacks and labels, on every release, with and without +JPperf."""
import re
from collections import defaultdict
from typing import NamedTuple

import pytest

from harness import beam
from harness.beam import erlang_names

# For each case: the Erlang frames under it, and native frames that follow them.
CASES = {
    "spin": (["cases:count/2"], []),
    "bif": (["cases:hash/2", "erlang:phash2/1"], ["phash2_1"]),
    "bignum": (["cases:square/3"], ["erts_(mixed_times|mul_add)"]),
    "nif": (["native:burn/1"], ["burn_nif", "burn_leaf"]),
    "dirty_cpu": (["native:burn_dirty_cpu/1"], ["erts_call_dirty_nif", "burn_leaf"]),
    "dirty_io": (["native:burn_dirty_io/1"], ["erts_call_dirty_nif", "burn_leaf"]),
    "collect": (["cases:collect/2", "cases:grow/2"], ["erts_garbage_collect_nobump"]),
    "dirty_collect": (["cases:collect/2", "cases:grow/2"],
                      ["erts_execute_dirty_system_task", ".*garbage_collect.*"]),
    "raise": (["cases:catch_each/1", "cases:thrower/1"], ["handle_error"]),
    "traced": (["cases:count_traced/2"], []),
}


class Run(NamedTuple):
    stacks: object
    oracle: dict
    box: object


@pytest.fixture(scope="module")
def run(erlang, perf):
    recording = erlang.record("cases", 100, *CASES, perf=perf)
    oracle = defaultdict(list)
    for line in recording.stdout.splitlines():
        case, frame = line.split(" ", 1)
        oracle[case].append(frame)
    return Run(recording.stacks, oracle, erlang.box)


@pytest.mark.parametrize("case", CASES)
def test_callers_and_lines_are_those_of_process_info(run, case):
    oracle = tuple(run.oracle[case])
    assert len(oracle) >= 4 and "cases:λ→/2" in oracle[-1]

    def agrees(stack):
        frames = tuple(frame for frame, name in zip(stack.frames, stack.names)
                       if beam.FRAME.match(name))
        return stack.whole and frames[:len(oracle)] == oracle

    run.stacks.under(f"cases:{case}/0").require(agrees, 0.98, samples=30)


@pytest.mark.parametrize("case", CASES)
def test_native_frames_follow_the_erlang_ones(run, case):
    functions, natives = CASES[case]
    entry = f"cases:{case}/0"
    pattern = re.escape(";".join([entry, *functions])) + "".join(
        f";(.*;)?{native}(?=;|$)" for native in natives)
    stacks = run.stacks.under(entry)
    stacks.require(lambda stack: re.search(pattern, ";".join(stack.names)), 0.02, samples=30)

    def stays_in_case(stack):
        names = erlang_names(stack)
        below = [name for name in names[names.index(entry) + 1:]
                 if name.startswith(("cases:", "native:", "work:"))]
        return below == functions[:len(below)]

    stacks.require(stays_in_case, 0.98, samples=30)


def test_dirty_work_stands_on_its_thread(run):
    run.stacks.under("native:burn_dirty_cpu/1").require(
        lambda stack: stack.has("erts_dirty_process_main", "cases:entry/2"), 0.9, samples=30)


def test_process_that_is_collected_while_it_waits(erlang):
    stacks = erlang.record("cases", 200, "collect_other").stacks
    stacks.under("cases:-collect_other/0-fun-0-/1", "erts_execute_dirty_system_task").where(
        lambda stack: not stack.has("cases:grow/2")).require(
        lambda stack: erlang_names(stack)[1:] == ("cases:wait/2",), 0.8, samples=30)


@pytest.mark.parametrize("label, cases", [
    ("é_nif", {"nif"}),
    ("é_dirty_io", {"dirty_io"}),
    ("cases:entry/2", {"spin", "bif"}),  # Spawned plainly, and through proc_lib.
])
def test_label_is_the_registered_name_or_the_initial_call(run, label, cases):
    stacks = beam.labelled(run.box, label)
    for case in CASES:
        expected = run.stacks.under(f"cases:{case}/0").samples if case in cases else 0
        assert stacks.under(f"cases:{case}/0").samples >= expected * 0.9
        assert expected or not stacks.under(f"cases:{case}/0")


def test_alternating_chains(erlang, perf):
    beam.check_chains(erlang.record("chains", 1800, perf=perf).stacks, erlang.box.verified_floor)


def test_old_and_new_code_keep_their_names(erlang):
    stacks = erlang.record("reload", 400).stacks.where(
        lambda stack: stack.names[-1].startswith("hot:f"))

    def right(stack):
        version = int(re.match(r"reload:caller(\d)", stack.names[-2]).group(1))
        return stack.frames[-1] == f"hot:f{version % 4}/1 (hot.erl:{version + 10})"

    stacks.require(right, 0.99, samples=100)
    assert len({stack.frames[-1] for stack in stacks}) == 6


def test_deep_recursion_is_cut_and_marked(erlang, perf):
    stacks = erlang.record("cases", 150, "deep", perf=perf, flags=("--max-depth", 500)).stacks
    stacks.under("cases:descend/1", "cases:count/2").require(
        lambda stack: not stack.whole and len(erlang_names(stack)) <= 500
        and stack.names.count("cases:descend/1") >= 480, 1, samples=30)


def test_spinning_scheduler_shows_whole_native_stacks(erlang):
    stacks = erlang.record("cases", 300, "idle", erl_flags="+S 1 +sbwt very_long".split()).stacks
    idle = stacks.under("erts_schedule").where(
        lambda stack: stack.verified and not stack.has("erts_dirty_process_main"))
    idle.require(lambda stack: stack.whole and not erlang_names(stack), 0.99)
