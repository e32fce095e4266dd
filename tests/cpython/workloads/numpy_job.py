"""NumPy under multiprocessing."""
import multiprocessing
import time

import numpy


def sort(values):
    numpy.sort(values)


def transform(values):
    numpy.fft.fft(values)


def task(seed):
    values = numpy.random.default_rng(seed).random(1 << 16)
    end = time.process_time() + 0.4
    while time.process_time() < end:
        sort(values)
        transform(values)


if __name__ == "__main__":
    with multiprocessing.Pool(2) as pool:
        pool.map(task, range(2))
