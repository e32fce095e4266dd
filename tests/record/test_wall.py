"""--wall: time asleep has its stack and its true share."""
import pytest

from harness import live

SAMPLERS = pytest.mark.parametrize("env", [{}, live.SAMPLERS["ptrace"][1]], ids=["perf", "ptrace"])


@SAMPLERS
@pytest.mark.parametrize("burst", [0.05, 0.0005])
def test_a_program_that_sleeps_three_quarters(box, busy, env, burst):
    recording = box.record(busy, "doze", 1.6, burst, flags=["--wall", "-o", "x.pb.gz"], env=env)
    stacks = recording.stacks
    assert stacks.samples == pytest.approx(1600, rel=0.15)
    asleep = stacks.share(lambda stack: stack.has("main", "rest"))
    print(f"{asleep:.1%} asleep; by its own clock {float(recording.stdout):.1%}")
    assert asleep == pytest.approx(float(recording.stdout), abs=0.05)
    stacks.require(lambda stack: stack.whole, 0.98)
    off_cpu = live.read_back(box, "x.pb.gz", "--label", "state=off-cpu")
    off_cpu.require(lambda stack: stack.has("rest"), 0.95)


@pytest.mark.guest
@pytest.mark.sanitize
@SAMPLERS
def test_a_wait_that_no_stop_may_end_gets_its_frame_pointer_from_the_stack(box, busy, env):
    recording = box.record(busy, "alloca", 2, 1, flags=["--wall"], env=env)
    waits = recording.stacks.where(lambda stack: "epoll" in "".join(stack.names[-1:]))
    waits.require(lambda stack: stack.whole and stack.has("wait_with_alloca"), 0.99, samples=200)
    assert recording.stdout.split()[-1] == "0"


@SAMPLERS
def test_a_thousand_idle_threads_are_counted_and_left_alone(box, busy, env):
    target = box.start(busy, "idle", 2.5, 1000)
    target.stdout.readline()
    recording = box.record(flags=["-p", target.pid, "-d", 1, "--wall"], env=env)
    recording.stacks.require(lambda stack: stack.whole and stack.has("wait_plainly"), 0.99)
    assert recording.stacks.samples == pytest.approx(1001 * 99, rel=0.3)
    assert target.communicate()[0] == "0\n"
