"""What needs a sysctl changed, which only a guest may have."""
import pytest

from harness import PYTHON, chains

pytestmark = pytest.mark.guest_only


@pytest.fixture
def sysctl(box):
    def change(*settings):
        box.run("sysctl", "-qw", *(f"kernel.{setting}" for setting in settings), privileged=True)

    yield change
    change("perf_event_paranoid=2", "yama.ptrace_scope=0")


def in_kernel(stack):
    return stack.frames[-1].endswith("_[k]")


def record_system_calls(box):
    return box.record(box.cc("record/workloads/busy.c"), "syscalls", 0.5)


def test_paranoid_1_gives_kernel_frames(box, sysctl):
    sysctl("perf_event_paranoid=1")
    stacks = record_system_calls(box).stacks.under("main", "make_system_calls")
    stacks.require(lambda stack: stack.whole and in_kernel(stack), 0.3)


def test_paranoid_2_gives_kernel_time_without_kernel_frames(box):
    recording = record_system_calls(box)
    recording.stacks.require(lambda stack: not in_kernel(stack), 1, samples=10)
    assert recording.seconds("in the kernel") > 0.1


def test_paranoid_3_falls_back_to_ptrace(box, sysctl):
    sysctl("perf_event_paranoid=3")
    # On arm64 the stack does not show whether a stop is safe, and the chains end in native code.
    recording = chains.record(box, seconds=2,
                              flags=["-F", 250, *["--hold=ptrace"] * (box.arch != "x86_64")])
    assert "kernel.perf_event_paranoid=2, not 3" in recording.stderr
    assert "sampling with ptrace" in recording.stderr
    chains.check(recording, verified=0.99, samples=300)
    advice = box.run(box.unspool, "doctor").stdout
    assert "sysctl kernel.perf_event_paranoid=2" in advice
    assert "--cap-add SYS_ADMIN" in advice and "PERFMON" not in advice


def test_paranoid_3_gives_interpreted_frames_without_any_stop(box, sysctl):
    sysctl("perf_event_paranoid=3")
    stacks = chains.record(box, seconds=1.5, flags=["-F", 250, "--hold=preempt"]).stacks
    stacks.under("main").require(chains.PYTHON_CHAINS.possible, 1, samples=200)
    assert stacks.under("a_inner") and stacks.under("b_inner") and not stacks.under("leaf_a")


def test_a_scheduler_that_lets_no_waking_thread_preempt(box):
    """RHEL 8's settings. Newer kernels have none such; there the readers are kept from the CPU."""
    names = ("wakeup_granularity", "min_granularity", "latency")
    script = f"""
        cd /proc/sys/kernel
        for name in {" ".join(names)}; do
            file=sched_${{name}}_ns
            if [ -e $file ]; then cat $file; echo $1 >$file; fi
            shift
        done
    """
    earlier = box.run("sh", "-c", script, "sh", 15_000_000, 10_000_000, 24_000_000,
                      privileged=True).stdout.split()
    via = () if earlier else (box.cc("record/workloads/deny.c"), "refuse", "sched_setaffinity")
    try:
        recording = chains.record(box, seconds=3, via=via)
    finally:
        box.run("sh", "-c", script, "sh", *earlier or [0] * 3, privileged=True)
    chains.check(recording, verified=0.95)
    assert "held by stops" in recording.stderr


def test_yama_allows_a_command(box, sysctl):
    sysctl("yama.ptrace_scope=1")
    chains.check(chains.record(box, seconds=1.5), box.verified_floor)


def test_yama_leaves_an_attach_with_native_stacks(box, sysctl):
    sysctl("yama.ptrace_scope=1")
    script = f"""
        mkfifo /tmp/ready$$
        {PYTHON} -c 'open("/tmp/ready'$$'", "w").close()\nwhile True: pass' &
        cat /tmp/ready$$
        "$@" -p $! -d 1 -F 250 && "$1" doctor -p $!
        kill $!; wait
    """
    recording = box.record(via=("sh", "-c", script, "sh"))
    assert "cannot read the memory of python3" in recording.stderr
    assert "ptrace_scope is 1" in recording.stdout
    recording.stacks.require(lambda stack: stack.whole and not stack.verified and stack.has(
        "Py_RunMain", "_PyEval_EvalFrameDefault"), 0.95)
