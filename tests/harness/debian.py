"""Debian packages that must not be installed, unpacked on first use."""
import fcntl
import shutil
import subprocess

import pytest

from harness.conda import PREFIXES


def unpack(*packages):
    """Returns a folder that holds these packages' files, without their dependencies."""
    root = PREFIXES / f"debian-{packages[0]}"
    complete = root / ".complete"
    if not shutil.which("apt-get"):
        pytest.skip("apt-get is not installed")
    PREFIXES.mkdir(parents=True, exist_ok=True)
    with open(PREFIXES / "debian-lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists() or complete.read_text() != " ".join(packages):
            shutil.rmtree(root, ignore_errors=True)
            root.mkdir()
            subprocess.run(["apt-get", "-qq", "download", *packages], cwd=root, check=True)
            for archive in root.glob("*.deb"):
                subprocess.run(["dpkg-deb", "-x", archive, root], check=True)
            complete.write_text(" ".join(packages))
    return root
