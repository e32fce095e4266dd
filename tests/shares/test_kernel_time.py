"""Time in the kernel is charged to the function that spent it, without privilege."""
import math

import pytest

from harness import shares
from harness.shares import Timed, in_kernel

MODES = ("phases", "server")
LEAST_IN_KERNEL = {"long_calls": 0.6, "short_calls": 0.2, "page_faults": 0.3,
                   "call_then_faults": 0.3, "big_frame": 0.6}


@pytest.fixture(scope="module", ids="-".join,
                params=[(language, mode) for language in shares.LANGUAGES for mode in MODES])
def workload(request):
    return request.param


@pytest.fixture(scope="module")
def timed(workload, module_box):
    return Timed.record(module_box, *shares.kernel_time(module_box, *workload))


def test_each_function_has_its_share(timed, workload):
    timed.require_shares(by_chance="server" in workload)


def test_the_functions_keep_all_their_time(timed):
    timed.require_all_time()


def test_kernel_samples_stand_on_the_function_that_entered_the_kernel(timed):
    assert not timed.recording.stacks.where(lambda stack: "[kernel]" in stack.frames[:-1])
    # Slow interrupts are time in the kernel too.
    least_outside = 0.95 if timed.was_steady else 0.6
    for function in timed.truth.functions:
        if function in LEAST_IN_KERNEL:
            timed.under(function).require(in_kernel, LEAST_IN_KERNEL[function])
        else:
            timed.under(function).require(lambda stack: not in_kernel(stack), least_outside)
    # Its one system call is over in a moment, whatever it leaves on the stack.
    for function in {"call_then_faults", "call_then_compute"} & set(timed.truth.functions):
        timed.under(function).require(lambda stack: "getppid" not in "".join(stack.names),
                                      least_outside)


def test_user_and_kernel_time_make_one_box_of_the_graph(timed):
    def callers(stack):
        return stack.process, stack.markers, stack.frames[:timed.truth.place(stack.frames)]

    # These two have enough samples of both kinds. A page fault may have few in user code, so its
    # callers are also taken from the pure computation, which has the same.
    for function in ("short_calls", "page_faults"):
        stacks = timed.under(function).where(lambda stack: stack.verified)
        user = stacks.where(lambda stack: not in_kernel(stack)) + timed.under("compute")
        boxes = {callers(stack) for stack in user if stack.whole and stack.verified}
        stacks.where(in_kernel).require(lambda stack: callers(stack) in boxes, 0.95)


@pytest.mark.parametrize("language", ["Python", "C"])
def test_wall_time_includes_the_kernel(box, language):
    timed = Timed.record(box, *shares.kernel_time(box, language, "phases"), flags=["--wall"])
    timed.require_shares()
    timed.under("long_calls").require(in_kernel, 0.6, samples=400)


@pytest.mark.parametrize("mode", MODES)
def test_a_stop_gives_native_kernel_time_whole_stacks(box, mode):
    timed = Timed.record(box, *shares.kernel_time(box, "C", mode), flags=["--hold=ptrace"])
    timed.recording.stacks.where(in_kernel).require(
        lambda stack: stack.whole and stack.verified, 0.99, samples=800)
    timed.require_shares(by_chance=mode == "server")


@pytest.mark.guest
@pytest.mark.parametrize("language", [
    pytest.param("C", marks=pytest.mark.sanitize),
    pytest.param("Python", marks=pytest.mark.sanitize), "Ruby", "LuaJIT", "Erlang"])
def test_on_any_machine_no_function_gets_the_time_of_another(box, language):
    # An emulator is too slow for a higher rate.
    hz = 99
    timed = Timed.record(box, *shares.kernel_time(box, language, "phases", 2), flags=["-F", hz])
    found = timed.truth.found(timed.nanoseconds)
    for function, seconds in timed.truth.functions.items():
        assert found[function] / 1e9 < seconds + 3.5 * math.sqrt(seconds / hz), function
    # On arm64 only a runtime proves the frames of a system call.
    function = "page_faults" if (box.arch, language) == ("arm64", "C") else "long_calls"
    timed.under(function).require(
        in_kernel, 0.6, samples=int(0.6 * hz * timed.truth.functions[function]))
    timed.under("compute").require(lambda stack: not in_kernel(stack), 0.7, samples=4)


def test_calls_that_memory_cannot_tell_apart_go_to_none_of_them(box):
    timed = Timed.record(box, *shares.kernel_time(box, "C", "pointer", 2))
    found = timed.truth.found(timed.nanoseconds)
    for function, seconds in timed.truth.functions.items():
        assert found[function] / 1e9 < seconds + 0.03 * timed.truth.total, function
    stacks = timed.recording.stacks.under("run_for").where(in_kernel)
    stacks.require(lambda stack: stack.frames[-2] != "run_for", 0.99, samples=800)


@pytest.mark.parametrize("disabled", ["", "process_vm_readv"])
def test_the_search_does_not_grow_the_stack(box, disabled):
    recording = box.record(box.cc("shares/workloads/system_calls.c"), 0.5,
                           env={"UNSPOOL_DISABLE": disabled})
    recording.stacks.require(lambda stack: stack.has("main", "read_random", "[kernel]"), 0.8)
    before, after = recording.stdout.splitlines()
    assert before == after


def test_a_server_that_is_awake_for_microseconds_keeps_its_time(box):
    timed = Timed.record(box, box.cc("shares/workloads/ping_pong.c"), 1)
    assert timed.nanoseconds.total() / 1e9 == pytest.approx(timed.truth.total, rel=0.02, abs=0.01)
    timed.recording.stacks.require(lambda stack: not stack.has("[unsampled]"), 0.5)


def test_the_ptrace_sampler_marks_system_calls(box):
    timed = Timed.record(box, *shares.kernel_time(box, "Python", "phases"),
                         env={"UNSPOOL_DISABLE": "perf_event_open"})
    timed.require_shares()
    timed.under("long_calls").require(in_kernel, 0.9, samples=400)
    timed.under("compute").require(lambda stack: not in_kernel(stack), 0.95)


def test_an_erlang_stack_without_its_process_is_not_whole(box):
    timed = Timed.record(box, *shares.kernel_time(box, "Erlang", "phases", 1.5),
                         flags=["--hold=none"])
    rootless = timed.recording.stacks.where(lambda stack: stack.frames[:1] == ("[jit]",))
    rootless.require(lambda stack: not stack.whole, 1)
