"""The time of each sample in a pprof file, read without any of unspool's own code."""
import gzip
from collections import defaultdict
from typing import NamedTuple


class Sample(NamedTuple):
    names: tuple  # From root to leaf. A frame without a name is left out.
    tid: int
    nanoseconds: int
    labels: dict


def take_varint(stream):
    number = 0
    for place, byte in enumerate(stream):
        number |= (byte & 0x7f) << 7 * place
        if byte < 0x80:
            return number
    return None


def fields(data):
    """For each field's number, its values: integers, or bytes."""
    found, stream = defaultdict(list), iter(data)
    while (key := take_varint(stream)) is not None:
        value = take_varint(stream)
        found[key >> 3].append(bytes(next(stream) for _ in range(value)) if key & 7 else value)
    return found


def numbers(values):
    """Of a repeated field, packed or not."""
    for value in values:
        if isinstance(value, int):
            yield value
        else:
            stream = iter(value)
            yield from iter(lambda: take_varint(stream), None)


def scalar(message, number):
    return (message[number] or [0])[-1]


def read_samples(path):
    profile = fields(gzip.decompress(path.read_bytes()))
    strings = [text.decode(errors="replace") for text in profile[6]]
    column = [strings[scalar(fields(kind), 2)] for kind in profile[1]].index("nanoseconds")
    functions = {scalar(function, 1): strings[scalar(function, 2)]
                 for function in map(fields, profile[5])}
    locations = {scalar(location, 1): [functions[scalar(fields(line), 1)] for line in location[4]]
                 for location in map(fields, profile[4])}
    samples = []
    for sample in map(fields, profile[2]):
        names = [name for location in numbers(sample[1]) for name in locations[location]]
        labels = {strings[scalar(label, 1)]: strings[scalar(label, 2)] or scalar(label, 3)
                  for label in map(fields, sample[3])}
        samples.append(Sample(tuple(reversed(names)), int(labels.get("tid", 0)),
                              list(numbers(sample[2]))[column], labels))
    return samples
