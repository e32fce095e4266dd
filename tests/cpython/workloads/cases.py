"""Stacks that are known by construction, one after another: cases.py LIBRARY [CASE...]"""
import asyncio
import ctypes
import gc
import importlib
import os
import sys
import threading
import time
import zlib

SPAN = 0.25
CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_int)
holding = ctypes.PyDLL(sys.argv[1])
releasing = ctypes.CDLL(sys.argv[1])


def repeat(function, *arguments):
    """Seldom reads the CPU clock, as a thread that does so all the time is harder to hold."""
    end = time.thread_time() + SPAN
    while (left := end - time.thread_time()) > 0:
        next_look = time.monotonic() + left
        while time.monotonic() < next_look:
            function(*arguments)


def work():
    holding.leaf_a(200000)


def other_work():
    holding.leaf_b(200000)


def define(source, name, file="<generated>"):
    space = dict(globals())
    exec(compile(source, file, "exec"), space)
    return space[name]


def descend(depth):
    if depth:
        holding.call_back(DESCEND, depth - 1)
    else:
        repeat(work)


DESCEND = CALLBACK(descend)


def case_callbacks():
    descend(100)


class Cart:
    def __init__(self):
        def nested():
            work()
        nested()


def construct():
    for _ in range(20):
        Cart()


def case_qualified():
    repeat(construct)


def case_unicode():
    source = "def café(): 计算()\ndef 计算(): 𠮷田()\ndef 𠮷田(): work()\n"
    repeat(define(source, "café", "données.py"))


def case_lines():
    lines = ["    x = x + 1 if x else [x, x]"] * 5000
    lines[0] = "def long(x):"
    lines[16] = lines[4998] = "    work()"
    lines[2000:2400] = [""] * 400
    lines[2499:2502] = ["    for _ in (1, 2):", "        other_work()", "        x = 1"]
    repeat(define("\n".join(lines), "long", "long.py"), 1)


def inner_generator():
    while True:
        try:
            yield work()
        except KeyError:
            other_work()


def outer_generator():
    yield from inner_generator()


def case_generators():
    repeat(next, outer_generator())


def case_throw():
    generator = outer_generator()
    next(generator)
    repeat(generator.throw, KeyError)


async def step(function):
    function()
    await asyncio.sleep(0)


async def first_task():
    await step(work)


async def second_task():
    await step(other_work)


async def both_tasks():
    for _ in range(10):
        await asyncio.gather(first_task(), second_task())


def case_asyncio():
    repeat(lambda: asyncio.run(both_tasks()))


def recurse(depth):
    return recurse(depth - 1) if depth > 1 else repeat(work)


def case_recursion():
    for _ in range(3):  # A slow machine holds few of these samples long enough.
        recurse(800)


def case_subinterpreter():
    source = f"""if True:
        import time
        def inside():
            end = time.thread_time() + {SPAN}
            while time.thread_time() < end:
                for _ in range(300000):
                    pass
        inside()"""
    old = sys.version_info < (3, 13)
    interpreters = importlib.import_module("_xxsubinterpreters" if old else "_interpreters")
    interpreter = interpreters.create()
    interpreters.run_string(interpreter, source)
    interpreters.destroy(interpreter)


class Finalized:
    def __del__(self):
        work()


def make_cycles():
    for _ in range(100):
        garbage = Finalized()
        garbage.cycle = garbage
    del garbage
    gc.collect(0)


def case_gc():
    graph = [[[]] for _ in range(50000)]
    repeat(gc.collect)
    return graph


def case_finalizers():
    repeat(make_cycles)


def relay(function, depth=3):
    return relay_further(function, depth - 1) if depth else function()


def relay_further(function, depth):
    return relay(function, depth)


def run_fresh(names, addresses):
    """Each function lives for a few milliseconds, and the next takes its addresses."""
    for name, callee in names:
        function = define(f"def {name}():\n for _ in range(20): relay({callee})", name)
        function()
        addresses.setdefault(id(function.__code__), set()).add(name)
        function.__globals__.clear()
        del function
        if "t" in sys.abiflags:  # Only the collector frees code there.
            gc.collect()


def case_reuse():
    addresses = {}
    names = [(f"fresh_{kind}{i}", callee) for i in range(3)
             for kind, callee in (("a", "work"), ("b", "other_work"))]
    gc.freeze()  # So that collections take little of the time.
    repeat(run_fresh, names[:-1], addresses)
    gc.unfreeze()
    print("reused", sum(len(names) > 1 for names in addresses.values()))


def compress(data=bytes(range(256)) * 4000):
    zlib.compress(data, 9)


def renamed():
    repeat(releasing.leaf_a, 200000)


def compressor():
    repeat(compress)
    threading.current_thread().name = "renamé"
    renamed()


def case_threads():
    thread = threading.Thread(target=compressor, name="compressor")
    thread.start()
    repeat(work)
    thread.join()


def case_c_threads():
    def called_from_c(_):
        holding.leaf_a(100000)
    releasing.run_c_thread(CALLBACK(called_from_c), int(SPAN * 2000))


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def identity(value):
    return value


def call_heavily():
    fibonacci(15)
    sum(map(identity, range(1000)))
    sum(value for value in range(1000))


def case_calls():
    for _ in range(2):
        repeat(call_heavily)


def hot_loop():
    total = 0
    for i in range(100000):
        total += i * i % 7
    return total


def case_loop():
    repeat(hot_loop)


print("pid", os.getpid())
for case in sys.argv[2:] or [name[5:] for name in globals() if name.startswith("case_")]:
    globals()["case_" + case]()
