"""Checks that each folder includes only the headers of those that it may use."""
import os
import re
import sys
from pathlib import Path
from typing import Iterator

BELOW_COLLECTOR = {"base", "target", "unwind", "interp", "symbolize", "profile"}
MAY_USE: dict[str, set[str]] = {
    "base": set(),
    "target": {"base"},
    "unwind": {"base", "target"},
    "interp": {"base", "target", "unwind"},
    "symbolize": {"base", "target"},
    "profile": {"base"},
    "collector": BELOW_COLLECTOR,
    "tools": BELOW_COLLECTOR | {"collector"},
}
INCLUDE = re.compile(r'^#include "([^"]+)"', re.MULTILINE)


def faults(path: Path) -> Iterator[str]:
    """`path` is relative to the root of the tree. A public header belongs to its subfolder."""
    owner = path.parts[path.parts[0] == "include"]
    if owner not in MAY_USE:
        return
    for header in INCLUDE.findall(path.read_text()):
        if Path("include", header).exists():
            folder = header.split("/")[0]
            if folder != owner and folder not in MAY_USE[owner]:
                yield f"{path}: {owner}/ may not use {folder}/, but includes {header}"
        elif Path(os.path.normpath(path.parent / header)).parts[0] != owner:
            yield f"{path}: {header} is private to another folder"


def main() -> int:
    found = [fault for name in sys.argv[1:] for fault in faults(Path(name))]
    for fault in found:
        print(fault, file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
