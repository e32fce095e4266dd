"""Naming chosen addresses of a file, and the facts about it that binutils give."""
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from harness import BUILD, ROOT

WORKLOADS = ROOT / "tests/names/workloads"


class Frame(NamedTuple):
    name: str
    file: str  # Without its folder.
    line: int


class Naming(NamedTuple):
    frames: list  # For each address, a tuple of frames from the function to the innermost call.
    notices: list

    @property
    def chains(self):
        return {tuple(frame.name for frame in frames) for frames in self.frames}


def tool(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, text=True, stdout=subprocess.PIPE,
                          **options).stdout


def namer(box):
    return shutil.copy(BUILD / "tests/names/name_addresses", box.path)


def parse_frames(line):
    parts = (text.rsplit("|", 2) for text in reversed(line.split("\t")) if text)
    return tuple(Frame(name, Path(file).name, int(number)) for name, file, number in parts)


def name(box, file, addresses, *debug_dirs, via=(), **options):
    done = box.run(*via, namer(box), file, *debug_dirs,
                   input="".join(f"{address:x}\n" for address in addresses), **options)
    return Naming(list(map(parse_frames, done.stdout.splitlines())), done.stderr.splitlines())


def extents(file):
    """Maps each symbol to the range of its addresses."""
    rows = re.findall(r"^(\w+) (?:(\w{16}) )?\w (.+)$", tool("nm", "-S", file), re.M)
    return {name: range(int(start, 16), int(start, 16) + int(size or "0", 16))
            for start, size, name in rows}


def build_id(file):
    return re.search(r"Build ID: (\w+)", tool("readelf", "-n", file)).group(1)


def marked_line(source, mark):
    lines = (WORKLOADS / source).read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if line.endswith(f"// {mark}"))


def inlined_chain():
    """What workloads/inlined.c spends its time in."""
    return tuple(Frame(name, "inlined.c", marked_line("inlined.c", f"in {name}"))
                 for name in ("outer", "middle", "inner"))
