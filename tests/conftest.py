import os
import shutil
import tempfile
from pathlib import Path

import pytest

from guest.machine import GuestBox, Machine
from harness import BUILD, GUEST
from harness.box import Box


@pytest.fixture(scope="session")
def stage():
    """A folder that any user can enter, as the checkout may not be."""
    os.umask(0o022)
    with tempfile.TemporaryDirectory(prefix="unspool-test-") as folder:
        os.chmod(folder, 0o755)
        shutil.copy(BUILD / "unspool", folder)
        yield Path(folder)


@pytest.fixture(scope="session")
def machine(stage):
    machine = Machine(GUEST, stage) if GUEST else None
    yield machine
    if machine:
        machine.stop()


def open_box(stage, machine):
    with tempfile.TemporaryDirectory(dir=stage) as folder:
        box = GuestBox(folder, machine) if machine else Box(folder, stage / "unspool")
        yield box
        box.close()


@pytest.fixture
def box(stage, machine):
    yield from open_box(stage, machine)


@pytest.fixture(scope="module")
def module_box(stage, machine):
    """For builds and recordings that several tests of one file share."""
    yield from open_box(stage, machine)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    report = (yield).get_result()
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"CI allows no skip: {report.longrepr}"


def pytest_unconfigure(config):
    stats = config.pluginmanager.get_plugin("terminalreporter").stats
    passed, failed, errors, skipped = (
        len(stats.get(kind, ())) for kind in ("passed", "failed", "error", "skipped"))
    print(f"{passed} passed, {failed + errors} failed" + f", {skipped} skipped" * bool(skipped))


@pytest.fixture(scope="session")
def programs():
    return {}


def build_once(box, programs, stage, name):
    if name not in programs:
        programs[name] = shutil.move(box.cc(f"record/workloads/{name}.c"), stage / name)
    return programs[name]


@pytest.fixture
def busy(box, programs, stage):
    return build_once(box, programs, stage, "busy")


@pytest.fixture
def deny(box, programs, stage):
    return build_once(box, programs, stage, "deny")


@pytest.fixture
def waits(box, programs, stage):
    return build_once(box, programs, stage, "waits")
