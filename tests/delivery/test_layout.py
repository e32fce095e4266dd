import subprocess

import pytest

from harness import PYTHON, ROOT


@pytest.mark.parametrize("path, header, fault", [
    ("unwind/a.c", "target/space.h", ""),
    ("target/a.c", "unwind/arch.h", "target/ may not use unwind/"),
    ("include/profile/a.h", "target/space.h", "profile/ may not use target/"),
    ("tools/a.c", "../collector/plan.h", "private to another folder"),
])
def test_the_check_of_includes(tmp_path, path, header, fault):
    for name in (path, "include/target/space.h", "include/unwind/arch.h"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f'#include "{header}"\n')
    done = subprocess.run([PYTHON, ROOT / "tools/check_includes.py", path], cwd=tmp_path,
                          capture_output=True, text=True)
    assert fault in done.stderr and done.returncode == bool(fault)
