"""`diff`: matching across builds, noise, and the gate."""
import json
import random
import re
from collections import Counter

import pytest

from harness import PYTHON
from harness.formats import MILLISECOND, Pprof

REGRESSION = 3


def diff(box, *arguments, **options):
    return box.run(box.unspool, "diff", *arguments, **options)


def changes(box, *arguments):
    rows = json.loads(diff(box, *arguments, "--json").stdout)["functions"]
    return {row["name"] + (f" ({row['file']})" if row["file"] else ""): row["self"] for row in rows}


def write_pair(box, before, after):
    for name, stacks in (("before", before), ("after", after)):
        (box.path / name).write_text("".join(f"{key} {count}\n" for key, count in stacks.items()))
    return "before", "after"


def test_a_planted_regression_trips_the_gate_and_a_second_run_does_not(box):
    """The new build has another name, other addresses and other lines."""
    old = box.cc("formats/workloads/phases.c", "-g", output="old")
    new = box.cc("formats/workloads/phases.c", "-g", "-DMOVED", output="new")
    for name, program, ms in (("base", old, 400), ("again", old, 400), ("moved", new, 400),
                              ("slow", new, 600)):
        box.run(box.unspool, "record", "-o", f"{name}.pb.gz", "--", program, 1200, ms, 400)
    # The phases take a fixed CPU time, whatever the machine's speed.
    gate = ("--fail-above", 5, "--drift", 0)
    for name in ("again", "moved"):
        print(diff(box, "base.pb.gz", f"{name}.pb.gz", *gate).stdout)
    done = diff(box, "base.pb.gz", "slow.pb.gz", *gate, status=REGRESSION)
    print(done.stdout, done.stderr)
    assert "regression: solve itself grew" in done.stderr
    assert changes(box, "base.pb.gz", "slow.pb.gz")["solve"]["percent"] == pytest.approx(10, abs=4)


def test_table(box):
    pair = write_pair(box, {"job;main;a": 5000, "job;main;b": 4000, "job;main;c": 1000},
                      {"job;main;a": 6000, "job;main;b": 4040, "job;main;c": 700})
    assert diff(box, *pair, "--top", 4).stdout == """\
samples: 10000 before, 10740 after: +7.4%
before: samples 10000, whole 100.0%, verified 100.0%, lost 0
after: samples 10740, whole 100.0%, verified 100.0%, lost 0

SELF BEFORE      AFTER     SELF          TOTAL        LANGUAGE  FUNCTION
       5000       6000   +10.0%         +10.0%        native    a
       1000        700    -3.0%          -3.0%        native    c
       4000       4040    +0.4% noise    +0.4% noise  native    b
          0          0    +0.0%          +7.4%        native    job
... and 1 more; --top 0 shows all
"""


def verified(count, unverified):
    return {"j;f (x.py:1)": count, "j;[unverified];_PyEval_EvalFrameDefault": unverified}


def in_kernel(callers, count):
    return {"j;main;other": 8000, f"j;{callers};[kernel]": count}


def readers(a, b, other):
    return {"j;a;read;[kernel]": a, "j;b;write;[kernel]": b, "j;other": other}


READ = "load (x.py:1);os_read;read"
SPREAD = {f"job;main;step;f{number}": 50 for number in range(100)}


@pytest.mark.sanitize
@pytest.mark.parametrize("before, after, flags, culprit", [
    ({"j;a": 5000, "j;b": 5000}, {"j;a": 6000, "j;b": 5000}, "9.9%", "a itself grew by 10.0%"),
    ({"j;a": 5000, "j;b": 5000}, {"j;a": 6000, "j;b": 5000}, "10", None),
    ({"j;a": 6000, "j;b": 5000}, {"j;a": 5000, "j;b": 5000}, "0", None),
    ({"j;a": 50, "j;b": 50}, {"j;a": 60, "j;b": 50}, "5", None),
    ({"j;a": 5000}, {"j;a": 5000, "j;new": 500}, "5", "new itself"),
    ({"j;a": 5000, "j;b": 5000}, {"j;a": 6000, "j;b": 4000}, "5", "a itself"),
    (SPREAD, dict.fromkeys(SPREAD, 55), "5", "the whole profile grew by 10.0%"),
    (SPREAD, dict.fromkeys(SPREAD, 80), "5", "neither has a reading of its speed"),
    ({"j;a": 9500, "j;b": 500}, {"j;a": 10500, "j;b": 500}, "5", "a itself grew by 10.0%"),
    ({"j;a": 9500, "j;b": 500}, {"j;a": 9500, "j;b": 1500}, "5", "b itself grew by 10.0%"),
    ({"j;a": 9500, "j;b": 500}, {"j;a": 12350, "j;b": 650}, "5", "a itself grew by 28.5%"),
    ({**dict.fromkeys(SPREAD, 950), "job;b": 5000}, {**dict.fromkeys(SPREAD, 1050), "job;b": 5000},
     "5", "the whole"),
    ({"j;a": 8000, "j;b": 2000}, {"j;a": 4000, "j;b": 2000}, "5", None),
    ({**SPREAD, "job;b": 5000}, {**dict.fromkeys(SPREAD, 60), "job;b": 5000}, "5", "the whole"),
    (SPREAD, dict.fromkeys(SPREAD, 100), "1 --relative", None),
    ({**SPREAD, "job;b": 5000}, {**dict.fromkeys(SPREAD, 60), "job;b": 4000}, "5", "its calls"),
    ({"j;a": 5000, "j;b": 5000}, {"j;a": 3000, "j;b": 2000}, "5 --relative", "a itself"),
    ({"j;a": 90000, "j;b": 10000}, {"j;a": 90000, "j;b": 11000}, "5", None),
    ({"j;a": 90000, "j;b": 10000}, {"j;a": 90000, "j;b": 11000}, "5 --focus b", "b itself"),
    (verified(9000, 1000), verified(7000, 3000), "5", None),
    (verified(7000, 3000), verified(9000, 1000), "5", None),
    (verified(7000, 3000), verified(9000, 1000), "5 --language python", None),
    (verified(7000, 3000), {**verified(9000, 1000), "j;g (x.py:1)": 1000}, "5", "g (x.py) itself"),
    (in_kernel(READ, 2000), in_kernel(READ, 3000), "5", "load (x.py) itself grew by 10.0%"),
    (in_kernel(READ, 2000), in_kernel(READ, 3000), "5", "its time in the kernel grew by 10.0%"),
    (in_kernel(READ, 2000), in_kernel(READ, 3000), "5 --language python", "load (x.py) itself"),
    (in_kernel("main;load;read", 2000), in_kernel("main;load;read", 3000), "5", "load itself"),
    (in_kernel("[truncated]", 2000), in_kernel("[truncated]", 3000), "5", "that has no stack grew"),
    (readers(3000, 3000, 4000), readers(3450, 3400, 4000), "5", "grew most for a, by 4.5%"),
    (readers(3000, 3000, 4000), readers(3450, 3400, 3150), "5", "regression: time in the kernel"),
    (readers(3000, 3000, 4000), readers(3450, 3400, 3150), "5", "grew most for a, by 4.5%"),
    ({"j;a": 5000, "j;a;read;[kernel]": 3000, "j;b;write;[kernel]": 2000},
     {"j;a": 4000, "j;a;read;[kernel]": 4000, "j;b;write;[kernel]": 1000}, "5",
     "most for a, by 10"),
    ({"j;a": 8000, "j;[unsampled]": 2000}, {"j;a": 10000}, "5", None),
    ({"j;a": 10000}, {"j;a": 8000, "j;[unsampled]": 2000}, "5", None),
    ({"j;a": 10000}, {"j;a": 10000, "j;[unsampled]": 2000}, "5", "the whole"),
    ({"j;a;[kernel]": 8000, "j;[truncated];[kernel]": 2000}, {"j;a;[kernel]": 10000}, "5", None),
    ({"j;f (x.py:1)": 5000, "j;gemm": 5000}, {"j;f (x.py:1)": 5000, "j;gemm": 6000},
     "5 --language python", "[native code] itself grew by 10.0%"),
    ({"j;old_name;a": 5000}, {"j;new_name;a": 5000}, "1", None),
])
def test_gate(box, before, after, flags, culprit):
    done = diff(box, *write_pair(box, before, after), "--fail-above", *flags.split(),
                status=REGRESSION if culprit else 0)
    assert culprit in done.stderr if culprit else "regression" not in done.stderr


def test_the_gate_says_what_it_cannot_tell(box):
    pair = write_pair(box, {"j;a": 50}, {"j;a": 55})
    assert "can pass as noise" in diff(box, *pair, "--fail-above", 5).stderr
    pair = write_pair(box, {"j;a": 5000, "j;b": 1000}, {"j;a": 10000, "j;b": 2000})
    assert "use --relative" in diff(box, *pair, "--fail-above", 5, status=REGRESSION).stderr
    (box.path / "none.folded").touch()
    assert "no samples" in diff(box, "before", "none.folded", "--fail-above", 5, status=1).stderr


def test_kernel_time_is_in_its_function_s_row(box):
    pair = write_pair(box, in_kernel(READ, 2000), in_kernel(READ, 3000))
    assert """\
SELF BEFORE      AFTER     SELF         KERNEL          TOTAL        LANGUAGE  FUNCTION
       2000       3000   +10.0%         +10.0%         +10.0%        python    load (x.py)
""" in diff(box, *pair).stdout
    found = changes(box, *pair)
    assert (found["load (x.py)"]["percent"], found["[kernel]"]["percent"]) == (10, 0)


def test_the_gate_names_the_function_whose_system_calls_grew(box):
    job = box.copy("formats/workloads/entropy.py")
    for name, seconds in ("before.pb.gz", 0.3), ("after.pb.gz", 0.9):
        box.record(PYTHON, job, seconds, flags=("-o", name))
    said = diff(box, "before.pb.gz", "after.pb.gz", "--fail-above", 5, "--drift", 0,
                status=REGRESSION).stderr
    assert "regression: read_random (entropy.py) itself grew" in said
    assert "its time in the kernel grew" in said


def test_a_culprit_that_only_calls_comes_before_its_callers(box):
    def profile(count):
        leaves = {f"job;main;step;f{number}": count for number in range(100)}
        return {**leaves, "job;main;other": 5000, "job;main": 50 + count, "job;exit": 500}

    assert list(changes(box, *write_pair(box, profile(20), profile(30))))[0] == "step"


def test_noise_alone_is_rarely_significant(box):
    """Seeded draws from one distribution of 300 functions; the design allows 1 diff in 100."""
    generator = random.Random(1)
    stacks = [f"job;part{number % 10};f{number}" for number in range(300)]
    weights = [1 / (1 + number) for number in range(300)]
    alarms = 0
    for _ in range(100):
        pair = write_pair(box, *(Counter(generator.choices(stacks, weights, k=3000)) for _ in "ab"))
        alarms += diff(box, *pair, "--fail-above", 0, status=None).returncode != 0
    print(f"{alarms} false alarms in 100")
    assert alarms <= 2


def test_different_rates_compare_by_time_with_the_noise_of_the_lower(box):
    Pprof(period=10 * MILLISECOND).add("a", 100).add("b", 100).save(box.path / "before")
    Pprof(period=MILLISECOND).add("a", 1200).add("b", 2000).save(box.path / "after")
    found = changes(box, "before", "after")
    assert [(found[name]["percent"], found[name]["significant"]) for name in "ab"] == [
        (10, False), (50, True)]


@pytest.mark.parametrize("old, new, name", [
    ("total (/ci/1/shop.py:12)", "total (/ci/2/shop.py:30)", "total (shop.py)"),
    ("total (manage:12)", "total (manage:30)", "total (manage)"),
    ("total - shop.rb:12", "total - shop.rb:30", "total - shop.rb"),
    ("shop.py:total:12", "shop.py:total:30", "shop.py:total"),
    ("T0:12", "T0:34", "thread"),
    ("solve.constprop.0", "solve.isra.3.cold", "solve"),
    ("solve(int) [clone .part.1]", "solve(int)", "solve(int)"),
    ("shop::sum::h0123456789abcdef", "shop::sum::hfedcba9876543210", "shop::sum"),
    ("libz.so.1.2.11+0x5a40", "libz.so.1.2.13+0x6b00", "libz.so"),
    ("old+0x1100", "new+0x1230", "new"),
    ("0x7f0012", "0x7e9934", "[unknown]"),
    ("0x7f0012 (libz.so.1.2.11)", "0x7e9934 (libz.so.1.2.13)", "libz.so"),
    ("thread (12): worker", "thread (0x7F34): worker", "thread: worker"),
    ('process 12:"python3 a.py"', 'process 34:"python3 a.py"', 'process "python3 a.py"'),
])
def test_matching_across_builds(box, old, new, name):
    pair = write_pair(box, {f"old;main;{old}": 5000}, {f"new;main;{new}": 5000})
    found = changes(box, *pair, "--fail-above", 0)
    assert set(found) == {"new", "main", name}
    assert (found[name]["before"], found[name]["after"]) == (5000, 5000)


def test_a_function_named_like_the_program_keeps_its_name(box):
    pair = write_pair(box, *({f"{name};main;fib": 5000, name: 1} for name in ("fib", "fib2")))
    assert changes(box, *pair, "--fail-above", 0)["fib"]["before"] == 5000
    for name in "fib", "fib2":
        Pprof().add("main;fib", 5000, comm=name).save(box.path / name)
    assert set(changes(box, "fib", "fib2", "--fail-above", 0)) == {"main", "fib"}


@pytest.mark.parametrize("process", ["job", "other"])
@pytest.mark.parametrize("pair", [("text", "pprof"), ("pprof", "text")])
def test_folded_stacks_beside_pprof(box, pair, process):
    Pprof().add("main;solve", 5000, comm="job").save(box.path / "pprof")
    (box.path / "text").write_text(f"{process};main;solve 5000\n")
    assert set(changes(box, *pair, "-o", "x.svg")) == {"main", "solve"}
    assert (box.path / "x.svg").read_text().count("<title>solve") == 1


@pytest.mark.parametrize("stack_count, periods", [(5, [1001001]), (40, range(900000, 1100000))],
                         ids=["clock", "cycles"])
def test_folded_counts_that_are_periods(box, stack_count, periods):
    """stackcollapse-perf adds up the periods of the samples."""
    generator = random.Random(1)

    def profile(a, b):
        counts = {"j;a": a, "j;b": b, **{f"j;f{number}": 1 for number in range(stack_count - 2)}}
        return {stack: sum(generator.choices(periods, k=count)) for stack, count in counts.items()}

    pair = write_pair(box, profile(2000, 2000), profile(2060, 1950))
    assert "look like periods" in diff(box, *pair, "--fail-above", 1, "-o", "x.svg").stderr
    assert re.search(r"<title>a \([^<]*within noise", (box.path / "x.svg").read_text())
    pair = write_pair(box, profile(2000, 2000), profile(2400, 2000))
    assert "a itself" in diff(box, *pair, "--fail-above", 1, status=REGRESSION).stderr


@pytest.mark.parametrize("build_id, names", [("aa11", {"job+0x10", "job+0x20"}), ("bb22", {"job"})])
def test_offsets_are_kept_apart_only_within_one_build(box, build_id, names):
    Pprof().add([0x10], 5).add([0x20], 5).save(box.path / "before")
    Pprof(base=0x800000, build_id=build_id).add([0x10], 5).add([0x20], 5).save(box.path / "after")
    assert set(changes(box, "before", "after")) == names


def test_flame_graphs_are_written_when_the_gate_trips(box):
    pair = write_pair(box, {"old;main;solve.isra.0": 5000}, {"new;main;solve": 6000})
    done = diff(box, *pair, "-o", "x.svg", "-o", "x.html", "--fail-above", 5, status=REGRESSION)
    assert done.stdout == ""
    for name in ("x.svg", "x.html"):
        text = (box.path / name).read_text()
        assert "solve" in text and "isra" not in text


def test_refusals(box):
    Pprof().add("main", 1).save(box.path / "cpu")
    Pprof([("alloc_space", "bytes")]).add("main", 1).save(box.path / "heap")
    assert "unlike units" in diff(box, "cpu", "heap", status=1).stderr
    assert "BEFORE and AFTER" in diff(box, "cpu", status=2).stderr
    assert ".svg or .html" in diff(box, "cpu", "cpu", "-o", "x.folded", status=2).stderr
