"""Repeated measurements, and the table that compares them."""
import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Optional, TypeVar

Key = TypeVar("Key")
Result = TypeVar("Result")
NEIGHBOURS = 15
HEADER = "| measure | unspool | beside | ratio | target |\n|---|---|---|---|---|"


def interleave(rounds: int, runs: Mapping[Key, Callable[[], Result]]) -> dict[Key, list[Result]]:
    """Each round starts one run later, so that a drift of the machine favours none."""
    keys = list(runs)
    results: dict[Key, list[Result]] = {key: [] for key in keys}
    for turn in range(rounds):
        first = turn % len(keys)
        for key in keys[first:] + keys[:first]:
            results[key].append(runs[key]())
    return results


def quantile(values: Sequence[float], share: float) -> float:
    """The least value that `share` of them do not exceed."""
    return sorted(values)[max(math.ceil(share * len(values)) - 1, 0)]


def stretch(times: Sequence[int]) -> float:
    """How much longer equal steps took than if each had taken the median of its neighbours.

    A change in the machine's speed moves that median too. An interruption does not.
    """
    groups = (times[start:start + NEIGHBOURS] for start in range(0, len(times), NEIGHBOURS))
    return sum(times) / sum(statistics.median(group) * len(group) for group in groups)


def number(value: float) -> str:
    """Three significant digits, at most two decimals, and no exponent."""
    decimals = 0 if abs(value) >= 100 or value == round(value) else 1 if abs(value) >= 10 else 2
    return f"{value:,.{decimals}f}"


def spread(values: Sequence[float], unit: str = "") -> str:
    """The median, and in brackets the quartiles."""
    low, high = number(quantile(values, 0.25)), number(quantile(values, 0.75))
    middle = number(statistics.median(values)) + unit
    return middle if low == high else f"{middle} ({low} to {high})"


class Line(NamedTuple):
    """`limit` bounds the ratio to `other` if there is one, or else our own median."""
    measure: str
    unit: str
    ours: Sequence[float]
    other: str = ""
    theirs: Sequence[float] = ()
    limit: Optional[float] = None

    @property
    def ratio(self) -> float:
        theirs = statistics.median(self.theirs)
        return statistics.median(self.ours) / theirs if theirs > 0 else math.inf

    def verdict(self) -> str:
        if self.limit is None:
            return ""
        if self.other and not self.theirs:
            return "not run"
        value = self.ratio if self.other else statistics.median(self.ours)
        outcome = "met" if value <= self.limit else "**missed**"
        return f"≤ {self.limit:g}{'' if self.other else self.unit}: {outcome}"

    def __str__(self) -> str:
        beside = f"{self.other}: {spread(self.theirs, self.unit)}" if self.theirs else self.other
        ratio = f"{self.ratio:.3f}" if self.theirs and self.ratio < math.inf else ""
        cells = (self.measure, spread(self.ours, self.unit), beside, ratio, self.verdict())
        return f"| {' | '.join(cells)} |"
