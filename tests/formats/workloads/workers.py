"""workers.py LIBRARY SECONDS: one step runs in native threads, and takes twice the other's time."""
import ctypes
import sys
import time


def in_python(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(number * number for number in range(20_000))


def in_workers(seconds):
    ctypes.CDLL(sys.argv[1]).run_workers(ctypes.c_double(seconds))


start = time.process_time()
in_workers(float(sys.argv[2]))
native = time.process_time() - start
in_python(float(sys.argv[2]))
print(native / time.process_time())
