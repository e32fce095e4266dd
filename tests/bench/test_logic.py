"""The benchmark's statistics, and that its checks of a run's output can fail."""
import sys
from collections import Counter
from functools import partial

import pytest

from harness import ROOT

sys.path.append(str(ROOT / "tools/bench"))
from suite import checks, figures, programs  # noqa: E402

RIGHT = ("python3", "descend (deep.py:14)", "descend (deep.py:14)", "leaf (deep.py:9)")
SHORT = ("python3", *RIGHT[2:])


def test_rounds_rotate_and_results_stay_with_their_run():
    order = []

    def run(name):
        order.append(name)
        return len(order)

    results = figures.interleave(3, {name: partial(run, name) for name in "abc"})
    assert "".join(order) == "abcbcacab"
    assert results == {"a": [1, 6, 8], "b": [2, 4, 9], "c": [3, 5, 7]}


def test_spread_is_the_median_and_the_quartiles():
    assert figures.quantile(range(1, 201), 0.99) == 198
    assert figures.spread([9000, 1.5, 12.34, 0, 1234], " µs") == "12.3 µs (1.50 to 1,234)"
    assert figures.spread([7], "%") == "7%"


def test_stretch_sees_interruptions_and_not_a_change_of_speed():
    steady = [100] * 15 + [200] * 15
    assert figures.stretch(steady) == 1
    assert figures.stretch([190, *steady[1:]]) == pytest.approx(1.02)


@pytest.mark.parametrize("other, theirs, limit, ending", [
    ("peer", [10, 20, 900], 0.1, "| 0.100 | ≤ 0.1: met |"),
    ("peer", [10, 19, 900], 0.1, "| 0.105 | ≤ 0.1: **missed** |"),
    ("peer", [-1], 0.1, "|  | ≤ 0.1: **missed** |"),
    ("peer", [], 0.1, "| peer |  | not run |"),
    ("", [], 1.9, "| ≤ 1.9 ms: **missed** |"),
])
def test_verdicts(other, theirs, limit, ending):
    assert str(figures.Line("work", " ms", [1, 2, 50], other, theirs, limit)).endswith(ending)


def test_doubtful_stacks_are_tolerated_when_marked():
    checks.require_exact(Counter({RIGHT: 99, ("[truncated]", *SHORT): 1}), 2, 0.9)


@pytest.mark.parametrize("stacks, problem", [
    ({}, "no samples"),
    ({RIGHT: 999, SHORT: 1}, "a wrong stack"),
    ({RIGHT: 8, ("python3", "[unverified]", "main"): 2}, "80.0% of 10 samples are 2 calls deep"),
    ({("[truncated]", *RIGHT): 5}, "are whole"),
])
def test_bad_stacks_fail_a_run(stacks, problem):
    with pytest.raises(checks.BadRun, match=problem):
        checks.require_exact(Counter(stacks), 2, 0.9)


def test_missing_samples_and_failed_programs_fail_a_run():
    with pytest.raises(checks.BadRun, match="89 samples, not 100"):
        checks.require_near(89, 100, 0.1, "samples")
    with pytest.raises(checks.BadRun, match="exited with 3: why"):
        programs.run("sh", "-c", "echo why >&2; exit 3")


def test_a_programs_own_cpu_time_leaves_out_its_children():
    burn = "import time\nwhile time.process_time() < 0.2: pass"
    done = programs.run("sh", "-c", '"$@"; true', "sh", sys.executable, "-c", burn)
    assert 0 < done.own_cpu < 0.1 and done.cpu > 0.19
