"""Stale return addresses lie on the Erlang stack. No caller may come from one."""
import functools
from collections import defaultdict

from harness.beam import erlang_names


class CallGraph:
    """What can stand directly under a function: what it calls, and their tail calls."""

    def __init__(self, erlang, stacks):
        modules = {name.split(":")[0] for stack in stacks for name in erlang_names(stack)}
        # Most of the preloaded functions are BIFs, whose code says nothing of what they call.
        modules = {module for module in modules if not module.startswith(("erl_init", "erlang"))}
        listing = erlang.box.run(*erlang.command("compiling", *modules, function="calls")).stdout
        self.calls = defaultdict(lambda: defaultdict(set))
        for line in listing.splitlines():
            caller, kind, callee = line.split("\t")
            self.calls[kind][caller].add(callee)

    @functools.cache
    def reach(self, caller):
        found, waiting = set(), list(self.calls["body"][caller])
        while waiting:
            function = waiting.pop()
            if function not in found:
                found.add(function)
                waiting += self.calls["tail"][function]
        return found

    def judge(self, caller, callee):
        """True or False, or None where the code cannot tell."""
        reach = self.reach(caller)
        # The latter stands in for a function whose module has yet to be loaded.
        if callee in reach or callee == "error_handler:undefined_function/3":
            return True
        defined = self.calls["defined"]
        opaque = any(function == "any" or not (function in defined or function.startswith("erlang:"))
                     for function in reach)
        return None if opaque or caller not in defined or callee not in defined else False

    def verdicts(self, stack):
        names = erlang_names(stack)
        return [self.judge(*pair) for pair in zip(names, names[1:])]

    def require_possible(self, stacks, share, samples):
        for stack in stacks:
            names = erlang_names(stack)
            for pair in zip(names, names[1:]):
                if self.judge(*pair) is False:
                    print("impossible:", *pair, "in", *stack.frames[-3:])
        stacks.require(lambda stack: False not in self.verdicts(stack), share, samples)


def test_frames_allocated_over_old_ones(erlang, perf):
    stacks = erlang.record("stale", 1000, perf=perf).stacks.under("stale:loop/2")
    graph = CallGraph(erlang, stacks)
    graph.require_possible(stacks, 0.998, samples=600)
    # Nor is a caller lost.
    stacks.under("stale:leaf/1").require(lambda stack: stack.has("work:until/2"), 1, samples=10)


def test_the_compiler(erlang, perf):
    sources = [erlang.box.path / name for name in erlang.sources]
    stacks = erlang.record("compiling", 1500, *sources, perf=perf).stacks
    stacks.require(lambda stack: stack.verified, 0.8)
    stacks = stacks.where(lambda stack: len(erlang_names(stack)) > 1)
    graph = CallGraph(erlang, stacks)
    # Stale words lie only in the innermost frame, so that is the pair to be sure of.
    stacks.require(lambda stack: graph.verdicts(stack)[-1] is not None, 0.5)
    graph.require_possible(stacks, 0.995, samples=1000)
