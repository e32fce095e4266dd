"""Two threads run one function without the GIL, then wait for input: twins.py LIBRARY"""
import ctypes
import sys
import threading
import time

library = ctypes.CDLL(sys.argv[1])
burnt = threading.Barrier(3)


def burn(leaf):
    library.forget_robust_list()
    while time.thread_time() < 0.2:
        leaf(200000)
    burnt.wait()
    library.announce_and_wait()


def twin_a():
    burn(library.leaf_a)


def twin_b():
    burn(library.leaf_b)


for twin in (twin_a, twin_b):
    threading.Thread(target=twin, name=twin.__name__).start()
burnt.wait()
