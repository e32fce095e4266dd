"""What the tests share: a place to run things unprivileged, and a reader of folded stacks."""
import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("UNSPOOL_BUILD", ROOT / "build"))
PYTHON = "/usr/bin/python3"
# "arm64" or "old-kernel" when commands run in an emulated guest.
GUEST = os.environ.get("UNSPOOL_GUEST")
ARCH = "arm64" if (GUEST or os.uname().machine) in ("arm64", "aarch64") else "x86_64"
