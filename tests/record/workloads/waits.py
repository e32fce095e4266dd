"""A request of three waits, which prints the seconds in each. Usage: SECONDS"""
import sys
import time


def step_0():
    for _ in range(20):
        time.sleep(0.00005)


def step_1():
    time.sleep(0.001)


def step_2():
    time.sleep(0.004)


spent = dict.fromkeys((step_0, step_1, step_2), 0.0)
end = time.perf_counter() + float(sys.argv[1])
while time.perf_counter() < end:
    for step in spent:
        start = time.perf_counter()
        step()
        spent[step] += time.perf_counter() - start
for step, seconds in spent.items():
    print(step.__name__, seconds)
