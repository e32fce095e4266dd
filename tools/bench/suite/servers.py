"""What unspool sees of real servers, which spend much of their time in the kernel."""
import re
import subprocess
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from suite import checks
from suite.figures import Line
from suite.profilers import OUTPUT
from suite.programs import Program, run, running

HZ, ROUNDS, SECONDS = 999, 3, 3
SETTLING_SECONDS, STARTING_SECONDS = 0.5, 20


class Seen(NamedTuple):
    whole_percent: float  # Of the time in the kernel.
    kernel_percent: float
    sampled_percent: float
    sample_us: float


def measure(server: Program, load: list[str]) -> Seen:
    with running(*load) as client:
        time.sleep(SETTLING_SECONDS)
        done = run("./unspool", "record", "-p", server.pid, "-F", HZ, "-d", SECONDS, "-o", OUTPUT)
        if client.has_ended():
            raise checks.BadRun(f"{load[0]} ended early: {client.finish().stderr}")
    stacks = checks.read_folded(OUTPUT)
    kernel = Counter({stack: count for stack, count in stacks.items() if stack[-1] == "[kernel]"})
    checks.require(kernel.total() > 0, "no sample is in the kernel")
    whole = checks.share(kernel, lambda stack: checks.is_whole(stack) and checks.is_verified(stack)
                         and "[unknown]" not in stack)
    cpu = checks.summary_seconds(done.stderr, "CPU time")
    return Seen(100 * whole, 100 * checks.summary_seconds(done.stderr, "in the kernel") / cpu,
                100 * checks.summary_seconds(done.stderr, "sampled") / cpu,
                done.cpu / checks.summary_count(done.stderr, "samples") * 1e6)


def describe(name: str, server: Program, load: list[str]) -> Iterator[Line]:
    whole, kernel, sampled, cost = zip(*(measure(server, load) for _ in range(ROUNDS)))
    yield Line(f"{name}: CPU time that is sampled", "%", sampled)
    yield Line(f"{name}: CPU time in the kernel", "%", kernel)
    yield Line(f"{name}: kernel time with a whole stack", "%", whole)
    yield Line(f"{name}: unspool's CPU a sample", " µs", cost)


def wait_for_answer(server: Program, *question: str) -> None:
    deadline = time.monotonic() + STARTING_SECONDS
    while subprocess.run(question, capture_output=True).returncode != 0:
        if server.has_ended():
            raise checks.BadRun(f"{server.command[0]} ended: {server.finish().stderr}")
        checks.require(time.monotonic() < deadline, f"{server.command[0]} does not answer")
        time.sleep(0.05)


def redis() -> Iterator[Line]:
    # It is one program, which goes by the name that it is called.
    Path("redis-server").unlink(missing_ok=True)
    Path("redis-server").symlink_to("/usr/bin/redis-check-rdb")
    command = ["./redis-server", "--port", "0", "--unixsocket", "redis.socket", "--save", ""]
    with running(*command) as server:
        wait_for_answer(server, "redis-cli", "-s", "redis.socket", "ping")
        yield from describe("Redis", server,
                            "redis-benchmark -s redis.socket -q -l -t set,get -r 10000".split())


def unpack_postgres() -> Path:
    """Returns the folder of its programs."""
    found = re.search(r"postgresql-(\d+)", run("apt-cache", "depends", "postgresql").stdout)
    if not found:
        raise checks.BadRun("apt knows no PostgreSQL: run 'apt-get update'")
    run("apt-get", "-qq", "download", found[0], f"postgresql-client-{found[1]}")
    for archive in Path().glob("postgresql-*.deb"):
        run("dpkg-deb", "-x", archive, ".")
    return Path.cwd() / f"usr/lib/postgresql/{found[1]}/bin"


def postgres() -> Iterator[Line]:
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/postgres"))
    programs = installed[-1].parent if installed else unpack_postgres()
    place = ["-h", str(Path.cwd())]
    pgbench = [str(programs / "pgbench"), *place, "postgres"]
    run(programs / "initdb", "--no-sync", "--auth=trust", "database")
    with running(programs / "postgres", "-D", "database", "-k", Path.cwd(), "-c",
                 "listen_addresses=", "-c", "fsync=off", "-c", "jit=off") as server:
        try:
            wait_for_answer(server, str(programs / "pg_isready"), *place)
            run(*pgbench, "--initialize", "--scale=4")
            load = [*pgbench, "--client=4", f"--time={10 * SECONDS}"]
            yield from describe("PostgreSQL", server, load)
            yield from describe("PostgreSQL, a process for each transaction", server,
                                [*load, "--connect"])
        finally:
            # Its children have sessions of their own, and its shared memory would outlive a kill.
            if server.process.returncode is None:
                server.interrupt(None)


def servers() -> Iterator[Line]:
    """Servers under their own benchmarks, attached at 999 Hz"""
    yield from redis()
    yield from postgres()
