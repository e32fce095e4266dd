"""How far each profiler's shares are from those that a workload measures itself."""
import shutil
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from suite import checks
from suite.figures import Line
from suite.profilers import OUTPUT
from suite.programs import run, running
from suite.truth import KERNEL_TIME, Truth, seconds_for

MAX_POINTS, PEER_SECONDS = 3, 45
Result = tuple[str, checks.Stacks]  # What the workload printed, and its profile.


class Workload(NamedTuple):
    name: str
    command: str
    peers: tuple[str, ...]
    hz: int = 999
    wall: bool = False


def unspool(workload: Workload) -> Result:
    done = run("./unspool", "record", "-F", workload.hz, *["--wall"] * workload.wall, "-o", OUTPUT,
               "--", *workload.command.split())
    return done.stdout, checks.read_folded(OUTPUT)


def perf(workload: Workload) -> Result:
    command = workload.command.replace("erl ", "erl +JPperf map ").split()
    # Erlang's map names its functions, and has it keep frame pointers.
    graph = "fp" if command[0] in ("erl", "./kernel_time_fp") else "dwarf"
    done = run("perf", "record", "-qN", "-e", "cpu-clock:u", "--user-callchains", "-F", workload.hz,
               "--call-graph", graph, "-o", "perf.data", "--", *command)
    stacks: checks.Stacks = Counter()
    pids = set()
    script = run("perf", "script", "--no-inline", "-i", "perf.data", "-F", "pid,ip,sym").stdout
    for sample in script.strip().split("\n\n"):
        pid, *frames = sample.splitlines()
        pids.add(int(pid))
        stacks[tuple(frame.split(maxsplit=1)[1] for frame in reversed(frames))] += 1
    if command[0] == "erl":
        for path in (Path(f"/tmp/perf-{pid}.map") for pid in pids):
            path.unlink(missing_ok=True)
    return done.stdout, stacks


def run_peer(options: str, workload: Workload) -> Result:
    with running("timeout", "--kill-after=5", PEER_SECONDS, *options.split(), "-r", workload.hz,
                 "--", *workload.command.split()) as program:
        # They exit with other statuses after good runs too.
        return program.finish(None).stdout, checks.read_folded(OUTPUT)


def py_spy(workload: Workload) -> Result:
    more = "--idle" if workload.wall else "--subprocesses" * ("nappers" in workload.command)
    return run_peer(f"py-spy record --nonblocking {more} -f raw -o {OUTPUT}", workload)


def rbspy(workload: Workload) -> Result:
    # With --on-cpu it drops the time of calls that release the GVL, and may never end.
    return run_peer(f"rbspy record --nonblocking --silent --format collapsed -f {OUTPUT} "
                    "--raw-file rbspy.raw", workload)


PEERS = {"perf": perf, "py-spy": py_spy, "rbspy": rbspy}


def kernel_time(language: str, *peers: str) -> Iterator[Workload]:
    for mode, name in (("phases", "long phases"), ("server", "a server's calls")):
        yield Workload(f"{language}, {name}",
                       f"{KERNEL_TIME[language]} {mode} {seconds_for(language, mode)}", peers)


# The lengths make 3 points at least 3.5 standard deviations of the sampling noise.
WORKLOADS = (
    *kernel_time("Python", "py-spy"),
    *kernel_time("Ruby", "rbspy"),
    *kernel_time("LuaJIT"),
    *kernel_time("Erlang", "perf"),
    *kernel_time("C", "perf"),
    *kernel_time("C with frame pointers", "perf"),
    Workload("napping processes beside busy ones, by process", "python3 nappers.py 4.5",
             ("py-spy",)),
    Workload("threads that roam, 99 Hz", "./brief roaming 4 12", ("perf",), 99),
    Workload("threads of 5 ms, 99 Hz", "./brief threads 5 12", ("perf",), 99),
    Workload("processes of 2 ms, 99 Hz", "./brief processes 2 12", ("perf",), 99),
    Workload("processes of 0.3 ms", "./brief processes 0.3 3", ("perf",)),
    Workload("waits of 3 and 12 ms, `--wall`, 99 Hz", "python3 waits.py 24", ("py-spy",), 99, True),
)


def largest_error(profiler: Callable[[Workload], Result], workload: Workload) -> float:
    OUTPUT.unlink(missing_ok=True)
    output, stacks = profiler(workload)
    return max(abs(error) for error in Truth.parse(output).errors(stacks).values())


def beside(ours: Line, name: str, workload: Workload) -> Line:
    if not shutil.which(name):
        return ours._replace(other=f"`{name}`: not run")
    try:
        return ours._replace(other=f"`{name}`", theirs=[largest_error(PEERS[name], workload)])
    except (checks.BadRun, FileNotFoundError) as problem:
        # Now and then a peer sees none of the workload. That says nothing against the other rows.
        print(f"{name} failed on {workload.name}: {problem}", file=sys.stderr)
        return ours._replace(other=f"`{name}`: failed")


def accuracy() -> Iterator[Line]:
    """The largest error in any function's share, at 999 Hz unless stated"""
    run("erlc", "kernel_time.erl")
    for workload in WORKLOADS:
        ours = Line(workload.name, " points", [largest_error(unspool, workload)])
        yield ours._replace(limit=MAX_POINTS)
        for name in workload.peers:
            yield beside(ours, name, workload)
