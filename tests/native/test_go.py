"""Go: from its own table of functions, across its changes of stack, and through C."""
import os
import subprocess

import pytest

from harness import ROOT, conda

# From root to leaf, with any frames between. Most samples of the case must have them.
GO_CASES = {
    "chain": "runtime.goexit runtime.main main.main main.chain main.inlined main.leaf",
    "growth": "runtime.goexit main.grow main.recurse runtime.morestack runtime.newstack",
    "collector": "runtime.goexit runtime.systemstack",
    "clock": "runtime.goexit main.main main.clock time.Now __vdso_clock_gettime",
    "panics": "runtime.goexit main.panics main.faults runtime.sigpanic main.rescue main.leaf",
    "cgo": "runtime.goexit main.main main.cgo runtime.cgocall runtime.asmcgocall c_work",
    "callback": "runtime.goexit main.callback runtime.asmcgocall c_calls_back crosscall2 "
                "main.calledBack runtime.asmcgocall c_calls_back main.calledBack main.leaf",
}
GO_ROOTS = ("runtime.goexit", "runtime.mstart", "runtime.mcall", "runtime.morestack",
            "runtime.rt0_go", "runtime.clone", "_start")


def build(box, *flags, go="go", cgo=True):
    box.need(go)
    environment = {**os.environ, "CGO_ENABLED": str(int(cgo)), "CC": "gcc", "GOFLAGS": "",
                   "GOCACHE": str(box.path.parent / "go-cache"), "GOTOOLCHAIN": "local"}
    subprocess.run([go, "build", "-buildvcs=false", "-o", box.path / "gopher", *flags],
                   cwd=ROOT / "tests/native/workloads/gopher", env=environment, check=True)
    return box.path / "gopher"


def check(box, program, case):
    # Its first samples wait for the rules of crosscall2, on a busy machine for some milliseconds.
    milliseconds = 1200 if case == "callback" else 300
    stacks = box.record(program, milliseconds, case, flags=("-F", 2999)).stacks.without_bare_ticks()
    print(f"{stacks.share(lambda stack: stack.whole):.2%} whole")
    # The other stack, and the goroutine that leads to it, can be read only during a hold.
    stacks = stacks.where(lambda stack: stack.verified)
    stacks.require(lambda stack: stack.whole, 0.97, 200)
    stacks = stacks.where(lambda stack: stack.whole)
    stacks.require(lambda stack: stack.names[0] in GO_ROOTS or not stack.has("runtime.main"), 1)
    stacks.require(lambda stack: stack.has(*GO_CASES[case].split()), 0.1)
    leaves = stacks.under("main.leaf")
    if leaves:
        leaves.require(lambda stack: stack.has(*GO_CASES[case].split()), 1)


@pytest.fixture(scope="module")
def gopher(module_box):
    return build(module_box)


@pytest.mark.parametrize("case", GO_CASES)
def test_case(module_box, gopher, case):
    check(module_box, gopher, case)


def test_stripped(box):
    program = build(box, "-ldflags=-s -w", cgo=False)
    check(box, program, "chain")
    check(box, program, "panics")


@pytest.mark.runtimes  # It compiles the standard library again.
def test_position_independent_and_linked_by_lld(box):
    flags = "-buildmode=pie", "-ldflags=-linkmode=external -extldflags=-fuse-ld=lld"
    check(box, build(box, *flags), "chain")


@pytest.mark.parametrize("version", conda.versions("1.18", "1.21", "1.22", "1.24", "1.26",
                                                   ci=["1.26"]))
def test_release(box, version):
    program = build(box, go=conda.install(f"go-nocgo={version}") / "bin/go")
    for case in GO_CASES:
        check(box, program, case)
