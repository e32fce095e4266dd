"""The `deep` workloads: running processes that do fixed work on request."""
import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from suite.checks import require
from suite.programs import Program, run, running

DEPTH = 30
COMMANDS = {
    "C": ["./deep"],
    "Python": ["python3", "deep.py"],
    "Ruby": ["ruby", "deep.rb"],
    "LuaJIT": ["luajit", "deep.lua"],
    "Erlang": "erl +S 1 +sbwt none +sbwtdcpu none +sbwtdio none -noshell -run deep main".split(),
}
TRIAL_UNITS = 1000


class Target:
    def __init__(self, program: Program, depth: int):
        assert program.process.stdin and program.process.stdout
        self.requests, self.answers = program.process.stdin, program.process.stdout
        self.pid, self.depth = program.pid, depth
        self.work(TRIAL_UNITS)
        self.units_per_second = 1e9 / statistics.median(self.work(TRIAL_UNITS))
        busiest = max(Path(f"/proc/{self.pid}/task").iterdir(),
                      key=lambda task: int((task / "schedstat").read_text().split()[0]))
        self.tid = int(busiest.name)

    def work(self, units: int) -> list[int]:
        """Returns the nanoseconds that each unit took, by the wall clock."""
        print(units, file=self.requests, flush=True)
        times = list(map(int, self.answers.readline().split()))
        require(len(times) == units + 1, "the target has died")
        return [end - start for start, end in zip(times, times[1:])]

    def work_for(self, seconds: float) -> list[int]:
        """The same work each time, which takes about that long undisturbed."""
        return self.work(round(seconds * self.units_per_second))

    def keep_busy(self) -> None:
        print(0, file=self.requests, flush=True)


@contextmanager
def started(language: str, *arguments: object, depth: int = DEPTH,
            own_login: bool = True) -> Iterator[Target]:
    if language == "Erlang":
        run("erlc", "deep.erl")
    command = [*COMMANDS[language], depth, *arguments]
    with running(*command, own_login=own_login, piped=True) as program:
        yield Target(program, depth)
