"""--wall: each wait has the share that the program measures, and each thread all of its time."""
import pytest

from harness import host, live

PTRACE = live.SAMPLERS["ptrace"][1]
SAMPLERS = pytest.mark.parametrize("env", [{}, PTRACE], ids=["perf", "ptrace"])
MAX_POINTS = 3


class Timed:
    """A recording of a workload that prints "NAME SECONDS" for each of its steps."""

    def __init__(self, box, *command, hz=999, env):
        with host.Watch() as watch:
            recording = box.record(*command, flags=["--wall", "-F", hz], env=env)
        self.leeway = 1 if watch.was_steady else 3
        self.stacks, self.hz = recording.stacks, hz
        self.unsampled_seconds = recording.stacks.under("[unsampled]").samples / hz
        self.truth = {name: float(seconds)
                      for name, seconds in map(str.split, recording.stdout.splitlines())}
        self.total = sum(self.truth.values())

    def under(self, name):
        return self.stacks.where(lambda stack: any(each.endswith(name) for each in stack.names))

    def errors(self):
        """In points of the time in all steps."""
        errors = {name: 100 * (self.under(name).samples / self.hz - seconds) / self.total
                  for name, seconds in self.truth.items()}
        print(", ".join(f"{name} {error:+.1f}" for name, error in errors.items()))
        return errors

    def stackless(self):
        """In points too."""
        bare = self.stacks.where(lambda stack: stack.frames in ((), ("[unsampled]",)))
        return 100 * bare.samples / self.hz / self.total

    def require_shares(self, points):
        assert max(map(abs, self.errors().values())) < points * self.leeway, self.stacks.show()


@SAMPLERS
@pytest.mark.parametrize("threads", [
    "sleep:3000,sleep:12000",
    "pipe:700,socket:2000,lock:5000",
    "sleep:500,sleep:2000 sleep:3000,sleep:60000 lock:1000,pipe:4000",
    # Rounds in step with the clock, at the period of the samples.
    "until:10000,exact:2500",
])
def test_waits_shorter_than_a_period_have_their_shares(box, waits, env, threads):
    # The ptrace sampler cannot time a wait, so its 500 looks leave a deviation of about a point.
    timed = Timed(box, waits, 2, *threads.split(), hz=100, env=env)
    timed.require_shares(MAX_POINTS + 2 * (env == PTRACE))


@SAMPLERS
@pytest.mark.parametrize("language", ["c", "python3", "ruby"])
def test_waits_of_50_microseconds_have_their_share(box, waits, env, language):
    command = [waits, 2, "sleep:50:20,sleep:1000,sleep:4000"]
    if language != "c":
        box.need(language)
        script = box.copy("record/workloads/waits." + ("rb" if language == "ruby" else "py"))
        command = [language, script, 2]
    timed = Timed(box, *command, env=env)
    # A tenth of such a step is CPU time, and a tick between two short naps may get no frames.
    bare = 100 * timed.stacks.where(lambda stack: stack.frames == ("[kernel]",)).samples / 999
    errors = timed.errors().values()
    # Nor can a look hold a thread that is awake for so short a time.
    unheld = 100 * timed.unsampled_seconds * (env == PTRACE)
    assert max(errors) < 2 * MAX_POINTS, timed.stacks.show()
    assert min(errors) > -2 * MAX_POINTS - (bare + unheld) / timed.total, timed.stacks.show()


@SAMPLERS
@pytest.mark.parametrize("thread", ["exact:10:50,sleep:4000", "+sleep:300,sleep:4000"])
def test_waits_that_are_not_read_are_marked_and_not_handed_on(box, waits, env, thread):
    # The looks of the ptrace sampler leave a deviation of over a point in 1.5 s.
    timed = Timed(box, waits, 5 if env == PTRACE else 1.5, thread, env=env)
    errors = timed.errors()
    assert errors["step_1"] < MAX_POINTS + 2, timed.stacks.show()
    assert errors["step_0"] + timed.stackless() > -3 * MAX_POINTS, timed.stacks.show()


@SAMPLERS
@pytest.mark.parametrize("hz", [1, 99, 9999])
def test_a_thread_has_all_its_time_at_any_rate(box, waits, env, hz):
    timed = Timed(box, waits, 4 if hz == 1 else 1.5, "sleep:2000,spin:500,sleep:9000", hz=hz,
                  env=env)
    assert timed.stacks.samples == pytest.approx(timed.total * hz, rel=0.02, abs=3)


@SAMPLERS
def test_a_frame_pointer_serves_only_the_stack_that_showed_it(box, env):
    timed = Timed(box, box.cc("record/workloads/depths.c"), 1, env=env)
    # Each wait needs a stop, and is truncated if that comes late. A false stack would be 50 off.
    timed.require_shares(15)
