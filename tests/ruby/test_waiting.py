"""Threads that are not running, in `record --wall` and in `dump`."""
import json
from pathlib import Path

import pytest

from harness import conda, host, live
from harness.ruby import DEBIAN, ENDS, MIDDLE

RUBIES = pytest.mark.parametrize(
    "ruby", [DEBIAN, *conda.versions(*ENDS, *MIDDLE, ci=ENDS[2:3])], ids=str)
WAITS = {"sleep": "Kernel#sleep", "queue": "Thread::Queue#pop", "lock": "Thread::Mutex#lock",
         "fiber": "Kernel#sleep"}


@RUBIES
def test_a_program_that_sleeps_three_quarters(box, ruby):
    with host.Watch() as watch:
        recording = ruby.record(box, "doze.rb", 10, flags=["--wall"])
    # From 3.3 a timer thread waits too. Samples in `burn` count even if they are unverified.
    stacks = recording.stacks.where(lambda stack: stack.has("Object#doze") or stack.has("burn"))
    asleep = stacks.share(lambda stack: stack.whole and stack.has(
        "<main>", "Object#doze", "block in Object#doze", "Object#rest", "Kernel#sleep"))
    print(f"{asleep:.1%} asleep; by its own clock {float(recording.stdout):.1%}")
    margin = 0.05 if watch.was_steady else 0.15
    assert asleep == pytest.approx(float(recording.stdout), abs=margin), stacks.show()


@RUBIES
def test_dump_of_waiting_threads(box, ruby):
    target = box.start(*ruby.command(box, "waiters.rb"))
    assert target.stdout.readline() == "waiting\n"
    tasks = [path.name for path in Path(f"/proc/{target.pid}/task").iterdir()]
    live.wait_until(lambda: all(live.status(tid, "State") == "S" for tid in tasks))
    threads = json.loads(box.run(box.unspool, "dump", "-p", target.pid, "--json").stdout)["threads"]
    assert not any(thread["truncated"] for thread in threads)
    seen = {thread["name"]: [frame["name"] for frame in thread["frames"]
                             if frame["language"] == "ruby"] for thread in threads}
    assert seen["the main thread"] == ["IO#read", "Object#in_read", "<main>"]
    for way, method in WAITS.items():
        block = "block (2 levels) in <main>" if way == "fiber" else "block in <main>"
        assert seen[f"one that waits in a {way}"] == [method, f"Object#in_{way}", block]
    assert target.communicate("")[0] == "" and target.returncode == 0
