"""Compresses, and counts in Python, for a given CPU time."""
import sys
import time
import zlib


def pack(data):
    return zlib.compress(data)


def count():
    return " ".join(str(number * number) for number in range(5000)).encode()


while time.process_time() < float(sys.argv[1]):
    pack(count())
