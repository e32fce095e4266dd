"""Runs that many new functions with huge line tables, each for 10 ms. Prints a table's size."""
import sys
import time
import types

SOURCE = "def template(end):\n while now() < end: sum(range(5000))\n if end: return\n" + "".join(
    f" end = end * {line} + len(end) - end\n" for line in range(30000))
names = {"now": time.monotonic}
exec(SOURCE, names)
template = names["template"].__code__
for number in range(int(sys.argv[1])):
    name = f"new_{number}"
    types.FunctionType(template.replace(co_name=name, co_qualname=name), names)(
        time.monotonic() + 0.01)
print(len(template.co_linetable))
