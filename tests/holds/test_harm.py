"""Under default settings, no program sees an EINTR or a short count that it would not see alone."""
import os
import random
import re
import signal
import time

import pytest

from harness import PYTHON, live

HOSTS = ("plain", "no hint", "nice", "cpuset", "container")


@pytest.fixture(scope="module")
def transfers(module_box):
    return module_box.cc("holds/workloads/transfers.c")


@pytest.fixture
def target(box, transfers):
    target = box.start(transfers, 0)
    assert target.stdout.readline() == "ready\n"
    return target


def harm(target):
    """The short counts and the EINTRs."""
    calls, *harmed = map(int, re.findall(r"\d+", target.communicate()[0]))
    assert calls > 20
    return harmed


def stops(stderr):
    found = re.search(r"(\d+) stops? of", stderr)
    return int(found[1]) if found else 0


@pytest.mark.parametrize("flags", [[], ["--wall"]], ids=["cpu", "wall"])
@pytest.mark.parametrize("host", HOSTS)
def test_record(box, hosts, target, host, flags):
    via, env = hosts[host]
    recording = box.attach(target.pid, 1, flags=flags, via=via, env=env)
    assert harm(target) == [0, 0]
    if host in ("cpuset", "container"):
        assert stops(recording.stderr) > 10
        assert recording.stacks.where(lambda stack: stack.whole).under("repeat", "work")


def test_record_beside_busy_loops(box, crowd, target):
    crowd()
    box.attach(target.pid, 1)
    assert harm(target) == [0, 0]


@pytest.mark.sanitize
@pytest.mark.parametrize("host", ["cpuset", "container"])
def test_top_and_dump(box, hosts, target, host):
    via, env = hosts[host]
    box.run(*via, box.unspool, "top", "-p", target.pid, "-d", 0.5, "-F", 999, env=env)
    for _ in range(3):
        assert "descend" in box.run(*via, box.unspool, "dump", "-p", target.pid, env=env).stdout
    assert harm(target) == [0, 0]


@pytest.mark.parametrize("host", ["cpuset", "container"])
def test_unspool_is_killed(box, hosts, target, host):
    via, env = hosts[host]
    moments = random.Random(16)
    for _ in range(15):
        unspool = box.start(*via, box.unspool, "record", "-p", target.pid, "-F", 4999, env=env)
        live.wait_until_sampling(unspool)
        time.sleep(moments.uniform(0.02, 0.08))
        unspool.kill()
        unspool.wait()
    assert harm(target) == [0, 0]


@pytest.mark.parametrize("host", HOSTS)
def test_unbuffered_python_prints_every_byte(box, hosts, host):
    via, env = hosts[host]
    script = "for i in range(200): print('x' * 200_000); sum(range(100_000))"
    assert len(box.record(PYTHON, "-uc", script, via=via, env=env).stdout) == 200 * 200_001


def test_a_look_that_loses_the_cpu_before_its_stop(box, hosts):
    """On one CPU that happens about once in a thousand stops."""
    script = f"set -o pipefail; {box.cc('holds/workloads/writer.c')} 8 | cat >/dev/null"
    via = ("taskset", "-c", min(os.sched_getaffinity(0)), *hosts["container"][0])
    assert stops(box.record("bash", "-c", script, via=via, flags=["-F", 4999]).stderr) > 200


@pytest.mark.parametrize("host", ["plain", "container"])
def test_the_strict_hold_hides_eintr(box, hosts, target, host):
    via, _ = hosts[host]
    recording = box.attach(target.pid, 1.5, flags=["--hold=ptrace"], via=via,
                           env={"UNSPOOL_DISABLE": "slice_hint"})
    assert stops(recording.stderr) > 10
    assert harm(target)[1] == 0


@pytest.mark.parametrize("host", ["cpuset", "container"])
def test_preempt_never_stops(box, hosts, target, host):
    via, env = hosts[host]
    recording = box.attach(target.pid, 0.3, flags=["--hold=preempt", "--wall"], via=via, env=env)
    assert recording.stacks.samples and not stops(recording.stderr)


SIGNALS = """
import os, signal, subprocess, sys, time
seen = []
{}
print(flush=True)
while os.read(0, 1) and sum(range(20_000_000)):
    print(len(seen), len(signal.sigpending()), flush=True)
"""


@pytest.mark.parametrize("setup, refusal", [
    ("signal.signal(signal.SIGURG, lambda *_: seen.append(0))", None),
    ("signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGURG])", None),
    ("signal.signal(signal.SIGURG, lambda *_: seen.append(0))\n"
     "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH])", "blocks or handles both"),
    ("child = subprocess.Popen(['sleep', '60'])", "the end of a child"),
], ids=["handled", "blocked", "both", "child"])
def test_the_timers_signal_is_one_that_the_thread_ignores(box, hosts, setup, refusal):
    via, _ = hosts["cpuset"]
    target = box.start(PYTHON, "-c", SIGNALS.format(setup))
    target.stdout.readline()
    unspool = box.start(*via, box.unspool, "record", "-p", target.pid, "-F", 999)
    live.wait_until_sampling(unspool)
    for _ in range(2):
        print(end="x", file=target.stdin, flush=True)
        assert target.stdout.readline() == "0 0\n"
    unspool.send_signal(signal.SIGINT)
    summary = unspool.communicate()[1]
    assert refusal in summary and not stops(summary) if refusal else stops(summary) > 5
