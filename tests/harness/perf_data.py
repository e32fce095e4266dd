"""perf's own reading of a recording, and the means to take one apart or make one up."""
import mmap
import os
import re
import struct
from collections import Counter
from typing import NamedTuple

ROOTS = {"_start", "clone3", "__clone3"}
# The C library has no frame pointers, so a chain of them ends sooner.
CHAIN_ROOTS = ROOTS | {"__libc_start_call_main", "start_thread"}
MAGIC = b"PERFILE2"
PIPE_HEADER = MAGIC + struct.pack("<Q", 16)
MMAP, LOST, COMM, SAMPLE, MMAP2 = 1, 2, 3, 9, 10
ATTR, BUILD_ID, FINISHED_ROUND, COMPRESSED, COMPRESSED2 = 64, 67, 68, 81, 83
KERNEL, USER = 1, 2


class PerfSample(NamedTuple):
    event: str
    names: list  # Leaf first.


def parse_script(text):
    """Reads `perf script -F comm,tid,event,ip,sym`, with call chains or without."""
    samples = []
    for line in filter(None, text.splitlines()):
        if not line.startswith("\t"):
            event, line = re.match(r".*? \d+ +(\S+): ?(.*)", line).groups()
            samples.append(PerfSample(event, []))
        if line.strip():
            samples[-1].names.append(line.split(None, 1)[1])
    return samples


def perf_totals(samples):
    return Counter(name for sample in samples for name in set(sample.names))


def record(kind, body, misc=0):
    body += bytes(-len(body) % 8)
    return struct.pack("<IHH", kind, misc, 8 + len(body)) + body


def split_records(data):
    """The whole records at the start of `data`, each as its type and all its bytes."""
    at = 0
    while at + 8 <= len(data):
        kind, _, size = struct.unpack_from("<IHH", data, at)
        if at + size > len(data):
            return
        yield kind, data[at:at + size]
        at += size


def data_section(file):
    start, size = struct.unpack_from("<QQ", file, 40)
    return slice(start, start + size)


class MadeUp:
    """Records of a pipe from cpu-clock with call chains, all of process 7."""
    # Samples have IP, TID, TIME, CALLCHAIN and PERIOD; the flag is sample_id_all.
    START = PIPE_HEADER + record(
        ATTR, struct.pack("<IIQQQQQ16x", 1, 64, 0, 1000, 0x127, 0, 1 << 18))

    @staticmethod
    def timed(kind, body, time, misc=USER):
        return record(kind, body + bytes(-len(body) % 8) + struct.pack("<IIQ", 7, 7, time), misc)

    @classmethod
    def comm(cls, name, time):
        return cls.timed(COMM, struct.pack("<II", 7, 7) + name + b"\0", time)

    @classmethod
    def mmap(cls, path, start, size, offset, time, mode=USER):
        body = struct.pack("<IIQQQ", 7, 7, start, size, offset) + path + b"\0"
        return cls.timed(MMAP, body, time, mode)

    @classmethod
    def mmap2(cls, path, start, time, generation=0, inode_error=0):
        status = path.stat()
        body = struct.pack("<IIQQQIIQQII", 7, 7, start, 0x10000, 0, os.major(status.st_dev),
                           os.minor(status.st_dev), status.st_ino + inode_error, generation,
                           mmap.PROT_EXEC, 0)
        return cls.timed(MMAP2, body + bytes(path) + b"\0", time)

    @staticmethod
    def sample(chain, time, mode=USER):
        context = -128 if mode == KERNEL else -512
        return record(SAMPLE, struct.pack(f"<QIIQQQq{len(chain)}Q", chain[0], 7, 7, time, 1000,
                                          len(chain) + 1, context, *chain), mode)
