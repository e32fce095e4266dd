"""Runtimes from conda-forge, installed on first use where micromamba is on the PATH."""
import fcntl
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

# Outside the tree and the home folder: the unprivileged user must reach it.
PREFIXES = Path(os.environ.get("UNSPOOL_RUNTIMES_DIR", f"/var/tmp/unspool-runtimes-{os.getuid()}"))


def versions(*all_versions, ci):
    """Marked parameters for all versions, or with UNSPOOL_RUNTIMES=ends only for those in `ci`."""
    chosen = ci if os.environ.get("UNSPOOL_RUNTIMES") == "ends" else all_versions
    return [pytest.param(version, marks=pytest.mark.runtimes) for version in chosen]


def install(*specs):
    """Returns the prefix of an environment with these packages, such as "ruby=3.4"."""
    prefix = PREFIXES / re.sub(r"[^\w.]+", "-", " ".join(specs))
    complete = prefix / ".complete"
    if complete.exists():
        return prefix
    if not shutil.which("micromamba"):
        pytest.skip("micromamba is not on the PATH")
    PREFIXES.mkdir(parents=True, exist_ok=True)
    with open(PREFIXES / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            shutil.rmtree(prefix, ignore_errors=True)
            subprocess.run(["micromamba", "create", "-qy", "-r", PREFIXES / "root", "-p", prefix,
                            "--override-channels", "-c", "conda-forge", *specs], check=True)
            complete.touch()
    return prefix
