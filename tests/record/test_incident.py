"""dump and top."""
import itertools
import json
import os
import re
import signal

import pytest

from harness import PYTHON, chains, live


def dump(box, pid):
    return json.loads(box.run(box.unspool, "dump", "-p", pid, "--json").stdout)["threads"]


def python_frames(thread):
    return [(frame["name"], frame["line"]) for frame in thread["frames"]
            if frame["language"] == "python"]


@pytest.mark.sanitize
def test_a_deadlock_is_readable_and_left_as_it_was(box):
    target = box.start(PYTHON, box.copy("record/workloads/deadlock.py"))
    target.stdout.readline()

    def deadlocked():
        threads = dump(box, target.pid)
        tops = {python_frames(thread)[0] for thread in threads[1:] if python_frames(thread)}
        return tops == {("left_then_right", 10), ("right_then_left", 17)} and threads

    for thread in live.wait_until(deadlocked)[1:]:
        assert thread["state"] == "sleeping" and not thread["truncated"]
        assert "PyThread_acquire_lock_timed" in [frame["name"] for frame in thread["frames"]]
    text = box.run(box.unspool, "dump", "-p", target.pid).stdout
    assert '"l-?[31m" sleeping' in text and "deadlock.py:10)" in text
    assert target.communicate("alive\n")[0] == "alive\n"


def test_a_running_thread_and_a_stopped_one(box):
    target = box.start(*chains.command(box, seconds=60))
    live.wait_for_cpu(target.pid, 0.2)
    (thread,) = dump(box, target.pid)
    assert thread["state"] == "running" and not thread["truncated"]
    assert [name for name, _ in python_frames(thread)][-2:] == ["main", "<module>"]
    target.send_signal(signal.SIGSTOP)
    live.wait_until(lambda: live.status(target.pid, "State") == "T")
    assert dump(box, target.pid)[0]["state"] == "stopped"
    live.wait_until(lambda: live.status(target.pid, "State") == "T")
    target.send_signal(signal.SIGCONT)
    live.wait_for_cpu(target.pid, 0.02)


def test_dump_into_a_closed_pipe(box, busy):
    target = box.start(busy, "serve", 60)
    reader, writer = os.pipe()
    os.close(reader)
    unspool = box.start(box.unspool, "dump", "-p", target.pid, stdout=writer)
    os.close(writer)
    assert "Broken pipe" in unspool.communicate()[1] and unspool.returncode == 1


def table_of(rows):
    """The lines of `top` from the table's heading on."""
    rows = filter(None, rows)
    return list(itertools.dropwhile(lambda row: not row.startswith("  self"), rows))


@pytest.mark.sanitize
def test_top_without_a_terminal_prints_tables(box, busy):
    target = box.start(busy, "burn", 60)
    rows = box.run(box.unspool, "top", "-p", target.pid, "-d", 1, "-F", 499).stdout.splitlines()
    assert rows[0].startswith(f"busy ({target.pid})")
    samples, whole = re.search(r"samples (\d+), whole ([\d.]+)%, verified ", rows[0]).groups()
    # Only a tick in the kernel may lack its stack. Both figures are rounded.
    kernel_seconds = float(re.search(r"in the kernel ([\d.]+) s", rows[1])[1])
    assert int(samples) * (99.9 - float(whole)) / 100 <= (kernel_seconds + 0.005) * 499
    assert "in the kernel" in rows[1] and table_of(rows)[1].endswith("native  spin")


@pytest.mark.parametrize("ending", ["q", "C-c"])
def test_top_sorts_and_restores_the_terminal(box, busy, ending):
    box.need("tmux")
    target = box.start(busy, "burn", 60)
    script = (f"trap : INT; echo before; stty -g >was; {box.unspool} top -p {target.pid}; "
              "stty -g >is; echo after; read -r line")

    def tmux(*arguments):
        return box.run("tmux", "-S", box.path / "socket", *arguments,
                       env={"SHELL": "/bin/sh"}).stdout

    def screen():
        return tmux("capture-pane", "-p").split("\n")

    tmux("new-session", "-d", "-x", 100, "-y", 20, script)
    try:
        live.wait_until(lambda: "".join(table_of(screen())[1:2]).endswith("spin"))
        tmux("send-keys", "i")
        live.wait_until(lambda: [row[-13:] for row in table_of(screen())[1:2]] == ["[native code]"])
        tmux("send-keys", "i", "n")
        table = live.wait_until(lambda: "function*" in "".join(rows := table_of(screen())) and rows)
        names = [row.split()[-1] for row in table[1:]]
        assert len(names) > 3 and names == sorted(names)
        tmux("send-keys", ending)
        assert live.wait_until(lambda: "after" in (rows := screen())[1] and rows)[0] == "before"
        assert (box.path / "is").read_text() == (box.path / "was").read_text()
    finally:
        tmux("kill-server")
