"""entropy.py SECONDS: counts for 0.3 s of CPU time, and then reads random bytes for SECONDS."""
import sys
import time


def count(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(number * number for number in range(20_000))


def read_random(seconds):
    end = time.thread_time() + seconds
    with open("/dev/urandom", "rb", buffering=0) as source:
        while time.thread_time() < end:
            source.read(1 << 20)


count(0.3)
read_random(float(sys.argv[1]))
