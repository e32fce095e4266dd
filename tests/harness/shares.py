"""Records the benchmark's workloads that time themselves, and holds a profile to their truth."""
import math
import sys
from collections import Counter
from typing import NamedTuple

import pytest

from harness import ROOT, beam, host, pprof
from harness.box import Recording

sys.path.append(str(ROOT / "tools/bench"))
from suite.truth import KERNEL_TIME, Truth, bare, seconds_for  # noqa: E402

WORKLOADS = ROOT / "tools/bench/workloads"
LANGUAGES = tuple(KERNEL_TIME)
MAX_POINTS, MAX_POINTS_IF_DISTURBED = 3, 10
MAX_MISSING = 0.1


def kernel_time(box, language, mode, seconds=None):
    """Prepares the workload of that name, and returns its command."""
    command = KERNEL_TIME[language].split()
    arguments = [mode, seconds or seconds_for(language, mode)]
    if language.startswith("C"):
        box.cc(WORKLOADS / "kernel_time.c", *["-fno-omit-frame-pointer"] * (language != "C"),
               output=command[0])
        return command + arguments
    box.need(command[0])
    if language == "Erlang":
        box.cc(ROOT / "tools/bench/nifs/cpu_clock.c", "-shared", "-fPIC",
               "-I", beam.SYSTEM / "usr/include", output="cpu_clock.so")
        box.run("erlc", box.copy(WORKLOADS / "kernel_time.erl").name,
                env={"ERL_FLAGS": " ".join(beam.QUIET)})
    else:
        box.copy(WORKLOADS / command[-1])
    return command + arguments


def in_kernel(stack):
    return stack.frames[-1:] == ("[kernel]",)


class Timed(NamedTuple):
    recording: Recording
    truth: Truth
    nanoseconds: Counter  # For each stack of names.
    was_steady: bool = True

    @classmethod
    def record(cls, box, *command, flags=(), **options):
        with host.Watch() as watch:
            recording = box.record(*command, flags=("-o", "out.html", "-o", "out.pb.gz", *flags),
                                   **options)
        nanoseconds = Counter()
        for sample in pprof.read_samples(box.path / "out.pb.gz"):
            nanoseconds[sample.names] += sample.nanoseconds
        return cls(recording, Truth.parse(recording.stdout), nanoseconds, watch.was_steady)

    def under(self, function):
        return self.recording.stacks.where(lambda stack: function in map(bare, stack.frames))

    def require_shares(self, by_chance=False):
        """With `by_chance` the samples fall at random, and their noise uses up most of 3 points.

        Time that the profile gives to no function may then be missing from any one of them.
        """
        errors = self.truth.errors(self.nanoseconds)
        points = MAX_POINTS if self.was_steady else MAX_POINTS_IF_DISTURBED
        if by_chance:
            missing = 1 - (self.truth.found(self.nanoseconds).total() / 1e9
                           / sum(self.truth.functions.values()))
            points += 50 * min(max(missing, 0), MAX_MISSING)
        shown = ", ".join(f"{name} {error:+.1f}" for name, error in errors.items())
        print(f"errors in points: {shown}")
        assert max(map(abs, errors.values())) < points, f"{shown}\n{self.recording.stacks.show()}"

    def require_all_time(self, hz=999):
        """Shares among the functions would also be right if each had lost as much of its time."""
        whole = self.nanoseconds.total() / 1e9
        found = self.truth.found(self.nanoseconds).total() / 1e9
        spent = sum(self.truth.functions.values())
        print(f"the functions have {found:.2f} of {whole:.2f} s, "
              f"and truly {spent:.2f} of {self.truth.total:.2f} s")
        # The truth is printed before the program's exit, which takes time too.
        assert whole == pytest.approx(self.truth.total, rel=0.03, abs=0.1)
        margin = 0.02 * spent + 3.5 * math.sqrt(spent / hz)
        least = spent - margin if self.was_steady else spent / 3
        assert least < found < spent + margin, self.recording.stacks.show()
