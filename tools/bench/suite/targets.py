"""The `deep` workloads: running processes that do fixed work on request."""
import time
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
TRIAL_UNITS = 200


class Target:
    def __init__(self, program: Program, depth: int):
        assert program.process.stdin and program.process.stdout
        self.requests, self.answers = program.process.stdin, program.process.stdout
        self.pid, self.depth = program.pid, depth
        self.work(TRIAL_UNITS)
        self.units_per_second = TRIAL_UNITS / self.work(TRIAL_UNITS)
        busiest = max(Path(f"/proc/{self.pid}/task").iterdir(),
                      key=lambda task: int((task / "schedstat").read_text().split()[0]))
        self.tid = int(busiest.name)

    def work(self, units: int) -> float:
        """Returns the seconds that it took, by the wall clock."""
        start = time.monotonic()
        print(units, file=self.requests, flush=True)
        require(self.answers.readline() == "done\n", "the target has died")
        return time.monotonic() - start

    def work_for(self, seconds: float) -> float:
        """The same work each time, which takes about that long undisturbed."""
        return self.work(round(seconds * self.units_per_second))

    def keep_busy(self) -> None:
        print(10 ** 9, file=self.requests, flush=True)


@contextmanager
def started(language: str, depth: int = DEPTH, nap: float = 0,
            own_login: bool = True) -> Iterator[Target]:
    if language == "Erlang":
        run("erlc", "deep.erl")
    command = [*COMMANDS[language], depth, *([nap] if nap else [])]
    with running(*command, own_login=own_login, piped=True) as program:
        yield Target(program, depth)
