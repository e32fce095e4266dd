"""Sleeps three quarters of the time, and prints the measured share: doze.py LIBRARY ROUNDS"""
import ctypes
import sys
import time

library = ctypes.PyDLL(sys.argv[1])


def work():
    end = time.process_time() + 0.025
    while time.process_time() < end:
        library.leaf_a(200000)


def rest(seconds):
    time.sleep(seconds)


def doze(rounds):
    start, asleep = time.monotonic(), 0
    for _ in range(rounds):
        woken = time.monotonic()
        work()
        tired = time.monotonic()
        rest(3 * (tired - woken))
        asleep += time.monotonic() - tired
    return asleep / (time.monotonic() - start)


print(doze(int(sys.argv[2])))
