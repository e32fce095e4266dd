"""The name of a file may come to stand for another, or stand for another elsewhere."""
import os
import shutil

import pytest

from harness.box import NOBODY
from harness.lives import build_twin, record_to_end, require_no_mixup, require_work, start_ready

NAMESPACES = ("unshare", "--user", "--map-root-user", "--mount", "--pid", "--fork", "sh", "-ec")


@pytest.fixture(scope="module", params=["sha1", "none"], ids=["build id", "inode"])
def originals(request, module_box):
    module_box.cc("lives/workloads/lives.c")
    for name in ("alpha", "omega"):
        build_twin(module_box, name, f"-Wl,--build-id={request.param}")
        build_twin(module_box, name, f"-Wl,--build-id={request.param}", "-shared", "-fPIC",
                   suffix=".so")
    return module_box.path


@pytest.fixture
def twins(box, originals):
    for file in originals.iterdir():
        copy = shutil.copy(file, box.path)
        if os.geteuid() == 0:
            os.chown(copy, NOBODY, NOBODY)
    return box


def require_only_alpha(stacks, *callers):
    require_work(stacks, "alpha_work", *callers)
    assert not stacks.under("omega_work")


@pytest.mark.parametrize("story", ["swap-libraries", "swap-in-a-crowd"])
def test_another_library_at_the_same_address(twins, story):
    recording = twins.record("./lives", story, "./alpha.so", "./omega.so")
    addresses = recording.stdout.split()
    assert set(addresses[::2]) & set(addresses[1::2])
    require_no_mixup(recording.stacks)
    for name in ("alpha", "omega"):
        require_work(recording.stacks, f"{name}_work", "main", f"call_{name}")


@pytest.mark.parametrize("change", ["rm alpha", "mv omega alpha", "cp omega alpha", ": >alpha"])
def test_changed_right_after_the_run(twins, change):
    require_only_alpha(twins.record("sh", "-ec", f"./alpha 0.2; {change}").stacks, "main")


@pytest.mark.parametrize("change", ["cp omega alpha", "rm alpha; cp omega alpha"])
def test_two_programs_by_one_name(twins, change):
    stacks = twins.record("sh", "-ec", f"./alpha 0.2; {change}; ./alpha 0.2").stacks
    require_work(stacks, "alpha_work", "main")
    require_work(stacks, "omega_work", "main")


def test_program_replaced_before_the_attach(twins):
    target = start_ready(twins, "./alpha", 0.2, "wait")
    (twins.path / "omega").rename(twins.path / "alpha")
    require_only_alpha(record_to_end(twins, target).stacks, "main")


def test_library_replaced_before_the_attach(twins):
    library = (twins.path / "alpha.so").rename(twins.path / "odd\nname (deleted).so")
    target = start_ready(twins, "./lives", "hold-library", library)
    (twins.path / "omega.so").rename(library)
    require_only_alpha(record_to_end(twins, target).stacks, "main", "call_alpha")


MOUNTS = {
    "bind": "mount --bind alpha.so omega.so",
    "overlay": "mkdir a b c; mount -t tmpfs none a; cp alpha.so a/omega.so; "
               "mount -t overlay -o lowerdir=a:b none c; mount --bind c/omega.so omega.so",
}


@pytest.mark.parametrize("mounts", MOUNTS)
@pytest.mark.parametrize("attach", [False, True], ids=["command", "attach"])
def test_the_same_path_names_another_file_outside(twins, mounts, attach):
    command = (*NAMESPACES, f"{MOUNTS[mounts]}; exec ./lives hold-library ./omega.so")
    recording = (record_to_end(twins, start_ready(twins, *command)) if attach
                 else twins.record(*command))
    require_only_alpha(recording.stacks, "main", "call_alpha")
