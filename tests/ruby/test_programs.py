"""Ruby as it is deployed, and builds and processes that cannot be read."""
import http.client
import os
import re
import subprocess
import threading
from pathlib import Path

import pytest

from harness import conda
from harness.ruby import DEBIAN, Ruby

BUSY = "def busy = 300_000.times { |i| i * i }; 30.times { busy }"


def start_puma(box):
    """Returns the server and its port, once both workers are up."""
    box.need("puma")
    server = box.start("puma", "-w", 2, "-t", "2:2", "-b", "tcp://127.0.0.1:0", "-e", "production",
                       box.copy("ruby/workloads/config.ru"), stderr=subprocess.STDOUT)
    log = ""
    while log.count("booted") < 2:
        line = server.stdout.readline()
        assert line, log
        log += line
    return server, int(re.search(r"127\.0\.0\.1:(\d+)", log)[1])


def send_requests(port, done):
    for _ in range(20000):
        if done.is_set():
            break
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        connection.request("GET", "/")
        connection.getresponse().read()
        connection.close()


def test_puma_with_forked_workers(box):
    server, port = start_puma(box)
    done = threading.Event()
    client = threading.Thread(target=send_requests, args=(port, done))
    client.start()
    try:
        stacks = box.attach(server.pid, 2).stacks
    finally:
        done.set()
        client.join()
    stacks.require(lambda stack: stack.verified, 0.75, samples=300)
    exact = stacks.where(lambda stack: stack.verified)
    exact.require(lambda stack: stack.whole, 0.98)
    exact.require(lambda stack: stack.has("Report#render", "Enumerable#sort_by"), 0.2)
    exact.under("Report#render").require(
        lambda stack: stack.has("block in Puma::ThreadPool#spawn_thread",
                                "Puma::Server#process_client", "Puma::Request#handle_request",
                                "Report#call", "Report#render"), 0.99)


def test_a_program_that_embeds_ruby(box):
    host = box.cc("ruby/workloads/embed.c", DEBIAN.library(box))
    box.record(host, BUSY).stacks.require(
        lambda stack: stack.has("main", "<main>", "Object#busy", "Integer#times"), 0.7)


@pytest.mark.parametrize("claimed, message", [
    (b"9.9.9", "is not supported"), (b"3.3.0", "has an unknown layout")])
def test_an_unknown_layout_gives_native_stacks_and_one_message(box, claimed, message):
    version = box.run("ruby", "-e", "print RUBY_VERSION").stdout.encode()
    library = box.path / "libruby.so"
    library.write_bytes(
        Path(DEBIAN.library(box)).read_bytes().replace(version + b"\0", claimed + b"\0"))
    recording = box.record("env", f"LD_PRELOAD={library}", "ruby", "--disable-gems", "-e", BUSY)
    assert recording.stderr.count(f"Ruby {claimed.decode()} in {library} {message}") == 1
    recording.stacks.require(lambda stack: stack.verified and stack.has("rb_vm_exec"), 0.8)
    assert not recording.stacks.under("Object#busy")


@pytest.mark.sanitize
def test_a_target_that_overwrites_its_structures(box):
    recording = DEBIAN.record(box, "damage.rb", 1)
    assert recording.stdout == "unharmed\n"
    recording.stacks.under("scribble").require(lambda stack: not stack.verified, 0.01)
    recording.stacks.under("burn").where(lambda stack: stack.verified).require(
        lambda stack: stack.has("<main>", "Object#mended", "Native.burn"), 0.99)


def test_max_depth_keeps_the_innermost_frames(box):
    script = f"def down(n) = n.zero? ? (Object.new.then {{ {BUSY} }}) : [0].each {{ down(n - 1) }}"
    recording = box.record("ruby", "--disable-gems", "-e", script, "-e", "down(100)",
                           flags=("--max-depth", 60))
    order = ("Object#down", "Array#each", "rb_ary_each", "block in Object#down", "Object#busy")
    recording.stacks.where(lambda stack: stack.verified).under("Object#busy").require(
        lambda stack: not stack.whole and stack.has(*order), 0.99)


@pytest.mark.parametrize("ruby", conda.versions(
    Ruby("3.3", "yjit-perf"), Ruby("3.4", "yjit-perf"), Ruby("4.0", "yjit-perf"),
    ci=[Ruby("4.0", "yjit-perf")]), ids=str)
def test_the_perf_map_names_compiled_code(box, ruby):
    script = "def fib(n) = n < 2 ? n : fib(n - 1) + fib(n - 2); 60.times { fib(29) }; print $$"
    recording = box.record(ruby.program(box), "--disable-gems", f"--{ruby.jit}", "-e", script)
    os.unlink(f"/tmp/perf-{recording.stdout.split()[-1]}.map")
    recording.stacks.under("Object#fib").require(
        lambda stack: stack.whole and stack.names[-1].startswith("[JIT]"), 0.8)
