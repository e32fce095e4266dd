"""varied.py SECONDS BUSY_SHARE: real work with many distinct stacks, and naps between."""
import ast
import difflib
import itertools
import json
import sys
import time
import zlib
from pathlib import Path


def reformat(path: Path) -> None:
    source = path.read_text(encoding="utf-8")
    tree = ast.parse(source)
    changes = difflib.unified_diff(source.splitlines(), ast.unparse(tree).splitlines())
    zlib.compress(json.dumps([ast.dump(tree), *changes], indent=1).encode())


end = time.monotonic() + float(sys.argv[1])
for module in itertools.cycle(sorted(Path(ast.__file__).parent.glob("*.py"))):
    start = time.monotonic()
    if start >= end:
        break
    reformat(module)
    time.sleep((time.monotonic() - start) * (1 / float(sys.argv[2]) - 1))
