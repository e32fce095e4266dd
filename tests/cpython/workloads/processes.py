"""Starts processes in every way, then becomes another Python: processes.py LIBRARY PYTHON"""
import ctypes
import multiprocessing
import os
import subprocess
import sys
import time

library = ctypes.PyDLL(sys.argv[1])


def burn(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end:
        library.leaf_a(200000)


def named(name, seconds=0.2):
    """Parent and children each make different code, at the same addresses."""
    space = {"burn": burn}
    exec(f"def in_{name}(): burn({seconds})", space)
    space[f"in_{name}"]()


def main():
    for method in ("fork", "forkserver", "spawn"):
        child = multiprocessing.get_context(method).Process(target=named, args=(method,))
        child.start()
        child.join()
    library.fork_and_call(ctypes.CFUNCTYPE(None, ctypes.c_int)(lambda _: named("raw_fork")))
    for _ in range(3):
        subprocess.run([sys.executable, "-S", "-c", SHORT_LIFE, sys.argv[1]], check=True)
    named("parent")
    os.execv(sys.argv[2], [sys.argv[2], __file__, sys.argv[1], "after-exec"])


SHORT_LIFE = """
import ctypes, sys, time
def in_short_life():
    library = ctypes.PyDLL(sys.argv[1])
    end = time.process_time() + 0.07
    while time.process_time() < end:
        library.leaf_a(200000)
in_short_life()
"""

if __name__ == "__main__":
    named("exec") if sys.argv[2] == "after-exec" else main()
