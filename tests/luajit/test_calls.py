"""Every way to call a function, against the program's own debug.traceback."""
import re

import pytest

from harness import luajit

CASES = ("names", "protected_calls", "error_handler", "metamethods", "varargs", "tail_calls",
         "iterator", "lua_c_lua", "ffi_callback", "builtins", "finalizer", "hook", "chunks",
         "coroutines", "resumed_by_c", "other_state")
# What a traceback leaves out or names otherwise: built-in functions and C frames, in their places.
MIXED = {
    "protected_calls": ("pcall", "?", "xpcall", "?", "hot"),
    "error_handler": ("xpcall", "?", "error", "?", "hot"),
    "lua_c_lua": ("call", "c_call", "?", "call", "c_call", "?", "hot"),
    "ffi_callback": ("ffi.__call", "call_back", "?", "hot"),
    "builtins": ("table.foreach", "?", "string.gsub", "?", "table.sort", "?", "hot"),
    "finalizer": ("collectgarbage", "lua_gc", "?", "hot"),
    "coroutines": ("coroutine.resume", "?", "wrapped", "?", "hot"),
    "resumed_by_c": ("resume", "c_resume", "?", "hot"),
    "other_state": ("c_other_state", "lua_pcall", "?", "hot"),
}
TRACEBACK_LINE = re.compile(r"\t(.*?)(:[1-9]\d*)?(?::0)?: (?:in function '(.*)'|in .*|at 0x\w+)")


@pytest.fixture(scope="module", params=luajit.BUILDS)
def build(request):
    return request.param


@pytest.fixture(scope="module", params=luajit.MODES)
def recording(request, module_box, build):
    return luajit.record(module_box, build, request.param, "calls.lua", 0.04)


def traceback_frames(output, case):
    """The case's Lua frames from the root, as unspool would write them."""
    frames = []
    for traceback in output.split("\n\n"):
        title, _, *lines = traceback.split("\n") + [""]
        for line in filter(None, reversed(lines)) if title == case else ():
            file, number, name = TRACEBACK_LINE.fullmatch(line).groups()
            if not file.startswith(("[C]", "[builtin")):
                frames.append(f"{name or '?'} ({file}{number or ''})")
    return tuple(frames)


@pytest.mark.parametrize("case", CASES)
def test_stack_equals_traceback(recording, case):
    expected = traceback_frames(recording.stdout, case)
    assert expected[-1].startswith("hot (")

    def agrees(stack):
        frames = luajit.lua_frames(stack)
        return (stack.whole and stack.has("main", case, *MIXED.get(case, ()))
                and frames[-3 - len(expected):-3] == expected
                and luajit.lua_names(stack)[-3:] == ("for_seconds", "work", "spin"))

    print(expected)
    recording.stacks.under(case, "spin").require(agrees, 1, samples=10)


def test_nearly_all_samples_are_whole_and_verified(recording, module_box):
    recording.stacks.require(lambda stack: stack.whole and stack.verified,
                             luajit.most(module_box))
