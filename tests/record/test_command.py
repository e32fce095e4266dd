"""What `unspool record` promises of the command that it runs, and of its own messages."""
import os
import signal

import pytest

from harness import live


@pytest.mark.sanitize
def test_streams_and_status_pass_through(box):
    recording = box.record("sh", "-c", "cat; echo oops >&2; exit 7", input="a\0b\n", status=7)
    assert recording.stdout == "a\0b\n"
    assert recording.stderr.startswith("oops\n")
    assert recording.figure("lost") == 0


def test_a_fatal_signal_is_128_and_its_number(box):
    box.record("sh", "-c", "kill -USR1 $$", status=128 + signal.SIGUSR1)


def test_the_command_gets_our_signals_limits_and_descriptors(box):
    look = ("sh", "-c", "grep -E 'Sig(Blk|Ign)|Cpus_allowed:' /proc/self/status; ulimit -Sn; "
            "ls /proc/self/fd")
    limited = ("prlimit", "--nofile=300:", "env", "--ignore-signal=HUP")
    assert box.record(*look, via=limited).stdout == box.run(*limited, *look).stdout


@pytest.mark.parametrize("arguments, status, message", [
    (["--", "no-such-program"], 127, "command not found"),
    (["--", "/etc/passwd"], 126, "Permission denied"),
    (["-p", "4194303"], 1, "there is no process 4194303"),
    (["-p", "1"], 1, "not allowed to profile process 1"),
    (["-a"], 1, "-a needs root"),
    (["--cgroup", "no/such"], 1, "there is no cgroup no/such"),
    (["-o", "/no/such/x.html", "--", "touch", "ran"], 1, "/no/such"),
    (["-o", "/x.html", "--", "touch", "ran"], 1, "Permission denied"),
    (["-o", "x.txt", "--", "touch", "ran"], 2, ".pb.gz"),
    (["-F", "0", "--", "touch", "ran"], 2, "-F takes a whole number"),
    (["-d", "nan", "--", "touch", "ran"], 2, "-d takes a number"),
    (["--hold=fast", "--", "touch", "ran"], 2, "preempt, ptrace or none"),
    (["--lable", "a=b", "--", "touch", "ran"], 2, "did you mean '--label'?"),
    (["--keep", "comm=(", "--", "touch", "ran"], 2, "no regular expression"),
    (["--every", "5", "-o", "x.pb.gz", "--", "touch", "ran"], 2, "%t"),
    (["-p", "1", "--", "touch", "ran"], 2, "only one of"),
    ([], 2, "nothing to record"),
])
def test_a_fault_gives_one_message_before_anything_runs(box, arguments, status, message):
    done = box.run(box.unspool, "record", *arguments, status=status)
    assert message in done.stderr
    assert done.stderr.count("unspool: ") == 1
    assert not done.stdout and not os.listdir(box.path)


def test_a_mistyped_command_gets_a_suggestion(box):
    assert "did you mean 'record'?" in box.run(box.unspool, "recrod", status=2).stderr


@pytest.mark.guest
@pytest.mark.sanitize
def test_the_summary_agrees_with_the_profile(box, busy):
    recording = box.record(busy, "burn", 0.5)
    recording.stacks.require(lambda stack: stack.whole and stack.has("main", "work"), 0.9)
    assert recording.figure("samples") == recording.stacks.samples
    sampled = recording.stacks.where(lambda stack: not stack.has("[unsampled]")).samples
    assert recording.seconds("sampled") == pytest.approx(sampled / 999, abs=0.01)
    assert "spin" in recording.stderr and "wrote " in recording.stderr


def test_default_outputs(box, busy):
    box.run(box.unspool, "record", "--", busy, "burn", 0.1)
    assert sorted(os.listdir(box.path)) == ["unspool.html", "unspool.pb.gz"]
    assert live.read_back(box, "unspool.pb.gz").under("work")


def test_the_summary_gives_the_time_in_the_kernel(box, busy):
    recording = box.record(busy, "faults", 0.4)
    assert recording.seconds("in the kernel") > 0.1
    assert "self  kernel   total  hottest functions" in recording.stderr
    assert recording.seconds("CPU time") == pytest.approx(0.4, abs=0.1)


def test_processes_shorter_than_a_period_keep_their_time(box, busy):
    recording = box.record("sh", "-c", f"for i in $(seq 12); do {busy} burn 0.05; done",
                           flags=["-F", 10])
    found = recording.seconds("sampled") + recording.seconds("unsampled")
    assert found == pytest.approx(recording.seconds("CPU time"), abs=0.31)


def test_after_the_duration_the_command_is_waited_for(box, busy):
    unspool = box.start(box.unspool, "record", "-d", 0.2, "-o", "x.folded", "--", busy, "serve", 60)
    live.wait_until((box.path / "x.folded").exists)
    assert unspool.communicate("\n")[0] == "0\n"
    assert unspool.returncode == 7


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_with_a_whole_profile(box, busy, number):
    unspool = box.start("env", "--default-signal", box.unspool, "record", "-o", "x.pb.gz", "--",
                        "sh", "-c", f"echo $$; exec {busy} burn 60")
    live.wait_for_cpu(int(unspool.stdout.readline()), 0.2)
    unspool.send_signal(number)
    assert unspool.wait() == 128 + number
    live.read_back(box, "x.pb.gz").require(lambda stack: stack.has("work"), 0.8)


def test_an_attach_ends_with_its_target(box, busy):
    target = box.start(busy, "serve", 60)
    unspool = box.start(box.unspool, "record", "-p", target.pid, "-F", 999, "-o", "x.pb.gz")
    live.wait_until_sampling(unspool)
    live.wait_for_cpu(target.pid, 0.2)
    target.communicate()
    assert unspool.wait() == 0
    live.read_back(box, "x.pb.gz").require(lambda stack: stack.has("main", "work"), 0.9)


def test_the_status_line_is_for_terminals(box, busy):
    line = f"{box.unspool} record -o x.folded -- {busy} burn 0.7"
    shown = box.run("script", "-qec", line, "/dev/null", env={"TERM": "xterm"}).stdout
    assert "Ctrl-C stops" in shown
    assert "\x1b" not in box.run("sh", "-c", line, env={"TERM": "xterm"}).stderr


def test_a_name_cannot_steer_the_terminal(box):
    program = box.cc("record/workloads/busy.c", "-s", output="a\x1b[2Jb")
    recording = box.record(program, "burn", 0.1)
    assert "a?[2Jb+0x" in recording.stderr and "\x1b" not in recording.stderr


def test_other_signals_are_passed_on(box):
    unspool = box.start(box.unspool, "record", "-o", "x.folded", "--", "sh", "-c",
                        "trap 'exit 7' USR1; echo; while :; do :; done")
    unspool.stdout.readline()
    unspool.send_signal(signal.SIGUSR1)
    assert unspool.wait() == 7 and (box.path / "x.folded").exists()


def test_a_program_that_hides_from_sampling_is_named(box):
    program = box.cc("record/workloads/busy.c")
    program.chmod(0o111)
    assert "setuid or unreadable" in box.record("env", program, "burn", 0.5).stderr
