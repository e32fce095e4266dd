"""Folded stacks, read without any of unspool's own code."""
import re
from collections import Counter
from typing import NamedTuple

MARKERS = ("[truncated]", "[unverified]")
PLACE = re.compile(r" \([^()]*\)$")


class Stack(NamedTuple):
    process: str
    markers: tuple
    frames: tuple  # From root to leaf, as written: "Cart.total (shop.py:12)".

    @property
    def names(self):
        """The frames without their file and line."""
        return tuple(PLACE.sub("", frame) for frame in self.frames)

    @property
    def whole(self):
        return "[truncated]" not in self.markers

    @property
    def verified(self):
        return "[unverified]" not in self.markers

    def has(self, *names):
        """Whether these names occur in this order, with any others between."""
        rest = iter(self.names)
        return all(name in rest for name in names)


class Stacks(Counter):
    """Maps each Stack to its count of samples."""

    @classmethod
    def parse(cls, text):
        stacks = cls()
        for line in filter(None, text.split("\n")):
            path, count = line.rsplit(" ", 1)
            process, *frames = path.split(";")
            markers = []
            while frames and frames[0] in MARKERS:
                markers.append(frames.pop(0))
            stacks[Stack(process, tuple(markers), tuple(frames))] += int(count)
        return stacks

    @property
    def samples(self):
        return sum(self.values())

    def where(self, test):
        return Stacks({stack: count for stack, count in self.items() if test(stack)})

    def without_bare_ticks(self):
        """Leaves out the time for which no frame is claimed. tests/shares bounds that time."""
        return self.where(lambda stack: stack.frames not in (("[kernel]",), ("[unsampled]",)))

    def under(self, *names):
        return self.where(lambda stack: stack.has(*names))

    def share(self, test):
        assert self.samples, "no samples"
        return self.where(test).samples / self.samples

    def require(self, test, at_least, samples=50):
        """Asserts that a share of the samples passes the test, and shows the others if not.

        A share of 1 says that no stack is wrong, and time that claims no frame has no stack. Any
        recording may have 2% or three periods of bare ticks. Its unsampled time grows with the
        rate, since each hold takes two context switches.
        """
        assert self.samples >= samples, f"only {self.samples} samples:\n{self.show()}"
        claimed = self.without_bare_ticks()
        bare = self.where(lambda stack: stack.frames == ("[kernel]",))
        is_stray = bare.samples <= max(3, 0.02 * self.samples) and 2 * claimed.samples > samples
        share = (claimed if at_least == 1 and is_stray else self).share(test)
        print(f"{share:.2%} of {self.samples} samples; {at_least:.2%} of {samples}+ required")
        others = self.where(lambda stack: not test(stack))
        assert share >= at_least, f"{share:.2%} of {self.samples}; the others:\n{others.show()}"

    def show(self, most=12):
        return "\n".join(
            f"{count} " + ";".join((stack.process, *stack.markers, ";".join(stack.frames)[-1500:]))
            for stack, count in self.most_common(most))
