"""Where holds by preemption fail, the default turns to stops, and its stacks stay exact."""
import json
import os
import re
import signal

import pytest

from harness import PYTHON, chains, conda, cpython, live

# Of the samples in user code. A stop does not make up for a tick in the kernel that was not held.
VERIFIED = 0.98


def in_user_code(recording):
    return recording.stacks.where(lambda stack: not {"[kernel]", "[unsampled]"} & {*stack.frames})


def replaced(stderr):
    return sum(map(int, re.findall(r"(\d+) held by stops", stderr)))


def turns(box, mode, seconds=3, python=PYTHON, **options):
    recording = box.record(python, box.copy("holds/workloads/turns.py"), seconds, mode, **options)
    return recording, float(recording.stdout)


def share_of_first(stacks):
    return stacks.under("first").samples / (stacks.under("first").samples
                                            + stacks.under("second").samples)


def test_a_napping_target_without_the_slice_hint(box, hosts):
    recording = chains.record(box, seconds=4, nap=True, env=hosts["no hint"][1])
    chains.PYTHON_CHAINS.check(in_user_code(recording), VERIFIED)
    assert "lacks the slice hint" in recording.stderr


@pytest.mark.parametrize("host, reason", [
    ("nice", "higher nice value"),
    pytest.param("cpuset", "outside unspool's cpuset", marks=pytest.mark.sanitize),
])
def test_a_profiler_that_is_kept_from_the_cpu(box, hosts, host, reason):
    # Between sessions, the scheduler's autogroups would make the nice value meaningless.
    script = '"$0" "$1" "$2" 60 busy & shift 2; sleep 0.2; "$@" -p $! -d 3 -F 999; kill $!'
    recording = box.record(via=("sh", "-c", script, *chains.command(box)[:3], *hosts[host][0]))
    chains.PYTHON_CHAINS.check(in_user_code(recording), VERIFIED)
    assert reason in recording.stderr
    assert re.search(r"stops of [\d.]+ ms on average, the longest [\d.]+ ms", recording.stderr)


def test_beside_busy_loops(box):
    loops = len(os.sched_getaffinity(0)) * 3 // 2
    script = f'for i in $(seq {loops}); do (while :; do :; done) >&- 2>&- & done; exec "$@"'
    recording = chains.record(box, seconds=2, via=("sh", "-c", script, "sh"))
    chains.PYTHON_CHAINS.check(in_user_code(recording), VERIFIED)


def test_a_loop_that_reads_its_cpu_clock(box):
    recording, _ = turns(box, "clock")
    in_user_code(recording).require(lambda stack: stack.verified, VERIFIED, samples=1000)


@pytest.mark.parametrize("version", conda.versions("3.10", ci=["3.10"]))
def test_deep_and_shallow_code_get_their_shares(box, version):
    recording, truth = turns(box, "deep", 4, cpython.Python.find(version).path,
                             flags=["--max-depth", 16384])
    stacks = in_user_code(recording)
    stacks.require(lambda stack: stack.verified, VERIFIED, samples=1000)
    stacks.where(lambda stack: stack.verified).under("first").require(
        lambda stack: stack.names.count("run") == 1901, 1)
    assert share_of_first(stacks) == pytest.approx(truth, abs=0.05)


PHASES = """
import sys, time
def spin(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pass
for line in sys.stdin:
    spin(0.3)
    print(flush=True)
"""


def test_an_idle_thread_is_not_traced(box, hosts):
    target = box.start(PYTHON, "-c", PHASES)
    unspool = box.start(*hosts["cpuset"][0], box.unspool, "record", "-p", target.pid, "-F", 999)
    live.wait_until_sampling(unspool)

    def has_tracer():
        return "usp-tracer" in live.threads(unspool.pid).values()

    for _ in range(2):
        print(file=target.stdin, flush=True)
        live.wait_until(has_tracer)
        target.stdout.readline()
        live.wait_until(lambda: not has_tracer())
        assert live.status(target.pid, "TracerPid") == "0"
    unspool.send_signal(signal.SIGINT)
    assert replaced(unspool.communicate()[1])


def test_the_default_goes_back_when_holds_succeed_again(box):
    script = "while True: sum(range(1000))"
    target = box.start(PYTHON, "-c", script)
    unspool = box.start(box.unspool, "record", "-p", target.pid, "-F", 999)
    live.wait_until_sampling(unspool)

    def set_readers_policy(policy):
        for tid, name in live.threads(unspool.pid).items():
            if name.startswith("usp-reader"):
                box.run("chrt", f"--{policy}", "-p", 0, tid, privileged=True)

    def has_tracer():
        return "usp-tracer" in live.threads(unspool.pid).values()

    # A batch thread never preempts another.
    set_readers_policy("batch")
    live.wait_until(has_tracer)
    set_readers_policy("other")
    live.wait_until(lambda: not has_tracer(), seconds=120)


@pytest.mark.parametrize("refused", ["ptrace", "perf_event_open"])
def test_dump_of_a_running_thread_where_one_way_is_refused(box, deny, refused):
    target = box.start(*chains.command(box, seconds=60))
    live.wait_for_cpu(target.pid, 0.2)
    done = box.run(deny, "refuse", refused, box.unspool, "dump", "-p", target.pid, "--json")
    (thread,) = json.loads(done.stdout)["threads"]
    names = [frame["name"] for frame in thread["frames"]]
    assert not thread["truncated"] and not thread["unverified"]
    assert names[-1] == "_start" and names.index("main") < names.index("<module>")


@pytest.mark.parametrize("host", ["plain", "cpuset"])
def test_doctor_counts_real_holds(box, hosts, host):
    text = box.run(*hosts[host][0], box.unspool, "doctor").stdout
    verdict, held, tried = re.search(r"prompt hold +(\w+) +(\d+) of (\d+) holds", text).groups()
    assert int(tried) >= 100 and (int(held) > 0) == (host == "plain")
    assert (verdict == "yes") == (int(held) > 0.9 * int(tried))
