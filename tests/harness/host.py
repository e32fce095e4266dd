"""Tells whether a hypervisor disturbed the machine while a test measured shares of time."""
import os
import time
from pathlib import Path

NAPS = 100
# A nap takes a few microseconds of CPU time on bare metal, and about 20 in a guest.
MAX_NAP_SECONDS = 40e-6
MAX_STOLEN_SHARE = 0.02


def stolen_seconds():
    return int(Path("/proc/stat").read_text().split()[8]) / os.sysconf("SC_CLK_TCK")


def nap_seconds():
    start = time.thread_time()
    for _ in range(NAPS):
        time.sleep(0.0002)
    return (time.thread_time() - start) / NAPS


class Watch:
    """A crowded host takes the CPU away, and makes each wake-up several times as slow. Holds then
    fail, and no clock in the guest is true. Tests ask less of such a run, and say so.
    """

    def __enter__(self):
        self.nap = nap_seconds()
        self.start, self.stolen = time.monotonic(), stolen_seconds()
        return self

    def __exit__(self, *_):
        share = (stolen_seconds() - self.stolen) / (time.monotonic() - self.start)
        nap = max(self.nap, nap_seconds())
        self.was_steady = share < MAX_STOLEN_SHARE and nap < MAX_NAP_SECONDS
        print(f"the host was {'steady' if self.was_steady else 'disturbed'}: "
              f"{share:.1%} of a CPU stolen, {nap * 1e6:.0f} µs a nap")
