"""deep.py DEPTH [NAP_SECONDS]: see deep.c. Working for ever, it may nap after each unit."""
import sys
import time


def leaf() -> int:
    x = 0
    for i in range(2000):
        x = (x * 31 + i) & 0xffff
    return x


def descend(depth: int) -> int:
    return (descend(depth - 1) if depth > 1 else leaf()) + 1


levels, naps = int(sys.argv[1]), list(map(float, sys.argv[2:]))
for units in map(int, sys.stdin):
    while not units:
        descend(levels)
        for nap in naps:
            time.sleep(nap)
    times = [time.monotonic_ns()]
    for _ in range(units):
        descend(levels)
        times.append(time.monotonic_ns())
    print(" ".join(map(str, times)), flush=True)
