"""At each system call, the stack that is found without registers is held to the one with them."""
import shutil

import pytest

from harness import BUILD, PYTHON, native


@pytest.mark.parametrize("command, least_whole", [
    (("ls", "-lR", "/usr/include/linux"), 0.6),
    ((PYTHON, "-c", "import os\nfor _ in range(1000): os.stat('/'), os.listdir('/')"), 0.6),
    (("ruby", "--disable-gems", "-e", "1000.times { File.stat('/'); File.read('/etc/passwd') }"),
     0.6),
], ids=["ls", "python", "ruby"])
def test_system_calls_of_real_programs(box, command, least_whole):
    box.need(command[0])
    program = shutil.copy(BUILD / "tests/native/search", box.path)
    # What lies between the live frames depends on the stack's address, and so on the size of the
    # environment. At about one address in ten, a fifth of the calls of ls get no frames.
    output = box.run("setarch", "-R", program, *command, env={"HOME": "/"}).stdout
    counts = native.counts(output.splitlines()[-1])
    print(counts)
    total = sum(counts.values())
    assert total > 4000 and counts["whole"] >= least_whole * total
    # The dynamic loader's first calls, and a few callees of a call through a pointer.
    assert counts["wrong"] <= 0.01 * total, output[-3000:]
