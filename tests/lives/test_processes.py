"""Processes and threads that come and go."""
import re
import signal

import pytest

from harness.lives import (PHASE_SAMPLES, Attachment, build_twin, record_to_end, require_no_mixup,
                           require_work, start_ready, tell_to_go)


@pytest.fixture(scope="module")
def built(module_box):
    module_box.cc("lives/workloads/lives.c")
    for name in ("alpha", "omega"):
        build_twin(module_box, name)
        build_twin(module_box, name, "-shared", "-fPIC", suffix=".so")
    return module_box


@pytest.mark.sanitize
def test_fork_vfork_and_exec(built):
    stacks = built.record("./lives", "family", "./alpha", "./omega").stacks
    for function in ("parent_work", "forked_work", "vforked_work"):
        require_work(stacks, function, "main", process="lives")
    require_work(stacks, "alpha_work", "main", process="alpha")
    require_work(stacks, "omega_work", "main", process="omega")


def test_hundreds_of_brief_processes(built):
    jobs = [f"{name}-{number}" for number in range(150) for name in ("alpha", "omega")]
    (built.path / "Makefile").write_text("alpha-%:; @./alpha 0.005\nomega-%:; @./omega 0.005\n")
    stacks = built.record("make", "-j8", *jobs).stacks
    for name in ("alpha", "omega"):
        require_work(stacks, f"{name}_work", "main", process=name, samples=750)
    require_no_mixup(stacks)
    stacks.without_bare_ticks().require(lambda stack: stack.whole, 0.97)


def test_hundreds_of_brief_threads_that_change_cpu(built):
    require_work(built.record("./lives", "hoppers").stacks, "hop", process="lives", samples=1000)


def test_threads_born_during_the_attach_are_sampled_once(built):
    recording = record_to_end(built, start_ready(built, "./lives", "relay"))
    require_work(recording.stacks, "runner_work", "run_leg", samples=2 * PHASE_SAMPLES)


@pytest.mark.parametrize("story", ["leader-leaves-early", "leader-leaves-late"])
def test_a_leader_that_exits_before_its_threads(built, story):
    stacks = record_to_end(built, start_ready(built, "./lives", story, "./alpha.so")).stacks
    require_work(stacks, "survivor_work", "survive", process="lives")
    require_work(stacks, "alpha_work", "survive", process="lives")


def test_pid_reuse(built):
    # The setting belongs to the new pid namespace alone.
    # unspool's last thread starts with the command, and must not get that pid.
    turns = ("until grep -qs usp-speed /proc/$PPID/task/*/comm; do :; done; "
             "for twin in alpha omega alpha omega; do echo 999 >/proc/sys/kernel/ns_last_pid; "
             "./$twin 0.1 & echo $!; wait; done")
    recording = built.record("sh", "-ec", turns, via=(
        "unshare", "--user", "--map-root-user", "--pid", "--fork", "--mount-proc"))
    assert recording.stdout.split() == ["1000"] * 4
    for name in ("alpha", "omega"):
        require_work(recording.stacks, f"{name}_work", "main", process=name)
    require_no_mixup(recording.stacks)


def test_a_daemon_is_followed(built):
    attached = record_to_end(built, start_ready(built, "./lives", "daemonize"))
    require_work(attached.stacks, "daemon_work", "main")
    started = built.record("sh", "-c", "./lives daemonize | cat")
    require_work(started.stacks, "daemon_work", "main")


def test_two_thousand_threads(built):
    require_work(record_to_end(built, start_ready(built, "./lives", "crowd")).stacks, "join_crowd")
    require_work(built.record("./lives", "crowd").stacks, "join_crowd")


def test_lost_records_are_counted_and_the_maps_reread(built):
    target = start_ready(built, "./lives", "flood", "./alpha.so", "./omega.so")
    attachment = Attachment(built, target.pid)
    attachment.profiler.send_signal(signal.SIGSTOP)
    tell_to_go(target)
    assert target.stdout.readline() == "ready\n"
    attachment.profiler.send_signal(signal.SIGCONT)
    tell_to_go(target)
    recording = attachment.finish()
    assert int(re.search(r"(\d+) records of mappings", recording.stderr).group(1)) > 1000
    require_no_mixup(recording.stacks)
    require_work(recording.stacks, "omega_work", "call_omega", samples=5 * PHASE_SAMPLES)
