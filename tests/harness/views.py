"""Profiles whose every figure is known, for the tests of the flame graphs and the timelines."""
import re

from harness.formats import field, varint
from harness.stacks import MARKERS

LANGUAGE_TAGS = {"": "", "py": "[python]", "rb": "[ruby]", "lua": "[lua]", "erl": "[beam]"}
TAGGED = (*MARKERS, "[kernel]", "[unsampled]")
PERIOD_NS = 1_000_000
HOSTILE = "</script><i>;"
MAIN = {"comm": "shop", "pid": "10", "thread": "shop", "tid": "10", "rank": "0"}
WORKER = {**MAIN, "thread": HOSTILE, "tid": "11"}
PACKER = {"comm": "packer", "pid": "20", "thread": "packer", "tid": "20", "rank": "1"}
# 1,000 samples. Each entry is labels, frames from the root, and a count.
SHOP = [
    (MAIN, ["main", "checkout (shop.py:3)", "total (shop.py:12)", "deflate"], 300),
    (MAIN, ["main", "checkout (shop.py:3)", "total (shop.py:14)"], 100),
    (MAIN, ["main", "checkout (shop.py:4)", "walk", "walk", "walk"], 100),
    (WORKER, ["start_thread", HOSTILE, "deflate"], 200),
    (PACKER, ["main", "pack", "deflate"], 150),
    (PACKER, ["[truncated]", "memcpy"], 100),
    (PACKER, ["[unverified]", "main"], 50),
]


def message(*fields):
    """Encodes pairs of a field's number and an integer or bytes, as protocol buffers do."""
    return b"".join(field(*pair) for pair in fields)


def pprof(samples, lost=0):
    """Encodes samples in the shape of SHOP as profile.proto."""
    strings, locations, fields = {"": 0}, {}, []

    def string(text):
        return strings.setdefault(text, len(strings))

    def location(frame):
        if frame not in locations:
            id = locations[frame] = len(locations) + 1
            place = re.fullmatch(r"(.*) \((.*):(\d+)\)", frame)
            name, file, line = place.groups() if place else (frame, "", 0)
            tag = "[marker]" if name in TAGGED else LANGUAGE_TAGS[file.rpartition(".")[2]]
            fields.append((5, message(
                (1, id), (2, string(name)), (3, string(tag)), (4, string(file)))))
            fields.append((4, message((1, id), (4, message((1, id), (2, int(line)))))))
        return varint(locations[frame])

    for name, unit in ("samples", "count"), ("cpu", "nanoseconds"):
        fields.append((1, message((1, string(name)), (2, string(unit)))))
    fields += [(11, fields[1][1]), (12, PERIOD_NS)]
    for labels, frames, count in samples:
        stack = b"".join(map(location, reversed(frames)))
        pairs = [(3, message((1, string(key)), (2, string(text)))) for key, text in labels.items()]
        fields.append((2, message((1, stack), (2, count), (2, count * PERIOD_NS), *pairs)))
    marked = [sum(count for _, frames, count in samples if marker in frames) for marker in MARKERS]
    fields.append((13, string(f"unspool format=1 lost={lost} truncated={marked[0]} "
                              f"unverified={marked[1]}")))
    return message(*fields, *((6, text.encode(errors="surrogateescape")) for text in strings))


def store(box, samples, name="input", lost=0):
    path = box.path / f"{name}.pb"
    path.write_bytes(pprof(samples, lost))
    return path


def convert(box, samples, output, lost=0):
    box.run(box.unspool, "report", store(box, samples, lost=lost), "-o", output)
    return box.path / output
