"""pprof files made without any of unspool's code, and what `report` and Go's pprof read in them."""
import gzip
import json
import re

CPU = (("samples", "count"), ("cpu", "nanoseconds"))
MILLISECOND = 1_000_000


def varint(number):
    number %= 1 << 64
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7f | 0x80)
        number >>= 7
    return bytes(encoded) + bytes([number])


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def message(*values):
    """The values as fields 1, 2, 3 and so on."""
    return b"".join(field(number, value) for number, value in enumerate(values, 1))


class Pprof:
    """A profile of one program. A frame is NAME, NAME@FILE:LINE, or an offset without a name."""

    def __init__(self, types=CPU, period=MILLISECOND, base=0x400000, program="/bin/job",
                 build_id="aa11", comments=(), packed=True):
        self.strings, self.locations, self.records = {"": 0}, {}, []
        self.types, self.period, self.base, self.packed = types, period, base, packed
        for name, unit in types:
            self.records.append(field(1, message(self.string(name), self.string(unit))))
        self.records += [
            field(11, message(*map(self.string, types[-1]))), field(12, period),
            field(3, message(7, base, base + 0x100000, 0, self.string(program),
                             self.string(build_id))),
            *(field(13, self.string(comment)) for comment in comments)]

    def string(self, text):
        return self.strings.setdefault(text, len(self.strings))

    def location(self, frame):
        if frame in self.locations:
            return self.locations[frame]
        # Ids need not be small, or in order.
        ident = self.locations[frame] = (1 << 40) - len(self.locations)
        if isinstance(frame, int):
            self.records.append(field(4, message(ident, 7, self.base + frame)))
            return ident
        name, file, line = re.fullmatch(r"(.*?)(?:@(.*):(\d+))?", frame, re.S).groups()
        address = self.base + 16 * len(self.locations)
        self.records += [field(5, message(ident, self.string(name), 0, self.string(file or ""))),
                         field(4, message(ident, 7, address, message(ident, int(line or 0))))]
        return ident

    def numbers(self, number, values):
        if self.packed:
            return field(number, b"".join(map(varint, values)))
        return b"".join(field(number, value) for value in values)

    def add(self, stack, count, **labels):
        """`stack` is from root to leaf: a list, or text with semicolons."""
        frames = stack.split(";") if isinstance(stack, str) else stack
        values = [count if unit == "count" else count * self.period for _, unit in self.types]
        sample = self.numbers(1, [self.location(frame) for frame in reversed(frames)])
        sample += self.numbers(2, values)
        for key, value in labels.items():
            text, number = (0, value) if isinstance(value, int) else (self.string(value), 0)
            sample += field(3, message(self.string(key), text, number))
        self.records.append(field(2, sample))
        return self

    def encode(self):
        return b"".join([*self.records, *(field(6, text.encode()) for text in self.strings)])

    def save(self, path):
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(gzip.compress(self.encode(), 1))
        return path


def report(box, *arguments, **options):
    return box.run(box.unspool, "report", *arguments, **options)


def folded(box, *arguments):
    """The count of each stack in `report`'s folded output."""
    lines = report(box, *arguments, "-o", "-").stdout.split("\n")[:-1]
    return {stack: int(count) for stack, count in (line.rsplit(" ", 1) for line in lines)}


def table(box, *arguments):
    return json.loads(report(box, *arguments, "--json").stdout)


def refusal(box, *arguments, status=1):
    """The message of a `report` that must fail, and print nothing else."""
    done = report(box, *arguments, status=status)
    assert done.stdout == ""
    return done.stderr


def go_pprof(box, *arguments):
    box.need("go")
    return box.run("go", "tool", "pprof", *arguments).stdout


def go_pprof_top(box, *arguments):
    """For each function, its samples as the leaf and anywhere, as Go's pprof counts them."""
    text = go_pprof(box, "-top", "-sample_index=samples", "-nodefraction=0", "-nodecount=100000",
                    *arguments)
    rows = re.findall(r"^ *(\d+) +\S+% +\S+% +(\d+) +\S+%  (.*?)(?: \((?:partial-)?inline\))?$",
                      text, re.M)
    return {name: (int(flat), int(cumulative)) for flat, cumulative, name in rows}
