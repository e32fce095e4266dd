"""Two greenlets take turns on one C stack: greenlets.py LIBRARY"""
import ctypes
import sys
import time

import greenlet

library = ctypes.PyDLL(sys.argv[1])


def green_a():
    while time.process_time() < 0.5:
        library.leaf_a(50000)
        second.switch()


def green_b():
    while True:
        library.leaf_b(50000)
        first.switch()


first, second = greenlet.greenlet(green_a), greenlet.greenlet(green_b)
first.switch()
