"""Whatever befalls unspool, the target goes on and the earlier file stays whole."""
import ctypes
import fcntl
import os
import random
import re
import shutil
import signal
import time
from pathlib import Path

import pytest

from harness import PYTHON, live

KILLS = 100
SECTION_HEADERS_OFFSET = 40
SYS_PIDFD_GETFD = 438


@pytest.mark.parametrize("sampler", live.SAMPLERS)
def test_kill_at_random_instants(box, busy, sampler):
    flags, env = live.SAMPLERS[sampler]
    target = box.start(busy, "serve", 600)

    def signals_seen():
        print(file=target.stdin, flush=True)
        return int(target.stdout.readline())

    assert signals_seen() == 0
    chance = random.Random(1)
    for turn in range(KILLS):
        unspool = box.start(box.unspool, "record", "-p", target.pid, "-F", 4999, "-o", "x.pb.gz",
                            *flags, *["--wall"] * (turn % 2), env=env)
        if turn % 10:
            live.wait_until_sampling(unspool)
        # Signals keep coming up to the kill, so that some are caught on their way.
        deadline = time.monotonic() + chance.uniform(0, 0.01)
        sent = signals_seen()
        while time.monotonic() < deadline:
            target.send_signal(signal.SIGRTMIN)
            sent += 1
            time.sleep(0.0001)
        unspool.kill()
        unspool.communicate()
        assert live.status(target.pid, "TracerPid") == "0"
        live.wait_until(lambda: signals_seen() == sent)
        live.wait_for_cpu(target.pid, 0.001)
    target.communicate()
    assert target.returncode == 7


def test_a_command_outlives_unspool(box, busy):
    unspool = box.start(box.unspool, "record", "--", "sh", "-c", f"echo $$; exec {busy} serve 60")
    pid = int(unspool.stdout.readline())
    unspool.kill()
    unspool.wait()
    live.wait_for_cpu(pid, 0.05)


def start_as_job(box, *command, **options):
    """The kernel ignores Ctrl-Z unless the job has a parent in another group of its session."""
    script = ("import subprocess, sys; job = subprocess.Popen(sys.argv[1:], process_group=0); "
              "print(job.pid, flush=True); job.wait()")
    shell = box.start(PYTHON, "-c", script, *command, **options)
    return shell, int(shell.stdout.readline())


def test_ctrl_z_leaves_no_thread_stopped_and_charges_no_stack(box, busy):
    target = box.start(busy, "serve", 60)
    shell, pid = start_as_job(box, box.unspool, "record", "-p", target.pid, "-F", 4999,
                              "-o", "x.pb.gz", env=live.SAMPLERS["ptrace"][1])
    live.wait_until(lambda: live.status(target.pid, "TracerPid") != "0")
    chance = random.Random(1)
    for seconds in [0.001] * 50 + [0.5]:
        os.kill(pid, signal.SIGCONT)
        time.sleep(chance.uniform(0.001, 0.003))
        os.kill(pid, signal.SIGTSTP)
        live.wait_until(lambda: live.status(pid, "State") == "T")
        assert live.status(target.pid, "TracerPid") == "0"
        live.wait_for_cpu(target.pid, seconds)
    os.kill(pid, signal.SIGCONT)
    live.wait_for_cpu(target.pid, 0.1)
    target.communicate()
    lost = re.search(r"(\d+) lost while unspool was stopped", shell.communicate()[1])
    assert int(lost.group(1)) >= 0.49 * 4999


def perf_counts(pid):
    """What each perf event of a process has counted."""
    counts = {}
    process = os.pidfd_open(pid)
    for link in Path(f"/proc/{pid}/fd").iterdir():
        if os.readlink(link) == "anon_inode:[perf_event]":
            copy = ctypes.CDLL(None).syscall(SYS_PIDFD_GETFD, process, int(link.name), 0)
            counts[link.name] = os.read(copy, 8)
            os.close(copy)
    os.close(process)
    return counts


def test_ctrl_z_leaves_no_probe_ticking(box, busy):
    cpu = min(os.sched_getaffinity(0))
    target = box.start("taskset", "-c", cpu, busy, "doze", 60, 0.0002)
    _, pid = start_as_job(box, box.unspool, "record", "-p", target.pid, "-o", "x.pb.gz")
    live.wait_until(lambda: live.status(pid, "Threads") != "1")
    for _ in range(30):
        live.wait_for_cpu(target.pid, 0.005)
        os.kill(pid, signal.SIGTSTP)
        live.wait_until(lambda: live.status(pid, "State") == "T")
        before = perf_counts(pid)
        live.wait_for_cpu(target.pid, 0.002)
        # Only the thread's own timer counts.
        assert len(perf_counts(pid).items() - before.items()) <= 1
        os.kill(pid, signal.SIGCONT)


def test_a_notice_into_a_full_stderr_holds_up_neither_target_nor_sampling(box, busy):
    damaged = Path(shutil.copy(busy, box.path))
    with damaged.open("r+b") as file:
        file.seek(SECTION_HEADERS_OFFSET)
        file.write(b"\x7f" * 8)
    reader, writer = os.pipe()
    unspool = box.start(box.unspool, "record", "-o", "x.pb.gz", "--", "sh", "-c",
                        f"echo $$; read go; exec {damaged} burn 0.6", stderr=writer,
                        env=live.SAMPLERS["ptrace"][1])
    pid = int(unspool.stdout.readline())
    assert b"sampling with ptrace" in os.read(reader, 4096)
    os.write(writer, bytes(fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ)))
    os.close(writer)
    print(file=unspool.stdin, flush=True)
    live.wait_until(lambda: live.status(pid, "State") == "Z")
    with open(reader, errors="replace") as messages:
        assert str(damaged) in messages.read()
    assert live.read_back(box, "x.pb.gz").samples > 300


def test_a_stopped_unspool_loses_samples_and_counts_them(box, busy):
    unspool = box.start(box.unspool, "record", "-o", "x.pb.gz", "--",
                        "sh", "-c", f"echo $$; exec {busy} burn 1")
    pid = int(unspool.stdout.readline())
    live.wait_for_cpu(pid, 0.2)
    unspool.send_signal(signal.SIGSTOP)
    live.wait_until(lambda: live.status(pid, "State") == "Z")
    unspool.send_signal(signal.SIGCONT)
    summary = unspool.communicate()[1]
    lost = int(summary.split("lost ")[1].split()[0])
    assert lost > 500 and "lost in a full ring" in summary
    stacks = live.read_back(box, "x.pb.gz")
    assert stacks.samples == pytest.approx(1000, rel=0.03)
    assert stacks.under("[unsampled]").samples == pytest.approx(lost, rel=0.1)
    assert "unsampled: samples were lost" in summary


def test_the_checkpoint_opens_after_a_kill(box, busy):
    unspool = box.start(box.unspool, "record", "-o", "x.pb.gz", "-o", "x.html", "--",
                        busy, "doze", 60, 0.001)
    live.wait_until((box.path / "x.pb.gz").exists)
    unspool.kill()
    live.read_back(box, "x.pb.gz").require(lambda stack: stack.has("main", "work"), 0.8)
    assert os.listdir(box.path) == ["x.pb.gz"]


def test_a_full_disk_leaves_the_earlier_file(box, busy):
    box.run("sh", "-c", "echo earlier >x.html")
    done = box.run("prlimit", "--fsize=4096", box.unspool, "record", "-o", "x.html",
                   "-o", "x.folded", "--", busy, "burn", 0.05, status=1)
    assert "x.html" in done.stderr and "File too large" in done.stderr
    assert (box.path / "x.html").read_text() == "earlier\n"
    assert sorted(os.listdir(box.path)) == ["x.folded", "x.html"]


@pytest.mark.parametrize("limit", [4, 9, 31, 32])
def test_a_lack_of_descriptors_is_an_error_or_survived(box, busy, limit):
    box.run("sh", "-c", "echo earlier 1 >x.folded")
    done = box.run("prlimit", f"--nofile={limit}", box.unspool, "record", "-o", "x.folded", "--",
                   busy, "burn", 0.05, status=None)
    if done.returncode:
        assert done.returncode == 1 and "Too many open files" in done.stderr
        assert (box.path / "x.folded").read_text() == "earlier 1\n"
    else:
        assert live.read_back(box, "x.folded").where(lambda stack: stack.process == "busy")
