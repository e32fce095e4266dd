"""Runs programs in the current folder, and says what they cost."""
import ctypes
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, Optional

from suite.checks import require

PR_SET_CHILD_SUBREAPER = 36


class Finished(NamedTuple):
    stdout: str
    stderr: str
    wall: float
    own_cpu: float
    cpu: float  # With that of its children.


def cpu_seconds(pid: int) -> float:
    """Of all its threads, by the clock that clock_getcpuclockid(3) names."""
    return time.clock_gettime(~pid << 3 | 2)


def adopt_orphans() -> None:
    """`perf script` never waits for its addr2line, whose CPU time would go uncounted."""
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))


def reap_group(group: int) -> float:
    """Returns the CPU seconds of the orphans in it."""
    seconds = 0.0
    with suppress(ChildProcessError):
        while True:
            usage = os.wait4(-group, 0)[2]
            seconds += usage.ru_utime + usage.ru_stime
    return seconds


class Program:
    """With `own_login` it has a session, and so a scheduling group, of its own."""

    def __init__(self, *command: object, own_login: bool = True, piped: bool = False):
        self.command = list(map(str, command))
        self.stdout, self.stderr = (tempfile.TemporaryFile("w+", errors="replace") for _ in "12")
        self.start = time.monotonic()
        self.process = subprocess.Popen(
            self.command, text=True, start_new_session=own_login,
            process_group=None if own_login else 0, stderr=self.stderr,
            stdin=subprocess.PIPE if piped else subprocess.DEVNULL,
            stdout=subprocess.PIPE if piped else self.stdout)
        self.pid = self.process.pid

    def has_ended(self) -> bool:
        return os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT | os.WNOHANG) is not None

    def finish(self, status: Optional[int] = 0) -> Finished:
        # Its clock can be read only until it is reaped.
        os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT)
        wall, own_cpu = time.monotonic() - self.start, cpu_seconds(self.pid)
        os.killpg(self.pid, signal.SIGKILL)
        _, ending, usage = os.wait4(self.pid, 0)
        self.process.returncode = os.waitstatus_to_exitcode(ending)
        self.stdout.seek(0)
        self.stderr.seek(0)
        done = Finished(self.stdout.read(), self.stderr.read(), wall, own_cpu,
                        usage.ru_utime + usage.ru_stime + reap_group(self.pid))
        require(status in (None, self.process.returncode),
                f"{' '.join(self.command)} exited with {self.process.returncode}: {done.stderr}")
        return done

    def interrupt(self, status: Optional[int] = 0) -> Finished:
        os.kill(self.pid, signal.SIGINT)
        return self.finish(status)


@contextmanager
def running(*command: object, own_login: bool = True, piped: bool = False) -> Iterator[Program]:
    program = Program(*command, own_login=own_login, piped=piped)
    try:
        yield program
    finally:
        if program.process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(program.pid, signal.SIGKILL)
            program.process.wait()
        program.stdout.close()
        program.stderr.close()


def run(*command: object) -> Finished:
    with running(*command) as program:
        return program.finish()


def run_for_peak(*command: object) -> tuple[Finished, float]:
    """Also the peak resident megabytes. A child of ours would start with our own peak."""
    done = run("time", "-f", "%M", "-o", "peak", *command)
    return done, int(Path("peak").read_text()) * 1024 / 1e6
