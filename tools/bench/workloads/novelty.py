"""novelty.py SECONDS LINES [PROGRAM]: keeps running functions of that many lines that are new, each
for about 1 ms. With a program, it also runs and maps new copies of that, LINES / 10 a second.
"""
import mmap
import os
import subprocess
import sys
import time
import types
from itertools import count
from pathlib import Path

WORK = (None,) * 100000
BUILD_ID_NOTE = b"\4\0\0\0\x14\0\0\0\3\0\0\0GNU\0"
MAPPED_AT_ONCE = 8


def make_template(lines: int) -> types.CodeType:
    source = "def template(work):\n for item in work: pass\n if work: return\n" + "".join(
        f" item = item * {line} + len(work) - item\n" for line in range(lines))
    constants = compile(source, "generated.py", "exec").co_consts
    return next(each for each in constants if isinstance(each, types.CodeType))


def use_new_binary(image: bytearray, number: int, mapped: list[mmap.mmap]) -> None:
    build_id = image.index(BUILD_ID_NOTE) + len(BUILD_ID_NOTE)
    image[build_id:build_id + 8] = number.to_bytes(8, "little")
    path = Path(f"new-{number}")
    path.write_bytes(image)
    path.chmod(0o755)
    subprocess.run([f"./{path}", "stacks", "1", "1"], check=True)
    with path.open("rb") as file:
        # Sizes vary, so that few mappings take the very place of an old one.
        mapped.append(mmap.mmap(file.fileno(), 1 + number * 997 % len(image), mmap.MAP_PRIVATE,
                                mmap.PROT_READ | mmap.PROT_EXEC))
    del mapped[:-MAPPED_AT_ONCE]
    os.unlink(path)


def main(seconds: float, lines: int, program: str) -> None:
    template, start = make_template(lines), time.monotonic()
    image = bytearray(Path(program).read_bytes() if program else b"")
    mapped: list[mmap.mmap] = []
    binaries = 0
    for number in count():
        elapsed = time.monotonic() - start
        if elapsed > seconds:
            break
        name = f"new_{number}"
        types.FunctionType(template.replace(co_name=name, co_qualname=name), {})(WORK)
        if image and binaries < elapsed * lines / 10:
            binaries += 1
            use_new_binary(image, binaries, mapped)
    print(number, len(template.co_linetable), binaries)


if __name__ == "__main__":
    main(float(sys.argv[1]), int(sys.argv[2]), "".join(sys.argv[3:]))
