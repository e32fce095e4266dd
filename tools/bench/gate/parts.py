"""parts.py COUNT ENCODE PACK: three kinds of fixed work, each in percent of its usual amount."""
import json
import sys
import zlib

TURNS = 10
ROWS = [{"id": number, "name": f"item {number}", "price": number / 7} for number in range(300)]
TEXT = json.dumps(ROWS).encode()


def count() -> None:
    total = 0
    for number in range(7000):
        total += number * number % 7


def encode() -> None:
    json.loads(json.dumps(ROWS))


def pack() -> None:
    zlib.compress(TEXT)


for _ in range(TURNS):
    for part, percent in zip((count, encode, pack), sys.argv[1:]):
        for _ in range(int(percent)):
            part()
