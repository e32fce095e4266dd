#!/usr/bin/python3
"""Prints the share of whole stacks from unspool and from `perf record --call-graph dwarf`.

Usage: tools/bench/whole_stacks.py [UNSPOOL]

Both sample user time at 999 Hz. perf does not say whether a stack is whole, so one of its stacks
counts if its outermost frame is at a file's entry point, in the C library's start-up code or in
clone. perf runs with its default copy of the stack (8 KiB) and with its largest.
"""
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
WORKLOADS = ROOT / "tests/native/workloads"
SQL = ("with recursive n(i) as (select 1 union all select i + 1 from n where i < 300000) "
       "select count(distinct printf('%x', i * 7919 % 100003)) from n")
START_UP = re.compile(r"_*(GI_*)?(start|dl_start_user|libc_start_\w+|clone3?)(@.*)?")
BUILDS = [
    ["gcc", "-O2", "-D_GNU_SOURCE", "-o", "shapes", f"{WORKLOADS}/shapes.c"],
    ["musl-gcc", "-O2", "-D_GNU_SOURCE", "-o", "musl", f"{WORKLOADS}/shapes.c"],
]
PROGRAMS = {
    "`xz -T2`": ["xz", "-T2", "-0", "--block-size=1M", "-c", "/usr/bin/perl"],
    "`g++ -O2`": ["g++", "-O2", "-S", "-o", "-", "-xc++", "-include", "iostream", "/dev/null"],
    "`sqlite3`": ["sqlite3", ":memory:", SQL],
    "OpenSSL's AES-GCM": "openssl speed -seconds 1 -bytes 8192 -evp aes-256-gcm".split(),
    "1,000 frames deep": ["./shapes", "400", "deep"],
    "a frame of 300 KB": ["./shapes", "400", "huge"],
    "an alternate signal stack": ["./shapes", "400", "altstack"],
    "musl's `qsort`, `printf`, `malloc`": ["./musl", "200", "sorting", "printing", "allocating"],
}


def run(folder: str, *command: str) -> str:
    return subprocess.run(command, cwd=folder, check=True, capture_output=True,
                          encoding="utf-8", errors="replace").stdout


def unspool_share(folder: str, unspool: str, command: list[str]) -> float:
    run(folder, unspool, "record", "-o", "out.folded", "--", *command)
    whole = total = 0
    for line in Path(folder, "out.folded").read_text(errors="replace").splitlines():
        stack, count = line.rsplit(" ", 1)
        if not stack.endswith("_[k]"):
            total += int(count)
            whole += int(count) * (";[truncated]" not in stack)
    return whole / total


def entry_offset(path: str) -> int:
    """Where in its file a program's entry point lies."""
    headers = run(".", "readelf", "-lW", path)
    entry = int(re.findall(r"Entry point (\w+)", headers)[0], 16)
    for row in re.findall(r"LOAD +(\w+) (\w+) \w+ (\w+)", headers):
        offset, address, size = (int(field, 16) for field in row)
        if address <= entry < address + size:
            return entry - address + offset
    raise ValueError(f"{path} has no entry point")


def perf_share(folder: str, stack_size: int, command: list[str]) -> float:
    # With its default ring, perf loses records of mappings among such large samples.
    run(folder, "perf", "record", "-o", "perf.data", "-N", "-m", "2M", "-e", "cpu-clock:u",
        "-F", "999", "--call-graph", f"dwarf,{stack_size}", "--", *command)
    script = run(folder, "perf", "script", "-i", "perf.data", "--no-inline", "--max-stack", "4096",
                 "-F", "ip,sym,dso")
    stacks = [re.findall(r"(\w+) (.*) \((/.*)\)", sample) for sample in script.split("\n\n")[:-1]]
    entries = {path: entry_offset(path) for path in {stack[-1][2] for stack in stacks if stack}
               if Path(path).is_file()}

    def is_root(offset: str, name: str, path: str) -> bool:
        return (bool(START_UP.fullmatch(name))
                or 0 <= int(offset, 16) - entries.get(path, -100) < 64)

    return sum(bool(stack) and is_root(*stack[-1]) for stack in stacks) / len(stacks)


def main() -> None:
    unspool = str(Path(sys.argv[1] if len(sys.argv) > 1 else ROOT / "build/unspool").resolve())
    print("| program | unspool | perf, 8 KiB | perf, 64 KiB |\n|---|---:|---:|---:|")
    with tempfile.TemporaryDirectory() as folder:
        for build in BUILDS:
            run(folder, *build)
        for name, command in PROGRAMS.items():
            shares = [unspool_share(folder, unspool, command),
                      *(perf_share(folder, size, command) for size in (8192, 65528))]
            print("|", " | ".join([name, *(f"{share:.1%}" for share in shares)]), "|", flush=True)


if __name__ == "__main__":
    main()
