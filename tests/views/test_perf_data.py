"""`unspool report` on real recordings by perf, against `perf script`."""
import gzip
import json
import os
import shutil
import struct
import subprocess
import time
from collections import Counter

import pytest

from harness import PYTHON, names
from harness import perf_data as perf
from harness.perf_data import MadeUp
from harness.stacks import Stacks

FUNCTIONS = ["main", "backward", "large", "medium", "small", "leaf"]
CLOCK = ["-e", "cpu-clock:u"]
DWARF = ["--user-callchains", "--call-graph", "dwarf"]
FORMS = {
    "slices": [*CLOCK, *DWARF],
    "chains": [*CLOCK, "--user-callchains", "-g"],
    "no-stacks": CLOCK,
    "compressed": [*CLOCK, *DWARF, "-z"],
    "folder": [*CLOCK, *DWARF, "--threads"],
    "ids-in-records": [*CLOCK, *DWARF, "--buildid-mmap"],
    "events": ["-e", "cpu-clock:u,task-clock:u,page-faults/period=1/u", *DWARF],
    "group": ["-e", "{cpu-clock:u,task-clock:u}", *DWARF, "--sample-cpu", "-d", "--switch-events"],
}
SCRIPT = ["perf", "script", "--no-inline", "-F", "comm,tid,event,ip,sym", "-i"]


def perf_record(box, name, flags, *command, pipe=False):
    box.need("perf")
    with open(box.path / name if pipe else os.devnull, "wb") as stdout:
        box.run("perf", "record", "-q", "-F", 999, "--no-bpf-event", *flags,
                "-o", "-" if pipe else name, "--", *command, stdout=stdout)
    return box.path / name


def perf_script(box, path, event="cpu-clock:u"):
    samples = perf.parse_script(box.run(*SCRIPT, path, "--force").stdout)
    return [sample for sample in samples if sample.event == event]


def report(box, path, *flags, **options):
    """The stacks, and the messages."""
    done = box.run(box.unspool, "report", path, *flags, "-o", "out.folded", **options)
    return Stacks.parse((box.path / "out.folded").read_text(errors="replace")), done.stderr


def report_bytes(box, data, *flags):
    (box.path / "made.data").write_bytes(data)
    return report(box, "made.data", *flags)


def require_agreement(stacks, samples, functions=FUNCTIONS, least=40, roots=perf.ROOTS):
    totals = perf.perf_totals(samples)
    whole = sum(bool(roots & set(sample.names)) for sample in samples)
    ours = stacks.where(lambda stack: stack.whole).samples
    print(f"{len(samples)} samples; whole: perf {whole}, unspool {ours}")
    assert stacks.samples == len(samples) >= least and ours >= whole
    for name in functions:
        # One sample apart at most: perf can lose a stack at the edge of a function.
        assert stacks.under(name).samples == pytest.approx(totals[name], rel=0.01, abs=1), name


@pytest.fixture(scope="module")
def phases(module_box):
    return module_box.cc("views/workloads/phases.c", "-fno-omit-frame-pointer")


@pytest.fixture(scope="module")
def recordings(module_box, phases):
    made = {}

    def recording(form, pipe=False):
        name = f"{form}-{'pipe' if pipe else 'file'}.data"
        if name not in made:
            made[name] = perf_record(module_box, name, FORMS[form], phases, 200, pipe=pipe)
        return made[name]

    return recording


@pytest.mark.parametrize("form, pipe", [
    *((form, False) for form in FORMS if form != "slices"),
    pytest.param("slices", False, marks=pytest.mark.sanitize), ("slices", True), ("events", True)])
def test_agrees_with_perf(module_box, recordings, form, pipe):
    path = recordings(form, pipe)
    stacks, _ = report(module_box, path)
    roots = perf.CHAIN_ROOTS if form == "chains" else perf.ROOTS
    require_agreement(stacks, perf_script(module_box, path), roots=roots)
    assert stacks.under("leaf").samples > 0.8 * stacks.samples
    if form == "no-stacks":
        assert not any(stack.whole for stack in stacks.under("leaf"))
    else:
        assert stacks.under("backward", "large", "leaf") and stacks.under("main", "small", "leaf")


def test_compile_agrees_with_perf(box):
    box.need("g++")
    (box.path / "job.cc").write_text("#include <map>\nint f() { return std::map<int, int>()[1]; }")
    path = perf_record(box, "cc.data", FORMS["slices"], "g++", "-O2", "-c", "job.cc")
    stacks, _ = report(box, path)
    functions = ["toplev::main", "c_parse_file", "symbol_table::compile"]
    samples = perf_script(box, path)
    assert stacks.samples == len(samples) and stacks.under(*functions[:2]).samples > 10
    # Its stacks outgrow the slice, and perf gives up on some sooner.
    totals = perf.perf_totals(samples)
    assert all(stacks.under(name).samples >= totals[name] for name in functions)
    require_agreement(stacks, samples, functions=[])
    prefixes = ("ggc_", "_cpp_", "cp_", "ht_", "lookup_")
    leaves = sum(sample.names[0].startswith(prefixes) for sample in samples if sample.names)
    ours = stacks.where(lambda stack: stack.names[-1].startswith(prefixes)).samples
    assert leaves > 0 and ours == pytest.approx(leaves, abs=2)


def test_attached(module_box, phases):
    target = module_box.start(phases, 600_000)
    path = perf_record(module_box, "attached.data", [*FORMS["slices"], "-p", target.pid],
                       phases, 300)
    target.kill()
    stacks, _ = report(module_box, path)
    require_agreement(stacks, perf_script(module_box, path), least=10)
    assert {stack.process for stack in stacks} == {"phases"}


@pytest.mark.parametrize("pipe", [False, True])
def test_standard_input(module_box, recordings, pipe):
    path = recordings("slices", pipe)
    with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as cat:
        assert report(module_box, "-", stdin=cat.stdout) == report(module_box, path)


@pytest.mark.sanitize
def test_newer_compressed_records(module_box, recordings):
    """Debian's perf writes only the older kind, so its data is packed again, in odd pieces."""
    path, repacked = recordings("compressed", pipe=True), [perf.PIPE_HEADER]
    for kind, record in perf.split_records(path.read_bytes()[len(perf.PIPE_HEADER):]):
        pieces = [record[at:at + 1001] for at in range(8, len(record), 1001)]
        repacked += [perf.record(perf.COMPRESSED2, struct.pack("<Q", len(piece)) + piece)
                     for piece in pieces] if kind == perf.COMPRESSED else [record]
    assert any(record[0] == perf.COMPRESSED2 for record in repacked)
    stacks, messages = report_bytes(module_box, b"".join(repacked))
    assert (stacks, messages) == report(module_box, path)
    assert stacks.under("main", "large", "leaf").samples > 20


def test_each_event_can_be_chosen(module_box, recordings):
    path = recordings("events")
    assert "--event picks another: task-clock:u (" in report(module_box, path)[1]
    stacks, _ = report(module_box, path, "--event", "task-clock")
    require_agreement(stacks, perf_script(module_box, path, "task-clock:u"))
    faults = perf_script(module_box, path, "page-faults/period=1/u")
    assert report(module_box, path, "--event", "page-faults")[0].samples == len(faults) > 0
    done = module_box.run(module_box.unspool, "report", path, "-e", "cycles", status=1)
    assert "no event 'cycles', only cpu-clock:u, task-clock:u" in done.stderr


def test_members_of_a_group_that_its_leader_samples(module_box, busy):
    flags = ["-e", "{cpu-clock,task-clock,page-faults}:Su", "--no-inherit"]
    path = perf_record(module_box, "leader.data", flags, busy, "faults", 0.3)
    script = module_box.run("perf", "script", "-F", "period,event", "-fi", path).stdout
    for event in ("cpu-clock", "task-clock", "page-faults"):
        counts = [int(count) for count, name in map(str.split, script.splitlines())
                  if name.startswith(event)]
        table = json.loads(module_box.run(module_box.unspool, "report", path, "-e", event,
                                          "--json").stdout)
        assert (table["samples"], table["total"]) == (len(counts), sum(counts)) and counts


def test_timeline(module_box, recordings):
    path = recordings("slices")
    module_box.run(module_box.unspool, "report", path, "-o", "out.firefox.json")
    threads = json.loads((module_box.path / "out.firefox.json").read_text())["threads"]
    script = module_box.run("perf", "script", "-F", "tid,time", "--ns", "-G", "-fi", path).stdout
    times = [(tid, float(at[:-1])) for tid, at in map(str.split, script.splitlines())]
    assert len(threads) == 2
    for thread in threads:
        assert thread["samples"]["time"] == pytest.approx(
            [1000 * (at - times[0][1]) for tid, at in times if tid == thread["tid"]], abs=0.01)


@pytest.mark.sanitize
@pytest.mark.parametrize("size_is_written", [True, False])
def test_cut_off_file_gives_its_whole_records(module_box, recordings, size_is_written):
    file = bytearray(recordings("slices").read_bytes())
    data = perf.data_section(file)
    del file[(data.start + data.stop) // 2 + 3:]
    if not size_is_written:
        file[48:56] = bytes(8)
    stacks, messages = report_bytes(module_box, file)
    kinds = Counter(kind for kind, _ in perf.split_records(file[data.start:]))
    assert stacks.samples == kinds[perf.SAMPLE] > 20 and "made.data is cut off" in messages
    assert stacks.under("main", "large", "leaf")


@pytest.mark.parametrize("data, message", [
    (perf.MAGIC, "its header is cut off or damaged"),
    (perf.MAGIC + bytes(200), "its header is cut off or damaged"),
    (perf.MAGIC[::-1] + bytes(200), "big-endian"),
    (perf.PIPE_HEADER, "it describes no event")], ids=["magic", "zeros", "swapped", "empty"])
def test_unusable_input(box, data, message):
    (box.path / "bad.data").write_bytes(data)
    done = box.run(box.unspool, "report", "bad.data", status=1)
    assert "bad.data: " in done.stderr and message in done.stderr


def test_damage_ends_the_reading(box):
    good = MadeUp.START + MadeUp.sample([1], 1) + perf.record(perf.SAMPLE, b"short")
    stacks, messages = report_bytes(box, good + bytes(8) + MadeUp.sample([1], 2))
    assert stacks.samples == 1 and f"damaged near byte {len(good)}" in messages
    assert "malformed records left out: 1" in messages


def test_binaries_are_found_by_build_id_and_no_other_is_used(box):
    program = box.cc("views/workloads/phases.c")
    path = perf_record(box, "perf.data", FORMS["slices"], program, 100)
    expected, _ = report(box, path)
    assert expected.under("main", "large", "leaf")
    kept = box.path / "root" / program.relative_to("/")
    kept.parent.mkdir(parents=True)
    program.rename(kept)
    box.cc("views/workloads/phases.c", "-Dleaf=impostor")
    assert report(box, path) == (expected, "")
    shutil.rmtree(box.path / ".debug")
    assert report(box, path, "--sysroot", "root") == (expected, "")
    assert report(box, path, "--debug-dir", kept.parent) == (expected, "")
    assert "--sysroot rot: there is no such folder" in report(box, path, "--sysroot", "rot")[1]
    stacks, messages = report(box, path, "--sysroot", "/")
    assert stacks.samples == expected.samples and str(program) in messages
    assert not stacks.under("impostor") and not stacks.under("large")


def test_inlined_calls_are_frames_unless_turned_off(box):
    program = box.cc("views/workloads/phases.c", "-g", "-Dnoinline=always_inline", "-w")
    path = perf_record(box, "perf.data", FORMS["slices"], program, 100)
    assert report(box, path)[0].under("main", "large", "leaf")
    plain, _ = report(box, path, "--no-inline")
    assert plain.under("main") and not plain.under("leaf")


def test_without_build_ids_a_rewritten_binary_is_not_used(box):
    program = box.cc("views/workloads/phases.c")
    path = perf_record(box, "perf.data", FORMS["slices"], program, 100, pipe=True)
    assert report(box, path)[0].under("leaf")
    other = box.cc("views/workloads/phases.c", "-Dleaf=impostor", output="other")
    program.write_bytes(other.read_bytes())
    stacks, messages = report(box, path)
    assert not stacks.under("impostor") and str(program) in messages


def need_times_of_birth(box):
    if box.run("stat", "-c", "%W", ".").stdout == "0\n":
        pytest.skip("this file system keeps no times of birth")


def test_a_binary_replaced_during_the_recording_lends_no_names(box):
    need_times_of_birth(box)
    program = box.cc("views/workloads/phases.c")
    box.cc("views/workloads/phases.c", "-Dleaf=successor", output="next")
    path = perf_record(box, "perf.data", FORMS["slices"], "sh", "-c",
                       "./phases 100; mv -f next phases; ./phases 100")
    stacks, messages = report(box, path)
    assert f"{program} was replaced during the recording" in messages
    assert 0.2 * stacks.samples < stacks.under("successor").samples < 0.8 * stacks.samples


def test_says_that_an_interpreter_shows_native_stacks(box):
    path = perf_record(box, "perf.data", FORMS["slices"], PYTHON, "-c", "sum(range(10 ** 7))")
    stacks, messages = report(box, path)
    assert "the stacks are native" in messages and all(stack.verified for stack in stacks)
    assert stacks.under("_PyEval_EvalFrameDefault")


@pytest.mark.parametrize("form", ["dwarf", "fp"])
def test_arm64_recording(box, form):
    folder = box.copy("views/fixtures/arm64")
    data = gzip.decompress((folder / f"{form}.data.gz").read_bytes())
    script = gzip.decompress((folder / f"{form}.script.gz").read_bytes()).decode()
    stacks, _ = report_bytes(box, data, "--debug-dir", folder)
    # From a slice, perf gets no further than the first return address that is signed.
    require_agreement(stacks, perf.parse_script(script), ["most", "rest", "leaf"])
    assert all(stack.whole for stack in stacks)
    assert stacks.under("_start", "run", "most", "leaf").samples > 0.6 * stacks.samples
    # Cut off, it names neither its architecture nor a build id.
    shutil.copytree(folder, box.path / "root/tmp")
    assert report_bytes(box, data[:perf.data_section(data).stop], "--sysroot", "root")[0] == stacks


def test_records_are_ordered_across_rounds(box):
    end = perf.record(perf.FINISHED_ROUND, b"")
    stacks, _ = report_bytes(box, b"".join([
        MadeUp.START, MadeUp.comm(b"old", 1), end, MadeUp.sample([1], 30), end,
        MadeUp.comm(b"new", 20), MadeUp.sample([1], 10), end]))
    assert {stack.process: count for stack, count in stacks.items()} == {"old": 1, "new": 1}


def made_up_leaf(box, build_id="sha1"):
    """A program, and the records of its mapping and of a sample in `leaf`."""
    program = box.cc("views/workloads/phases.c", f"-Wl,--build-id={build_id}")
    base = 0x10000000
    return (program, MadeUp.mmap(bytes(program), base, 0x10000, 0, 0),
            MadeUp.sample([base + names.extents(program)["leaf"].start], 5))


def test_what_perf_makes_up_counts_for_the_samples_before_it(box):
    """With --overwrite or --tail-synthesize, it describes the running processes last."""
    _, mapping, sample = made_up_leaf(box)
    assert "perf did not record what their process had mapped: 1" in report_bytes(
        box, MadeUp.START + sample)[1]
    stacks, messages = report_bytes(
        box, MadeUp.START + sample + MadeUp.comm(b"job", 0) + mapping, "--sysroot", "/")
    assert [(stack.process, stack.names[-1]) for stack in stacks] == [("job", "leaf")]
    assert not messages


@pytest.mark.parametrize("size", [8, 16, 20])
def test_build_ids_that_an_old_perf_padded(box, size):
    build_id = b"\xab" * (size - 1) + b"\0"
    program, mapping, sample = made_up_leaf(box, f"0x{build_id.hex()}")
    entry = perf.record(perf.BUILD_ID, bytes(4) + build_id.ljust(24, b"\0") + bytes(program)
                        + b"\0")
    assert report_bytes(box, MadeUp.START + entry + mapping + sample)[0].under("leaf")


def test_files_that_perf_inject_makes_of_jit_code(box):
    """They are many, and it gives each the generation 1."""
    program = box.cc("views/workloads/phases.c")
    leaf, records = names.extents(program)["leaf"].start, [MadeUp.START]
    for number in range(1, 101):
        path, base = shutil.copy(program, box.path / f"jitted-{number}.so"), number << 20
        records += [MadeUp.mmap2(path, base, number, generation=1),
                    MadeUp.sample([base + leaf], number)]
    (box.path / "made.data").write_bytes(b"".join(records))
    done = box.run("prlimit", "--nofile=50:500", box.unspool, "report", "made.data", "-o", "-")
    assert Stacks.parse(done.stdout).under("leaf").samples == 100


@pytest.mark.parametrize("age_s, inode_error, is_named", [(0, 0, True), (600, 0, False),
                                                          (0, 1, False)])
def test_our_vdso_stands_in_for_a_nameless_host_only_in_its_boot(box, age_s, inode_error, is_named):
    need_times_of_birth(box)
    now, vdso = time.monotonic_ns() + age_s * 10 ** 9, 0x7f0000000000
    data = b"".join([MadeUp.START, MadeUp.mmap2(box.path, 1 << 20, now, inode_error=inode_error),
                     MadeUp.mmap(b"[vdso]", vdso, 0x2000, 0, now), MadeUp.sample([vdso + 1], now)])
    assert ("missing for [vdso]" not in report_bytes(box, data)[1]) == is_named


def test_lost_samples_are_counted(box):
    lost = MadeUp.timed(perf.LOST, struct.pack("<QQ", 0, 41), 2)
    (box.path / "made.data").write_bytes(MadeUp.START + MadeUp.sample([1], 1) + lost)
    assert "lost 41" in box.run(box.unspool, "report", "made.data").stdout


def test_kernel_of_another_boot_is_named_from_perfs_cache(box):
    text, build_id, name = 0xffffffff91000000, bytes(range(20)), b"[kernel.kallsyms]"
    data = b"".join([
        MadeUp.START, perf.record(perf.BUILD_ID, bytes(4) + build_id + bytes(4) + name + b"\0"),
        MadeUp.mmap(name + b"_text", text, 0x1000, text, 0, perf.KERNEL),
        MadeUp.sample([text + 0x110, text + 0x210, text + 0x5010], 1, perf.KERNEL)])
    stacks, messages = report_bytes(box, data)
    assert [stack.frames for stack in stacks] == [("[kernel]_[k]",) * 3]
    assert "kernel frames have no names" in messages
    cache = box.path / ".debug" / name.decode() / build_id.hex()
    cache.mkdir(parents=True)
    (cache / "kallsyms").write_text(
        "ffffffff81000000 T _text\nffffffff81000100 T callee\nffffffff81000200 T caller\n"
        "ffffffff81005000 t moved_by_itself\t[module]\n")
    assert [stack.frames for stack in report_bytes(box, data)[0]] == [
        ("[kernel]_[k]", "caller_[k]", "callee_[k]")]


def test_memory_does_not_grow_with_the_input(box):
    def peak_kib(rounds):
        child = box.start(box.unspool, "report", "-", "-j", 2, "-o", "out.speedscope.json")
        child.stdin.buffer.write(MadeUp.START)
        for at in range(1, rounds + 1):
            child.stdin.buffer.write(MadeUp.sample(range(1, 100), at) * 500
                                     + perf.record(perf.FINISHED_ROUND, b""))
        child.stdin.flush()
        with open(f"/proc/{child.pid}/status") as status:
            peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
        child.communicate()
        file = json.loads((box.path / "out.speedscope.json").read_text())
        assert len(file["profiles"][0]["samples"]) == 500 * rounds
        return peak

    small, large = peak_kib(40), peak_kib(400)
    print(f"peak: {small} KiB for 17 MB of input, {large} KiB for 170 MB")
    assert large < small + 10_000
