"""A quarter of a second in two functions, with nothing to import."""
import time


def inner():
    for _ in range(20000):
        pass


def outer():
    end = time.process_time() + 0.25
    while time.process_time() < end:
        inner()


outer()
