"""A damaged ELF file costs its own names and one warning."""
import os
import struct

import pytest

from harness import names
from harness.names import WORKLOADS, extents, tool

E_SHOFF, E_SHNUM = 40, 60
SH_OFFSET, SH_SIZE, SH_LINK = 24, 32, 40


class Image:
    def __init__(self, path):
        self.path = path
        self.table = tool("readelf", "-SW", path).splitlines()

    def get(self, offset):
        return struct.unpack_from("Q", self.path.read_bytes(), offset)[0]

    def put(self, offset, form, value):
        with open(self.path, "r+b") as file:
            file.seek(offset)
            file.write(struct.pack(form, value))

    def header(self, section):
        row = next(row for row in self.table if f"] {section} " in row)
        return self.get(E_SHOFF) + 64 * int(row.split("]")[0].strip(" ["))

    def contents(self, section):
        return self.get(self.header(section) + SH_OFFSET)


def headers_past_the_end(image):
    image.put(E_SHOFF, "Q", 1 << 40)


def billions_of_sections(image):
    image.put(image.get(E_SHOFF) + SH_SIZE, "Q", (1 << 32) - 1)
    image.put(E_SHNUM, "H", 0)
    os.truncate(image.path, 1 << 39)


def headers_of_garbage(image):
    image.put(image.get(E_SHOFF), "4096s", bytes(range(256)) * 16)


def cut_short(image):
    os.truncate(image.path, image.contents(".symtab"))


def terabyte_of_symbols(image):
    image.put(image.header(".symtab") + SH_SIZE, "Q", 1 << 39)
    os.truncate(image.path, 1 << 40)


def symbols_without_strings(image):
    image.put(image.header(".symtab") + SH_LINK, "I", 9999)


def strings_cut_short(image):
    image.put(image.header(".strtab") + SH_SIZE, "Q", 1)


def compression_bomb(image):
    image.put(image.contents(".debug_info") + 8, "Q", 1 << 30)


def compressed_garbage(image):
    image.put(image.contents(".debug_info") + 30, "Q", 0)


DAMAGE = [headers_past_the_end, billions_of_sections, headers_of_garbage, cut_short,
          terabyte_of_symbols, symbols_without_strings, strings_cut_short, compression_bomb,
          compressed_garbage]


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_costs_only_names(box, damage):
    program = box.cc(WORKLOADS / "inlined.c", "-g", "-gz")
    damage(Image(program))
    recording = box.record(program, 0.2)
    assert recording.stderr.count(f"names may be missing for {program}") == 1
    recording.stacks.require(lambda stack: stack.whole and stack.has("__libc_start_main"), 0.9)
    recording.stacks.require(
        lambda stack: stack.names[-1].startswith(("inner", "middle", "outer", "inlined+0x")), 0.85)


def test_work_on_dwarf_is_bounded_by_its_size(box):
    library = box.cc(WORKLOADS / "shared_lists.S", "-shared", "-nostdlib")
    naming = names.name(box, library, extents(library)["code"], via=("prlimit", "--as=200000000"))
    assert naming.chains == {("code",)}
    assert len(naming.notices) == 1 and "its DWARF is damaged or too large" in naming.notices[0]


def overwrite(path):
    with open(path, "r+b") as file:
        file.write(os.urandom(path.stat().st_size))


@pytest.mark.sanitize
@pytest.mark.parametrize("spoil", [overwrite, lambda path: os.truncate(path, 0)],
                         ids=["overwritten", "truncated"])
def test_a_file_spoiled_while_it_is_read(box, spoil):
    # Only large sections of DWARF are mapped, and so can raise SIGBUS.
    source = box.path / "large.c"
    source.write_text("".join(f"struct s{i} {{ int a, b, c, d; }} v{i};\n" for i in range(6000))
                      + "int last(void) { return 0; }\n")
    program = box.cc(source, "-g", WORKLOADS / "inlined.c")
    symbols = extents(program)
    reader = box.start(names.namer(box), program)
    print(hex(symbols["main"].start), file=reader.stdin, flush=True)
    assert reader.stdout.readline().startswith("main|/")
    spoil(program)
    answer, notices = reader.communicate(hex(symbols["last"].start))
    assert (reader.returncode, answer) == (0, "last||0\n")
    assert notices.count("\n") == 1 and "overwritten" in notices
