"""waits.py [SECONDS]: for that long, requests that wait 3 ms and then 12 ms. Its truth is by the
wall clock."""
import sys
import time


def short_wait() -> None:
    time.sleep(0.003)


def long_wait() -> None:
    time.sleep(0.012)


def main(duration: str = "3") -> None:
    spent = {short_wait: 0.0, long_wait: 0.0}
    began = time.monotonic() - time.process_time()
    while sum(spent.values()) < float(duration):
        for part in spent:
            start = time.monotonic()
            part()
            spent[part] += time.monotonic() - start
    for part, seconds in spent.items():
        print(f"truth {part.__name__} {seconds:.6f}")
    print(f"truth total {time.monotonic() - began:.6f}")


main(*sys.argv[1:])
