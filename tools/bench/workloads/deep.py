"""deep.py DEPTH [NAP_SECONDS]: see deep.c. It may nap after each unit."""
import sys
import time


def leaf() -> int:
    x = 0
    for i in range(10000):
        x = (x * 31 + i) & 0xffff
    return x


def descend(depth: int) -> int:
    return (descend(depth - 1) if depth > 1 else leaf()) + 1


for line in sys.stdin:
    for _ in range(int(line)):
        descend(int(sys.argv[1]))
        for nap in sys.argv[2:]:
            time.sleep(float(nap))
    print("done", flush=True)
