"""Stale return addresses lie on the Erlang stack. No caller may come from one."""
from collections import defaultdict

import pytest

from harness.beam import erlang_names

# The emulator calls these in place of a function that is not loaded yet, and of demonitor/2.
STAND_INS = ("error_handler:undefined_function/3", "erts_internal:flush_monitor_messages/3")


class CallGraph:
    """What can stand directly under a function: what it calls, and their tail calls."""

    def __init__(self, erlang):
        self.erlang = erlang
        # Most functions of `erlang` are BIFs, whose code says nothing of what they call.
        self.modules = {"erlang", "erl_init"}
        self.calls = defaultdict(lambda: defaultdict(set))
        self.reaches = {}

    def learn(self, stacks):
        modules = {name.split(":")[0] for stack in stacks for name in erlang_names(stack)}
        if modules <= self.modules:
            return
        command = self.erlang.command("compiling", *modules - self.modules, function="calls")
        for line in self.erlang.box.run(*command).stdout.splitlines():
            caller, kind, callee = line.split("\t")
            self.calls[kind][caller].add(callee)
        self.modules |= modules
        self.reaches.clear()

    def reach(self, caller):
        if caller not in self.reaches:
            found, waiting = set(), list(self.calls["body"][caller])
            while waiting:
                function = waiting.pop()
                if function not in found:
                    found.add(function)
                    waiting += self.calls["tail"][function]
            self.reaches[caller] = found
        return self.reaches[caller]

    def judge(self, caller, callee):
        """True or False, or None where the code cannot tell."""
        reach = self.reach(caller)
        if callee in reach:
            return True
        if callee in STAND_INS:
            return None
        defined = self.calls["defined"]
        opaque = any(name not in defined and not name.startswith("erlang:") for name in reach)
        return None if opaque or caller not in defined or callee not in defined else False

    def verdicts(self, stack):
        names = erlang_names(stack)
        return [self.judge(*pair) for pair in zip(names, names[1:])]

    def require_possible(self, stacks, share, samples):
        self.learn(stacks)
        stacks.require(lambda stack: False not in self.verdicts(stack), share, samples)


@pytest.fixture(scope="module")
def graph(erlang):
    return CallGraph(erlang)


def test_frames_allocated_over_old_ones(erlang, perf, graph):
    stacks = erlang.record("stale", 700, perf=perf).stacks.under("stale:loop/2")
    graph.require_possible(stacks, 0.995, samples=400)


def test_the_compiler(erlang, perf, graph):
    stacks = erlang.record("compiling", 1000, *erlang.sources, perf=perf).stacks
    stacks.require(lambda stack: stack.verified, 0.8)
    stacks = stacks.where(lambda stack: len(erlang_names(stack)) > 1)
    graph.require_possible(stacks, 0.992, samples=700)
    # Stale words lie only in the innermost frame, so that is the pair that the code must decide.
    compiling = stacks.where(lambda stack: not stack.has("erts_internal:prepare_loading/2"))
    compiling.require(lambda stack: graph.verdicts(stack)[-1] is not None, 0.5)
