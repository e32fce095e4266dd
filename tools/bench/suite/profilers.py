"""How each profiler attaches to a target, and how its output is checked."""
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Optional

from suite import checks
from suite.programs import Finished
from suite.targets import Target

OUTPUT = Path("out.folded")
FLOOR = "the floor"


class Profiler(NamedTuple):
    """It runs until SIGINT."""
    command: str
    count_samples: Callable[[Finished, Target], int]
    status: Optional[int] = 0

    @property
    def program(self) -> str:
        return self.command.split()[0]

    def attach(self, target: Target, hz: int) -> list[str]:
        OUTPUT.unlink(missing_ok=True)
        return self.command.format(pid=target.pid, tid=target.tid, hz=hz, period_us=10 ** 6 // hz,
                                   output=OUTPUT).split()


def count_ours(done: Finished, target: Target) -> int:
    stacks = checks.read_folded(OUTPUT)
    # In a run of a few dozen samples, the target's printing of its times may take several.
    checks.require_exact(stacks, target.depth, 0.8 if stacks.total() > 100 else 0.5)
    checks.require(stacks.total() == checks.summary_count(done.stderr, "samples"),
                   "the profile and the summary differ")
    return stacks.total()


def count_theirs(target: Target, one_each: bool = False) -> int:
    stacks = checks.read_folded(OUTPUT, one_each)
    checks.require_depth(stacks, target.depth, 0.5)
    return stacks.total()


PY_SPY = "py-spy record -p {pid} -r {hz} -f raw -o {output}"
PROFILERS = {
    "unspool": Profiler("./unspool record -p {pid} -F {hz} -o {output}", count_ours),
    FLOOR: Profiler("./floor {tid} {hz}", lambda done, _: int(done.stdout)),
    # These exit with other statuses after good runs too.
    "`py-spy`": Profiler(PY_SPY, lambda _, target: count_theirs(target), None),
    "`py-spy --native`": Profiler(f"{PY_SPY} --native", lambda _, target: count_theirs(target),
                                  None),
    "`austin`": Profiler("austin -p {pid} -i {period_us} -o {output}",
                         lambda _, target: count_theirs(target, one_each=True), None),
    "`rbspy`": Profiler("rbspy record -p {pid} -r {hz} --silent --format collapsed -f {output} "
                        "--raw-file rbspy.raw", lambda _, target: count_theirs(target), None),
}
