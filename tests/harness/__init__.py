"""What the tests share: a place to run things unprivileged, and a reader of folded stacks."""
import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("UNSPOOL_BUILD", ROOT / "build"))
PYTHON = "/usr/bin/python3"
