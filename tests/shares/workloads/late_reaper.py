"""late_reaper.py reaped|unreaped: after a line on stdin, a child spends 0.8 s, most of it in the
kernel, and ends. Prints the CPU time of both since that line, and waits for the end of stdin."""
import os
import sys
import time

print("ready", flush=True)
sys.stdin.readline()
start = time.process_time()
child = os.fork()
if not child:
    with open("/dev/zero", "rb", buffering=0) as zeros:
        while time.process_time() < 0.8:
            for _ in range(500):
                zeros.read(1 << 16)
    os._exit(0)
os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
# This is the clock that clock_getcpuclockid(3) names.
seconds = time.clock_gettime(~child << 3 | 2)
if sys.argv[1] == "reaped":
    os.waitpid(child, 0)
print(seconds + time.process_time() - start, flush=True)
sys.stdin.read()
