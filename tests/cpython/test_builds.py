"""The ways in which an interpreter is built, packaged and started."""
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

from harness import PYTHON, conda, cpython
from harness.cpython import frames, names, verified

# conda-forge's Python 3.15 comes without a libpython.
WITH_LIBRARY = cpython.versions(*cpython.VERSIONS[:-1], ci=["3.9"])


def require_spin(recording, *native_root):
    verified(recording.stacks).under("inner").require(
        lambda stack: names(stack)[-3:] == ["<module>", "outer", "inner"] and stack.whole
        and stack.has(*native_root, "outer"), 0.97, samples=100)


def test_stripped(box, python):
    copy = box.path / "python3"
    subprocess.run(["strip", "-o", copy, python.path.resolve()], check=True)
    environment = {"PYTHONHOME": python.config("prefix")}
    stacks = verified(box.record(copy, cpython.workload(box, "cases.py"), cpython.leaves(box),
                                 "finalizers", env=environment).stacks)
    stacks.under("leaf_a").require(lambda stack: stack.has("make_cycles", "[gc]", "work"), 0.97)


def test_zip_application_in_a_venv(box, python):
    box.run(python.path, "-m", "venv", "--without-pip", "--copies", "venv")
    application = box.path / "application.pex"
    application.write_text(f"#!{box.path}/venv/bin/python\n")
    with zipfile.ZipFile(application, "a") as archive:
        archive.write(cpython.workload(box, "spin.py"), "__main__.py")
    application.chmod(0o755)
    recording = box.record(application, env={"LD_LIBRARY_PATH": python.config("LIBDIR")})
    require_spin(recording)
    assert "application.pex/__main__.py" in recording.stacks.show()


@pytest.mark.parametrize("flags", ["-fPIC -pie", "-fno-pic -no-pie"])
@pytest.mark.parametrize("version", WITH_LIBRARY)
def test_embedded_with_a_shared_library(box, version, flags):
    python = cpython.Python.find(version)
    folder = python.config("LIBDIR")
    host = box.cc("cpython/workloads/embed.c", *flags.split(), "-I", python.config("INCLUDEPY"),
                  f"-L{folder}", f"-Wl,-rpath,{folder}", "-lpython" + python.config("LDVERSION"))
    require_spin(box.record(host, cpython.workload(box, "spin.py"),
                            env={"PYTHONHOME": python.config("prefix")}), "host_runs")


def test_embedded_statically_with_nothing_exported(box):
    python = cpython.Python.find("debian")
    archive = Path(python.config("LIBPL")) / python.config("LIBRARY")
    host = box.cc("cpython/workloads/embed.c", "-no-pie", "-fno-lto", "-I",
                  python.config("INCLUDEPY"), archive, "-lm", "-lz", "-lexpat")
    require_spin(box.record(host, cpython.workload(box, "spin.py")), "host_runs")


def record_cases(box, version, *options, env=None):
    python = cpython.Python.find(version)
    recording = box.record(python.path, *options, cpython.workload(box, "cases.py"),
                           cpython.leaves(box), "loop", "calls", "callbacks", env=env)
    Path(f"/tmp/perf-{recording.stdout.split()[1]}.map").unlink(missing_ok=True)
    cpython.require_verified(recording.stacks)
    stacks = verified(recording.stacks)
    stacks.under("hot_loop").require(
        lambda stack: names(stack) == ["<module>", "case_loop", "repeat", "hot_loop"], 0.97, 125)
    stacks.under("leaf_a").require(lambda stack: names(stack).count("descend") == 101, 0.97)
    stacks.where(frames).require(lambda stack: stack.whole, 0.98)
    return stacks


@pytest.mark.parametrize("version", conda.versions("3.13", "3.14", "3.15", ci=["3.15"]))
def test_jit(box, version):
    probe = "import sys\nfor _ in range(99999): pass\nprint(open('/proc/self/maps').read())"
    maps = box.run(cpython.Python.find(version).path, "-c", probe, env={"PYTHON_JIT": "1"}).stdout
    assert "r-xp 00000000 00:00 0 \n" in maps or "cpython:jit" in maps, "nothing was compiled"
    record_cases(box, version, env={"PYTHON_JIT": "1"})


@pytest.mark.parametrize("version", conda.versions(*cpython.VERSIONS[3:], ci=["3.15"]))
def test_perf_trampolines(box, version):
    stacks = record_cases(box, version, "-X", "perf")
    stacks.under("leaf_a").require(lambda stack: "py::" not in ";".join(stack.frames), 1)


def test_depth_limit_keeps_the_innermost_frames(box, python):
    stacks = box.record(python.path, cpython.workload(box, "cases.py"), cpython.leaves(box),
                        "recursion", flags=["--max-depth", 60]).stacks
    verified(stacks).under("leaf_a").require(
        lambda stack: not stack.whole and names(stack)[-3:] == ["recurse", "repeat", "work"], 0.97)


def relabelled_python(box, version_hex):
    """A copy of Debian's interpreter whose Py_Version is wrong."""
    copy = Path(shutil.copy(PYTHON, box.path / "python3"))
    dump = subprocess.run(["objdump", "-T", "-h", copy], check=True, capture_output=True, text=True)
    rows = [line.split() for line in dump.stdout.splitlines()]
    [(address, section)] = ((int(row[0], 16), row[3]) for row in rows if row[-1:] == ["Py_Version"])
    [offset] = (int(row[5], 16) - int(row[3], 16) for row in rows if row[1:2] == [section])
    with open(copy, "r+b") as file:
        file.seek(address + offset)
        file.write(version_hex.to_bytes(4, "little"))
    return copy


@pytest.mark.parametrize("version_hex, message", [
    (0x036300f0, "CPython 3.99.0 ({}) is not supported"),
    (0x030c00b1, "CPython 3.12.0b1 ({}) is not supported"),
    (0x030c01f0, "CPython 3.12.1 ({}) is not laid out as that version should be")])
def test_unknown_layout_gives_native_stacks_and_one_message(box, version_hex, message):
    python = relabelled_python(box, version_hex)
    recording = box.record(python, cpython.workload(box, "spin.py"), env={"PYTHONHOME": "/usr"})
    assert recording.stderr.count(message.format(python)) == 1
    recording.stacks.require(lambda stack: not frames(stack), 1)
    recording.stacks.require(lambda stack: stack.verified and stack.whole, 0.9)
