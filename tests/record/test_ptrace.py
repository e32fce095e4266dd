"""Sampling that stops threads must be exact, and must change nothing for the target."""
import os
import signal

import pytest

from harness import PYTHON, chains, live

BLOCK_SIGNALS = ("env", "--block-signal", PYTHON)
STOPPERS = pytest.mark.parametrize("flags, env", [
    # Without the slice hint many holds fail, so there are many stops.
    (["--hold=ptrace"], {"UNSPOOL_DISABLE": "slice_hint"}),
    live.SAMPLERS["ptrace"],
], ids=["strict", "ptrace"])


# Without the slice hint most holds fail, and those of the last milliseconds cannot be made good.
@pytest.mark.parametrize("disabled, verified", [("", 0.999), ("slice_hint", 0.995)])
def test_strict_hold_of_a_napping_thread_that_blocks_every_signal(box, disabled, verified):
    recording = chains.record(box, seconds=5, nap=True, python=BLOCK_SIGNALS,
                              flags=["--hold=ptrace"], env={"UNSPOOL_DISABLE": disabled})
    chains.check(recording, verified)


@pytest.mark.sanitize
def test_samples_are_weighted_by_cpu_time(box, busy):
    script = f"cp {busy} light; ./light burn 0.25 & {busy} burn 0.75; wait"
    stacks = box.record("sh", "-c", script, env=live.SAMPLERS["ptrace"][1]).stacks
    assert stacks.samples == pytest.approx(1000, rel=0.1)
    assert stacks.share(lambda stack: stack.process == "light") == pytest.approx(0.25, abs=0.05)
    # A thread that may be in a read or write, as at its start, is not stopped and gets no frames.
    stacks.where(lambda stack: stack.frames).require(lambda stack: stack.whole, 0.99)
    stacks.require(lambda stack: stack.frames, 0.95)


def test_a_sleeper_is_charged_where_it_works(box, busy):
    stacks = box.record(busy, "doze", 1.5, 0.001, env=live.SAMPLERS["ptrace"][1]).stacks
    stacks.require(lambda stack: stack.has("work"), 0.9)


@STOPPERS
def test_signals_job_control_and_status_are_unchanged(box, busy, flags, env):
    unspool = box.start(box.unspool, "record", "-F", 4999, "-o", "x.folded", *flags, "--",
                        "sh", "-c", f"echo $$; exec {busy} serve 60", env=env)
    pid = int(unspool.stdout.readline())

    def signals_seen():
        print(file=unspool.stdin, flush=True)
        return int(unspool.stdout.readline())

    assert signals_seen() == 0
    for _ in range(20):
        for _ in range(100):
            os.kill(pid, signal.SIGRTMIN)
        os.kill(pid, signal.SIGSTOP)
        live.wait_until(lambda: live.status(pid, "State") == "T")
        os.kill(pid, signal.SIGCONT)
        live.wait_for_cpu(pid, 0.01)
    live.wait_until(lambda: signals_seen() == 2000)
    unspool.communicate()
    assert unspool.returncode == 7


@STOPPERS
def test_go_still_preempts_by_sigurg(box, go_program, flags, env):
    recording = box.record(go_program, flags=[*flags, "--hold=ptrace"], env=env)
    assert recording.stdout == "collected\n"
    assert recording.stacks.under("main.spin")


def test_go_is_not_stopped_by_default(box, go_program):
    recording = box.record(go_program, env=live.SAMPLERS["ptrace"][1])
    assert recording.stacks.samples and " stops of " not in recording.stderr


@pytest.fixture(scope="module")
def go_program(module_box):
    module_box.need("go")
    source = module_box.copy("record/workloads/preempt.go")
    module_box.run("go", "build", source.name)
    return source.with_suffix("")


def test_libunwind_goes_on_where_our_unwinder_stops(box):
    program = box.cc("record/workloads/mended.c")
    box.record(program).stacks.under("mended").require(lambda stack: not stack.whole, 1)
    stacks = box.record(program, env=live.SAMPLERS["ptrace"][1]).stacks.under("mended")
    stacks.require(lambda stack: stack.whole and stack.names[-2:] == ("main", "mended"), 1)


EXECS = """
import os, sys, threading, zlib
def churn():
    while True:
        zlib.compress(bytes(1_000_000))
for _ in range(6):
    threading.Thread(target=churn, daemon=True).start()
zlib.compress(bytes(3_000_000))
if int(sys.argv[1]):
    os.execv(sys.executable, [*sys.orig_argv[:-1], str(int(sys.argv[1]) - 1)])
os._exit(7)
"""


def test_an_exec_among_threads_that_are_being_stopped(box):
    stacks = box.record(PYTHON, "-Sc", EXECS, 15, flags=["-F", 4999, "--hold=ptrace"], status=7,
                        env=live.SAMPLERS["ptrace"][1]).stacks
    assert stacks.under("churn", "deflate")


@pytest.mark.parametrize("forks", [1, 4])
def test_a_daemon_born_between_two_looks_is_followed(box, busy, forks):
    recording = box.record(*["setsid", "--fork"] * forks, busy, "burn", 2.5,
                           flags=["-d", 60, "-F", 10], env=live.SAMPLERS["ptrace"][1])
    assert recording.stacks.under("main", "work")


def test_an_exec_and_a_daemon_are_followed(box, busy):
    script = f"i=0; while [ $i -lt 30000 ]; do i=$((i + 1)); done; exec {busy} burn 0.3"
    recording = box.record("setsid", "--fork", "sh", "-c", script, flags=["-d", 60],
                           env={"UNSPOOL_DISABLE": "perf_event_open,process_vm_readv"})
    recording.stacks.where(lambda stack: stack.process == "busy").require(
        lambda stack: stack.whole and stack.has("main", "work"), 0.9)
