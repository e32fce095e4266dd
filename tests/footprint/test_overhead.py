"""unspool says what it costs, and lowers a rate that the user did not set."""
import gzip
import re

import pytest

from harness import live, pprof

PHASES = {"first": 1.5, "second": 1.0}


@pytest.fixture
def costly(box):
    return box.cc("footprint/workloads/costly.c"), *PHASES.values(), 30


def lowest_rate(recording):
    return int(re.search(r"as far as (\d+) Hz", recording.stderr)[1])


@pytest.mark.parametrize("sampler, flags", [
    pytest.param("preempt", [], marks=pytest.mark.sanitize),
    ("preempt", ["--wall"]),
    ("ptrace", []),
], ids=["perf", "wall", "ptrace"])
def test_a_lowered_rate_leaves_every_thread_its_time(box, costly, sampler, flags):
    recording = box.record(*costly, flags=[*flags, "-o", "out.pb.gz"], pin_rate=False,
                           env=live.SAMPLERS[sampler][1])
    assert "the overhead is over 5%" in recording.stderr
    assert recording.stacks.samples == recording.figure("samples")
    period = 1 / lowest_rate(recording)
    seconds = {}
    for sample in pprof.read_samples(box.path / "out.pb.gz"):
        if sample.labels.get("state", "on-cpu") == "on-cpu":
            for key in (sample.labels["thread"], *(
                    (sample.labels["thread"], phase) for phase in PHASES if phase in sample.names)):
                seconds[key] = seconds.get(key, 0) + sample.nanoseconds / 1e9
    print(seconds)
    # One had its events by inheritance, and the other had lost its parent, before the change.
    for thread in ("thread", "orphan"):
        assert seconds[thread] == pytest.approx(sum(PHASES.values()), abs=0.1 + 4 * period)
        assert seconds[thread, "second"] == pytest.approx(PHASES["second"], abs=0.25 + 6 * period)


def test_the_noise_of_a_lowered_rate_is_stored(box, costly):
    recording = box.record(*costly, flags=["-o", "out.pb.gz"], pin_rate=False)
    stored = gzip.decompress((box.path / "out.pb.gz").read_bytes())
    repeats = int(re.search(rb"repeats=(\d+)", stored)[1])
    assert 0 < repeats <= recording.figure("samples") * (999 // lowest_rate(recording) - 1)


def test_a_rate_that_the_user_set_is_kept_and_its_overhead_told(box, costly):
    recording = box.record(*costly, via=("/usr/bin/time", "-f", "all %U %S"))
    assert "lowered" not in recording.stderr
    own, target = recording.seconds("unspool used"), recording.seconds("CPU time")
    overhead = float(re.search(r"overhead ([\d.]+)%", recording.stderr)[1])
    assert overhead > 5 and overhead == pytest.approx(100 * own / target, abs=0.2)
    # The workload waits for its orphan's end, but nobody in this tree reaps it.
    together = sum(map(float, re.search(r"all (\S+) (\S+)", recording.stderr).groups()))
    assert own == pytest.approx(together - sum(PHASES.values()), abs=0.25)
