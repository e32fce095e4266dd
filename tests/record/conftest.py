import shutil

import pytest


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
