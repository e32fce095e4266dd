"""Workloads that time themselves, and how far a profile is from what they print.

Each prints lines of `truth NAME SECONDS`. A name is a function's, and its lines add up. The name
`total` is for the whole program, with its start and its children.
"""
import re
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple, Optional

from suite.checks import Stack, require

# No scheduler spins, and freed memory goes back to the kernel, to be faulted in again.
ERLANG_FLAGS = "+S 1 +SDcpu 1 +SDio 1 +sbwt none +sbwtdcpu none +sbwtdio none +MMmcs 0"
KERNEL_TIME = {
    "C": "./kernel_time",
    "C with frame pointers": "./kernel_time_fp",
    "Python": "python3 kernel_time.py",
    "Ruby": "ruby --disable-gems kernel_time.rb",
    "LuaJIT": "luajit kernel_time.lua",
    "Erlang": f"erl {ERLANG_FLAGS} -noshell -run kernel_time main",
}


def seconds_for(language: str, mode: str) -> int:
    """How long kernel_time must run at 999 Hz for 3 points to be 3.5 standard deviations.

    Long phases have next to no noise, but a napping thread's samples fall as if at random. An
    Erlang server's truth is itself nearly a point off, for its moves between schedulers.
    """
    return 2 if mode == "phases" else 6 if language == "Erlang" else 4


class Truth(NamedTuple):
    functions: dict[str, float]
    total: float

    @classmethod
    def parse(cls, output: str) -> "Truth":
        seconds: dict[str, float] = {}
        for name, value in re.findall(r"^truth (\S+) ([\d.]+)$", output, re.M):
            seconds[name] = seconds.get(name, 0) + float(value)
        require("total" in seconds, f"the workload did not finish: {output}")
        total = seconds.pop("total")
        return cls(seconds, total)

    def place(self, stack: Stack) -> Optional[int]:
        """The index of the first frame that is one of the functions."""
        return next((i for i, frame in enumerate(stack) if bare(frame) in self.functions), None)

    def found(self, stacks: Mapping[Stack, int]) -> Counter[str]:
        """What the profile gives each function, with all that it calls."""
        found: Counter[str] = Counter()
        for stack, weight in stacks.items():
            if (place := self.place(stack)) is not None:
                found[bare(stack[place])] += weight
        return found

    def errors(self, stacks: Mapping[Stack, int]) -> dict[str, float]:
        """In points. Both shares are of the time in the functions, not of the total."""
        found, seconds = self.found(stacks), sum(self.functions.values())
        require(found.total() > 0, "no sample is in the workload's functions")
        return {name: 100 * (found[name] / found.total() - spent / seconds)
                for name, spent in self.functions.items()}


def bare(frame: str) -> str:
    """A function's name without its module, class, arity, file or line."""
    return re.split("[:#.]", frame.split(" ")[0])[-1].split("/")[0]
