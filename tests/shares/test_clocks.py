"""The time in a profile, and in the summary, is the time by the kernel's clocks."""
import re
import signal

import pytest

from harness import PYTHON, live, pprof

SUMMARY = re.compile(
    r"CPU time ([\d.]+) s, sampled ([\d.]+) s, in the kernel ([\d.]+) s, unsampled ([\d.]+) s")


def seconds(samples, test=lambda sample: True):
    return sum(sample.nanoseconds for sample in samples if test(sample)) / 1e9


def require_clocks(box, lines, hz):
    samples = pprof.read_samples(box.path / "out.pb.gz")
    clocks = {name: (int(tid), float(clock)) for name, tid, clock in map(str.split, lines)}
    assert set(clocks) == {"busy", "napping", "in_kernel"}
    for name, (tid, clock) in clocks.items():
        found = seconds(samples, lambda sample: sample.tid == tid)
        missed = seconds(samples, lambda sample: sample.tid == tid and is_unsampled(sample))
        print(f"{name}: {found:.3f} s, of which {missed:.3f} unsampled; its clock {clock:.3f} s")
        assert found == pytest.approx(clock, rel=0.02, abs=3 / hz), name
        # The rule would also hold if nothing were sampled. Allow for the noise of 100 samples.
        assert missed < 0.4 * clock, name


def is_unsampled(sample):
    return "[unsampled]" in sample.names


def attach_while_it_prints(box, target, lines, *flags):
    """Lets the target go once it is sampled. Returns what it then prints, and the summary."""
    assert target.stdout.readline() == "ready\n"
    unspool = box.start(box.unspool, "record", "-p", target.pid, "-o", "out.pb.gz", *flags)
    live.wait_until_sampling(unspool)
    print(file=target.stdin, flush=True)
    printed = [target.stdout.readline() for _ in range(lines)]
    unspool.send_signal(signal.SIGINT)
    summary = unspool.communicate()[1]
    print(summary)
    assert unspool.returncode == 0
    return printed, summary


def test_each_thread_of_a_command_has_the_time_of_its_clock(box):
    recording = box.record(box.cc("shares/workloads/threads.c"), 1, flags=["-o", "out.pb.gz"],
                           input="\n")
    require_clocks(box, recording.stdout.splitlines()[1:], 999)
    for stack in recording.stacks.under("[unsampled]"):
        assert stack == ("threads", (), ("[unsampled]",))


@pytest.mark.parametrize("hz, flags", [(99, ()), (999, ("-F", 999))], ids=["default", "999"])
def test_each_attached_thread_has_the_time_of_its_clock(box, hz, flags):
    target = box.start(box.cc("shares/workloads/threads.c"), 1)
    require_clocks(box, attach_while_it_prints(box, target, 3, *flags)[0], hz)


@pytest.mark.parametrize("fate", ["reaped", "unreaped"])
def test_the_summary_counts_a_child_that_has_ended(box, fate):
    target = box.start(PYTHON, box.copy("shares/workloads/late_reaper.py"), fate)
    [truth], summary = attach_while_it_prints(box, target, 1, "-F", 999)
    assert SUMMARY.search(summary), summary
    cpu, sampled, kernel, unsampled = map(float, SUMMARY.search(summary).groups())
    samples = pprof.read_samples(box.path / "out.pb.gz")
    # The kernel gives a reaped child's time in steps of 10 ms, and the summary rounds.
    assert cpu == pytest.approx(float(truth), abs=0.03)
    assert seconds(samples) == pytest.approx(cpu, abs=0.02)
    assert sampled + unsampled == pytest.approx(cpu, abs=0.02)
    assert seconds(samples, is_unsampled) == pytest.approx(unsampled, abs=0.01)
    assert 0.3 * cpu < kernel <= cpu
