"""Two functions in turns: turns.py SECONDS kernel|deep|clock. It prints the first one's share."""
import os
import sys
import time

RANDOM = os.open("/dev/urandom", os.O_RDONLY)
DEPTH = 1900
spent = {"first": 0.0, "second": 0.0}


def count(rounds):
    total = 0
    for i in range(rounds):
        total += i


def first(mode):
    if mode == "kernel":
        for _ in range(20):
            os.read(RANDOM, 1 << 16)
    elif mode == "clock":
        for _ in range(500):
            time.thread_time()
            count(200)
    else:
        count(500_000)


def second(mode):
    count(500_000 if mode == "deep" else 50_000)


def run(function, mode, depth=0):
    if depth:
        run(function, mode, depth - 1)
        return
    start = time.thread_time()
    function(mode)
    spent[function.__name__] += time.thread_time() - start


def main(seconds, mode):
    sys.setrecursionlimit(2 * DEPTH)
    while sum(spent.values()) < seconds:
        run(first, mode, DEPTH * (mode == "deep"))
        run(second, mode)
    print(spent["first"] / sum(spent.values()))


main(float(sys.argv[1]), sys.argv[2])
