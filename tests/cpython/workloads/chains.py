"""Alternates between two chains of calls: chains.py LIBRARY SECONDS busy|nap"""
import ctypes
import sys
import time

ROUNDS = 1500
library = ctypes.PyDLL(sys.argv[1])


def a_inner():
    library.leaf_a(ROUNDS)


def a_middle():
    a_inner()


def a_outer():
    a_middle()


def b_inner():
    library.leaf_b(ROUNDS)


def b_middle():
    b_inner()


def b_outer():
    b_middle()


def main(seconds, nap):
    end = time.process_time() + seconds
    while time.process_time() < end:
        for _ in range(50):
            pause = time.perf_counter() + 100e-6
            while time.perf_counter() < pause:
                a_outer()
                b_outer()
            if nap:
                time.sleep(20e-6)


main(float(sys.argv[2]), sys.argv[3] == "nap")
