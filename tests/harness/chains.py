"""The test of the hold: a program that switches between two call chains every few microseconds.

A profiler that reads the interpreter's frames late joins one chain's C leaf to the other's callers.
`Chains` judges the stacks of any language; `record` runs the Python workload.
"""
from harness import PYTHON, cpython

IMPOSSIBLE_AT_MOST = 0.002


class Chains:
    """Each chain is a list of names, from its outermost function to its C leaf."""

    def __init__(self, *chains):
        self.chains = [tuple(chain) for chain in chains]
        self.names = {name for chain in self.chains for name in chain}

    def possible(self, stack):
        """Whether the chains' names in this stack are the start of one chain, with no gap."""
        seen = tuple(name for name in stack.names if name in self.names)
        return any(chain[:len(seen)] == seen for chain in self.chains)

    def check(self, stacks, verified=0.95, samples=1000):
        """Asserts the verified share, that few of those are impossible, and that both chains show.

        With fewer than 1000 samples, 0.2% is one sample or none.
        """
        stacks.require(lambda stack: stack.verified, verified, samples)
        exact = stacks.where(lambda stack: stack.verified)
        exact.require(self.possible, 1 - IMPOSSIBLE_AT_MOST, samples=1)
        in_user_code = exact.where(lambda stack: stack.frames[-1:] != ("[kernel]",))
        for chain in self.chains:
            in_user_code.require(lambda stack: stack.has(*chain), 0.1, samples=1)


PYTHON_CHAINS = Chains(("a_outer", "a_middle", "a_inner", "leaf_a"),
                       ("b_outer", "b_middle", "b_inner", "leaf_b"))


def command(box, seconds=3, nap=False, python=(PYTHON,)):
    """The Python workload, for `seconds` of CPU time. With `nap`, it sleeps 20 µs every 100 µs."""
    return [*python, cpython.workload(box, "chains.py"), cpython.leaves(box), seconds,
            "nap" if nap else "busy"]


def record(box, seconds=3, nap=False, python=(PYTHON,), **options):
    """Records the Python workload. The options are those of Box.record: flags, via, env."""
    return box.record(*command(box, seconds, nap, python), **options)


def check(recording, verified=0.95, samples=1000):
    PYTHON_CHAINS.check(recording.stacks, verified, samples)
