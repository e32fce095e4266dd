"""What every run's output must show before its figures count."""
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path

Stack = tuple[str, ...]
Stacks = Counter[Stack]


class BadRun(Exception):
    """A program failed, or its output is wrong."""


def require(condition: bool, problem: str) -> None:
    if not condition:
        raise BadRun(problem)


def read_folded(path: Path, one_each: bool = False) -> Stacks:
    """With `one_each`, a line is one sample whatever its number."""
    stacks: Stacks = Counter()
    for line in path.read_text(errors="replace").splitlines():
        if line and not line.startswith("#"):
            frames, count = line.rsplit(" ", 1)
            stacks[tuple(frames.split(";"))] += 1 if one_each else int(count)
    return stacks


def summary_count(messages: str, name: str) -> int:
    """A count from unspool's closing summary."""
    found = re.search(rf"\b{name} (\d+)", messages)
    if not found:
        raise BadRun(f"no count of {name} in: {messages}")
    return int(found.group(1))


def summary_seconds(messages: str, name: str) -> float:
    found = re.search(rf"\b{name} ([\d.]+) s", messages)
    if not found:
        raise BadRun(f"no {name} in: {messages}")
    return float(found.group(1))


def share(stacks: Stacks, test: Callable[[Stack], bool]) -> float:
    require(stacks.total() > 0, "no samples")
    return sum(count for stack, count in stacks.items() if test(stack)) / stacks.total()


def require_share(stacks: Stacks, test: Callable[[Stack], bool], least: float, what: str) -> None:
    found = share(stacks, test)
    require(found >= least, f"only {found:.1%} of {stacks.total()} samples {what}")


def require_near(found: float, expected: float, tolerance: float, what: str) -> None:
    require(abs(found - expected) <= tolerance * expected, f"{found} {what}, not {expected:.0f}")


def is_whole(stack: Stack) -> bool:
    return "[truncated]" not in stack


def is_verified(stack: Stack) -> bool:
    return "[unverified]" not in stack


def in_user_code(stacks: Stacks) -> Stacks:
    return Counter({stack: count for stack, count in stacks.items()
                    if stack[-1] not in ("[kernel]", "[unsampled]")})


def calls(stack: Stack, function: str) -> int:
    pattern = re.compile(rf"\b{function}\b")
    return sum(bool(pattern.search(frame)) for frame in stack)


def require_depth(stacks: Stacks, depth: int, least: float) -> None:
    """Most stacks of a `deep` workload are in `leaf`, under `depth` calls of `descend`."""
    require_share(stacks, lambda stack: calls(stack, "leaf") == 1
                  and calls(stack, "descend") == depth, least, f"are {depth} calls deep")


def require_exact(stacks: Stacks, depth: int, least: float) -> None:
    """As `require_depth` for the samples in user code. No stack that is unmarked is wrong."""
    require_depth(in_user_code(stacks), depth, least)
    require_share(in_user_code(stacks), is_whole, least, "are whole")
    for stack in stacks:
        if is_whole(stack) and is_verified(stack) and calls(stack, "leaf"):
            require(calls(stack, "descend") == depth, f"a wrong stack: {';'.join(stack)}")
