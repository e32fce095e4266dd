"""The native corpus: how its programs are built, and the right stack for each of their cases."""
import re

SHAPES = "native/workloads/shapes.c"
JIT = "native/workloads/jit.c"
# Frames of the C library, the vDSO and PLT stubs, whose names depend on the build.
LIBRARY = "~"
OURS = set("""main leaf inner chain recurse deep huge on_signal raise_with handler altstack
    never_returns ends_in_call noreturn on_fault faults fault plt vdso tiny_leaf tiny prologues
    realigned realign compare sorting printing allocating thread_main thread fiber_main fiber
    jit frameless stale opaque called_back [jit]""".split())

# From root to leaf. A sample may end at any of these frames.
RIGHT = {
    "chain": ["~ main chain inner leaf"],
    "deep": ["~ main deep" + " recurse" * 1000 + " leaf"],
    "huge": ["~ main huge leaf"],
    "handler": ["~ main handler raise_with ~ on_signal leaf"],
    "altstack": ["~ main altstack raise_with ~ on_signal leaf", "~ main altstack ~"],
    "noreturn": ["~ main noreturn ends_in_call never_returns leaf", "~ main noreturn ~",
                 "~ main noreturn ends_in_call never_returns ~"],
    "fault": ["~ main fault faults ~ on_fault ends_in_call never_returns leaf", "~ main fault ~",
              "~ main fault faults ~ on_fault ends_in_call never_returns ~"],
    "plt": ["~ main plt ~"],
    "vdso": ["~ main vdso ~"],
    "prologues": ["~ main prologues tiny tiny_leaf"],
    "realign": ["~ main realign realigned tiny tiny_leaf"],
    "sorting": ["~ main sorting ~ compare"],
    "printing": ["~ main printing ~"],
    "allocating": ["~ main allocating ~"],
    "thread": ["~ thread_main inner leaf", "~ main thread ~"],
    "fiber": ["~ fiber_main inner leaf", "~ main fiber ~"],
    "jit": ["~ main jit [jit] [jit]", "~ main jit [jit] called_back"],
    "frameless": ["~ main frameless" + " [jit]" * 4,
                  "~ main frameless" + " [jit]" * 3 + " called_back"],
    "stale": ["~ main stale [jit] [jit] [jit]", "~ main stale [jit] [jit] called_back"],
    "opaque": ["~ main opaque [jit] [jit] called_back"],
}
JIT_CASES = ["jit", "frameless", "stale", "opaque"]
SHAPES_CASES = [case for case in RIGHT if case not in JIT_CASES]
# Their callers lie outside the kernel's copy of the stack, so they are whole only if held.
NEED_HOLD = ("deep", "huge", "altstack")


def user_names(stack):
    # run_cases is inlined into main, and so is seen only with DWARF.
    return [name for name in stack.names
            if name not in ("run_cases", "[kernel]") and not name.endswith("_[k]")]


def outline(stack):
    """The stack's names, with each run of the library's as one."""
    names = " ".join(name if name in OURS else LIBRARY for name in user_names(stack))
    return re.sub(r"~( ~)+", LIBRARY, names)


def is_right(stack):
    # Each case starts in main and is ended by a signal, whose handler may interrupt anything.
    paths = [*RIGHT[stack.process], "~ main ~"]
    text = outline(stack) + " "
    return stack.whole and (stack.has("end_case") or any(
        (path + " ").startswith(text) for path in paths))


def check(stacks, case, at_least=0.995, samples=400):
    """Requires whole and right stacks of a case."""
    stacks = stacks.where(lambda stack: stack.process == case)
    # A tick in the kernel has no registers, so it may have no frames. Those that it has are right.
    stacks = stacks.without_bare_ticks()
    if case in NEED_HOLD:
        print(f"{stacks.share(lambda stack: stack.verified):.2%} verified")
        stacks, samples = stacks.where(lambda stack: stack.verified), samples // 8
    stacks.require(is_right, at_least, samples)
    # A walk that took its first frame for the root would pass the test above.
    assert stacks.share(lambda stack: outline(stack) != LIBRARY) > 0.9


def check_jit(stacks, samples):
    """Requires that generated code loses no caller unmarked, and is mostly whole where it can."""
    stacks = stacks.where(lambda stack: stack.process in JIT_CASES).without_bare_ticks()
    stacks.where(lambda stack: stack.whole).require(is_right, 0.998, samples)
    for case in ("jit", "frameless"):
        stacks.under(case, "[jit]", "[jit]").require(is_right, 0.99, samples // 20)
        stacks.where(lambda stack: stack.process == case).require(is_right, 0.5)


def counts(output):
    """The figures on the last line of one of the test programs."""
    print(output)
    words = output.splitlines()[-1].split()
    return dict(zip(words[::2], map(int, words[1::2])))
