"""Targets that wait to be told to go, and what their recordings must hold."""
import time
from pathlib import Path

from harness.box import Recording
from harness.stacks import Stacks

PHASE_SAMPLES = 200  # PHASE_SECONDS of workloads/lives.c, at 999 Hz.


def build_twin(box, name, *flags, suffix=""):
    return box.cc("lives/workloads/twin.c", f"-DWORK={name}_work", *flags, output=name + suffix)


def start_ready(box, *command):
    target = box.start(*command)
    assert target.stdout.readline() == "ready\n"
    return target


def tell_to_go(target):
    print(file=target.stdin, flush=True)


def thread_names(pid):
    return [comm.read_text().strip() for comm in Path(f"/proc/{pid}/task").glob("*/comm")]


class Attachment:
    """A profiler that has opened all its events by the time that this is made."""

    def __init__(self, box, pid):
        self.output = box.path / "attached.folded"
        self.profiler = box.start(box.unspool, "record", "-F", 999, "-p", pid, "-o", self.output)
        while "usp-tracker" not in thread_names(self.profiler.pid):
            assert self.profiler.poll() is None, self.profiler.stderr.read()
            time.sleep(0.005)

    def finish(self):
        stdout, stderr = self.profiler.communicate()
        print(stderr)
        assert self.profiler.returncode == 0
        return Recording(Stacks.parse(self.output.read_text()), stdout, stderr, 0)


def record_to_end(box, target, pid=None):
    attachment = Attachment(box, pid or target.pid)
    tell_to_go(target)
    return attachment.finish()


def require_work(stacks, function, *callers, process=None, samples=PHASE_SAMPLES):
    """The function has the samples that its time is worth, whole and under its callers."""
    found = stacks.under(function)
    assert 0.5 * samples < found.samples < 1.5 * samples, f"{function}:\n{stacks.show()}"
    found.require(lambda stack: stack.whole and stack.has(*callers, function)
                  and process in (None, stack.process), 0.97)


def require_no_mixup(stacks):
    """No twin's function appears in the other's process or under the other's caller."""
    wrong = stacks.where(lambda stack: any(
        stack.has(f"{one}_work") and (stack.process == other or stack.has(f"call_{other}"))
        for one, other in (("alpha", "omega"), ("omega", "alpha"))))
    assert not wrong, wrong.show()
