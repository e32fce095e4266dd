"""Children of every kind, and an exec into another version."""
from pathlib import Path

import pytest

from harness import PYTHON, cpython
from harness.cpython import names, verified

PROFILE = "processes.pb.gz"


@pytest.fixture(scope="module")
def stacks(module_box, python):
    box = module_box
    return verified(box.record(python.path, cpython.workload(box, "processes.py"),
                               cpython.leaves(box), PYTHON, flags=["-o", PROFILE]).stacks)


@pytest.mark.parametrize("way, through", [
    ("fork", "popen_fork.py"), ("forkserver", "forkserver.py"), ("spawn", "spawn.py"),
    ("raw_fork", "fork_and_call"), ("parent", "processes.py")])
def test_each_process_has_its_own_frames(stacks, way, through):
    stacks.under(f"in_{way}", "leaf_a").require(
        lambda stack: names(stack)[-3:] == ["named", f"in_{way}", "burn"]
        and through in ";".join(stack.frames), 0.97)


def test_no_process_lacks_its_frames(stacks):
    stacks.under("leaf_a").require(
        lambda stack: any(name.startswith("in_") for name in names(stack)), 0.995)


def test_short_lived_process(stacks):
    stacks.under("in_short_life", "leaf_a").require(
        lambda stack: names(stack) == ["<module>", "in_short_life"], 0.97, samples=100)


def test_exec_into_another_version(module_box, stacks, python):
    for function, label in (("in_parent", python.label),
                            ("in_exec", cpython.Python.find("debian").label)):
        labelled = cpython.labelled(module_box, PROFILE, f"interpreter={label}")
        assert labelled.under(function).samples == stacks.under(function).samples > 50


def test_threads_in_a_pid_namespace_without_robust_lists(box, python):
    """As under musl in a container: no id that the kernel gives matches one in a thread state."""
    if box.run("unshare", "-Upf", "true", status=None).returncode:
        pytest.skip("user namespaces are not allowed")
    stacks = verified(box.record("unshare", "-Upf", python.path, cpython.workload(box, "twins.py"),
                                 cpython.leaves(box)).stacks)
    for name in "ab":
        stacks.under(f"leaf_{name}").require(
            lambda stack: names(stack)[-2:] == [f"twin_{name}", "burn"], 1)


def test_a_program_that_sleeps_three_quarters(box, python):
    recording = box.record(python.path, cpython.workload(box, "doze.py"), cpython.leaves(box), 10,
                           flags=["--wall"])
    # Samples in the leaf count even if they are unverified.
    stacks = recording.stacks.where(lambda stack: stack.has("doze") or stack.has("leaf_a"))
    asleep = stacks.share(
        lambda stack: stack.whole and names(stack) == ["<module>", "doze", "rest"])
    print(f"{asleep:.1%} asleep; by its own clock {float(recording.stdout):.1%}")
    assert asleep == pytest.approx(float(recording.stdout), abs=0.05), stacks.show()


@pytest.mark.parametrize("via", [(), ("unshare", "-Upf")], ids=["plain", "namespace"])
def test_dump_of_waiting_threads(box, python, via):
    if via and box.run(*via, "true", status=None).returncode:
        pytest.skip("user namespaces are not allowed")
    child = box.start(*via, python.path, cpython.workload(box, "twins.py"), cpython.leaves(box))
    assert [child.stdout.readline() for _ in "ab"] == ["waiting\n"] * 2
    pid = Path(f"/proc/{child.pid}/task/{child.pid}/children").read_text() if via else child.pid
    threads = box.run(box.unspool, "dump", "-p", int(pid)).stdout.split("\n\n")
    for name, other in ("ab", "ba"):
        [thread] = (text for text in threads if f"twin_{name} (" in text)
        assert "burn (" in thread and f"twin_{other}" not in thread
