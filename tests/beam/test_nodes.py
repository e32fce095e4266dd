"""Nodes that are attached to, stripped, unknown, asleep or damaged."""
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import beam, conda
from harness.beam import erlang_names
from harness.box import Box


def line_of(path, mark):
    return next(number for number, line in enumerate(path.read_text().splitlines(), 1)
                if line.endswith(mark))


def test_attach_to_elixir_servers(erlang, perf):
    box = erlang.box
    box.need("elixir")
    # Debian's Elixir is compiled for OTP 25, and conda-forge's for later releases.
    elixir = shutil.which("elixir") if erlang.release in ("debian", "25") else (
        conda.install("elixir=1.19", "erlang=29") / "bin/elixir")
    script = box.copy("beam/workloads/shop.exs")
    flags = " ".join([*beam.QUIET, *beam.PERF * perf])
    node = box.start(elixir, "--erl", flags, script.name,
                     env={"PATH": f"{erlang.root}/bin:/usr/bin:/bin"})
    assert node.stdout.readline() == "ready\n", node.stderr.read()
    stacks = box.attach(node.pid, 0.6, flags=("-o", "labelled.pb.gz")).stacks
    node.communicate("\n")
    Path(f"/tmp/perf-{node.pid}.map").unlink(missing_ok=True)

    callers = [f"Shop.Cart.handle_call/3 (shop.exs:{line_of(script, '# in handle_call')})",
               f"Shop.Cart.total/1 (shop.exs:{line_of(script, '# in total')})"]
    stacks.under("Shop.Cart.price/1").require(
        lambda stack: stack.whole and stack.names[0].startswith("proc_lib:init_p")
        and ";".join(callers) in ";".join(stack.frames), 1, samples=10)
    for label, function in (("Shop.Cart", "Shop.Cart.price/1"),
                            ("Shop.Stock.init/1", "Shop.Stock.zählen/2")):
        wanted = stacks.under(function).samples
        assert beam.labelled(box, label).under(function).samples >= max(wanted * 0.9, 10)


def test_stripped_emulator(erlang):
    emulator = erlang.altered(lambda path: subprocess.run(["strip", path], check=True))
    stacks = erlang.record("cases", 150, "bif", "collect", "dirty_collect", erl=emulator).stacks
    stacks.under("cases:bif/0").require(lambda stack: stack.has("erlang:phash2/1"), 0.5)
    for case in ("collect", "dirty_collect"):
        stacks.under(f"cases:{case}/0").require(
            lambda stack: stack.has("[gc]") != stack.has("erts_garbage_collect_nobump"), 0.05)


def test_wall_time_asleep_in_a_nif(erlang):
    recording = erlang.record("cases", 200, "nap", flags=["--wall"])
    times = [list(map(int, line.split()[1:])) for line in recording.stdout.splitlines()
             if line.startswith("times")]
    awake, asleep = map(sum, zip(*times))
    stacks = recording.stacks.where(lambda stack: stack.has("sleep_nif") or stack.has("burn_nif"))
    share = stacks.share(lambda stack: stack.whole and stack.has(
        "cases:entry/2", "cases:nap/0", "native:sleep/1", "sleep_nif"))
    print(f"asleep {share:.1%}; the workload measured {asleep / (awake + asleep):.1%}")
    assert abs(share - asleep / (awake + asleep)) < 0.05, stacks.show()


def test_dump_of_sleeping_schedulers(erlang):
    box = erlang.box
    node = box.start(*erlang.command("cases", 1, "hang"))
    sleepers = (line for line in node.stdout if line == "asleep\n")
    assert next(sleepers) and next(sleepers)
    dump = box.run(box.unspool, "dump", "-p", node.pid).stdout
    node.kill()
    threads = dump.split("\n\n")
    for names in (("sleep_nif", "native:sleep/1", "cases:hang/0", "cases:entry/2"),
                  ("sleep_nif", "native:sleep_dirty/1", "cases:-hang/0-fun-0-/0")):
        assert sum(all(name in thread for name in names) for thread in threads) == 1, dump
    assert "[truncated]" not in dump and "[unverified]" not in dump


@pytest.fixture(scope="module")
def system(stage):
    """Debian's release, in a box of its own."""
    with tempfile.TemporaryDirectory(dir=stage) as folder:
        yield beam.Erlang(Box(folder, stage / "unspool"), modules=["cases", "chains", "native"])


@pytest.mark.parametrize("old, new, message", [
    (b"Erlang/OTP 25%s", b"Erlang/OTP 77%s", "Erlang/OTP 77 (erts 13.1.5) is not one of"),
    (b"[jit:ns%s]", b"[nil:ns%s]", "Erlang/OTP 25 (erts 13.1.5) was built without the JIT"),
    (b"atom_tab\0", b"atom_tub\0", "Erlang/OTP 25 (erts 13.1.5) has an unknown layout"),
], ids=["release", "no-jit", "layout"])
def test_unknown_emulator_gets_native_stacks_and_one_message(system, old, new, message):
    emulator = system.altered(lambda path: path.write_bytes(path.read_bytes().replace(old, new)))
    recording = system.record("cases", 200, "nif", erl=emulator)
    assert recording.stderr.count("native stacks only") == 1 and message in recording.stderr
    assert not recording.stacks.where(erlang_names)
    recording.stacks.under("burn_nif", "burn_leaf").require(lambda stack: stack.verified, 0.8)


def test_ptrace_hold(system):
    stacks = system.record("chains", 700, flags=["--hold=ptrace"]).stacks
    beam.check_chains(stacks, 0.98, samples=100)


@pytest.mark.sanitize
def test_process_that_overwrites_its_structures(system):
    stacks = system.record("cases", 700, "scribble").stacks.under("scribble_nif", "burn_leaf")
    assert stacks.samples >= 300
    assert stacks.under("cases:scribble/0") and stacks.where(lambda stack: not stack.verified)


def test_nif_without_unwind_information(box):
    erlang = beam.Erlang(box, nif_flags=["-fno-asynchronous-unwind-tables"])
    stacks = erlang.record("cases", 200, "nif", flags=("--unwind", "dwarf")).stacks
    stacks.where(lambda stack: stack.verified and stack.names[-1] == "burn_leaf").require(
        lambda stack: not stack.whole and stack.has("cases:entry/2", "cases:nif/0"), 0.95)
