"""The committed tables are what the generator makes of each version's headers."""
import subprocess

import pytest

from harness import PYTHON, ROOT, conda, cpython


# Debian's headers serve one architecture unless both of its libpython3-dev are installed.
@pytest.mark.parametrize("version", conda.versions(*cpython.VERSIONS, ci=cpython.ENDS))
def test_table_matches_the_headers(box, version):
    box.need("x86_64-linux-gnu-gcc", "aarch64-linux-gnu-gcc")
    subprocess.run([PYTHON, ROOT / "tools/layouts/cpython.py", "--output", box.path,
                    cpython.Python.find(version).config("INCLUDEPY")], check=True)
    made, kept = (folder.joinpath(f"{version}.inc").read_text().splitlines()[1:]
                  for folder in (box.path, ROOT / "interp/cpython/layouts"))
    assert made == kept
