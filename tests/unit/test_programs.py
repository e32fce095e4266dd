"""Runs each C test program."""
import subprocess
from pathlib import Path

import pytest

from harness import BUILD, ROOT


@pytest.mark.sanitize
@pytest.mark.parametrize("name", sorted(p.stem for p in Path(__file__).parent.glob("test_*.c")))
def test_program(name):
    done = subprocess.run([BUILD / "tests/unit" / name], cwd=ROOT, capture_output=True)
    output = (done.stdout + done.stderr).decode(errors="replace")
    if done.returncode == 77:
        pytest.skip(output)
    assert done.returncode == 0, output
