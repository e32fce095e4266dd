"""The judge of shares can fail a profile, and reads the same times as were written."""
from collections import Counter

import pytest

from harness import formats, pprof
from harness.box import Recording
from harness.shares import Timed, Truth
from harness.stacks import Stacks

TRUTH = Truth.parse("truth a 1.0\nnoise\ntruth b 1.5\ntruth b 1.5\ntruth total 4.0\n")


def timed(a, b, unsampled):
    stacks = {("main", "shop:a/1", "[kernel]"): a, ("Object#b", "a_helper"): b,
              ("[unsampled]",): unsampled}
    return Timed(Recording(Stacks(), "", "", 0), TRUTH,
                 Counter({stack: int(seconds * 1e9) for stack, seconds in stacks.items()}))


def test_errors_are_points_of_the_time_in_the_functions():
    assert TRUTH.errors(timed(1, 1, 2).nanoseconds) == {"a": 25, "b": -25}
    with pytest.raises(AssertionError, match=r"a \+3.5"):
        timed(1.14, 2.86, 0).require_shares()


@pytest.mark.parametrize("unsampled", [0, 0.8])
def test_an_even_loss_has_right_shares_and_still_fails(unsampled):
    timed(0.8, 2.4, unsampled).require_shares()
    with pytest.raises(AssertionError):
        timed(0.8, 2.4, unsampled).require_all_time()


@pytest.mark.parametrize("packed", [True, False])
def test_the_reader_of_pprof(tmp_path, packed):
    path = formats.Pprof(packed=packed).add("main;work", 300, tid=7).save(tmp_path / "a.pb.gz")
    assert pprof.read_samples(path) == [
        (("main", "work"), 7, 300 * formats.MILLISECOND, {"tid": 7})]
