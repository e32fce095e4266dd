"""Programs that we did not build, and Rust."""
import pytest

from harness import PYTHON

SQL = """with recursive n(i) as (select 1 union all select i + 1 from n where i < 400000)
    select count(distinct printf('%x', i * 7919 % 100003)) from n"""
PERL = "my %h; $h{$_ % 5000} = join ',', sort map { $_ * 7 % 13 } 1 .. 20 until (times)[0] > .5"
NODE = """const fib = n => n < 2 ? n : fib(n - 1) + fib(n - 2);
    while (process.cpuUsage().user < 8e5)
        JSON.parse(JSON.stringify(Array.from({length: 999}, (_, i) => fib(i % 15)))).sort()"""


def is_whole(stack):
    return stack.whole


@pytest.mark.parametrize("command", [
    ("xz", "-T2", "-2", "--block-size=1M", "-c", PYTHON),
    ("g++", "-O2", "-S", "-o", "-", "-xc++", "-include", "regex", "-"),
    ("sqlite3", ":memory:", SQL),
    ("perl", "-e", PERL),
], ids=lambda command: command[0])
def test_stripped_debian_program(box, command):
    box.need(command[0])
    source = "#include <map>\nint f(std::map<int, int> &m) { return m[1]; }"
    stacks = box.record(*command, flags=("-F", 2999), input=source).stacks
    stacks.require(is_whole, 0.85)
    stacks.without_bare_ticks().require(is_whole, 0.995, 400)


def test_shares_of_three_callers(box):
    done = box.record(box.cc("native/workloads/thirds.c"))
    stacks = done.stacks.under("leaf")
    spent = dict(zip(("sixty", "thirty", "ten"), map(float, done.stdout.split())))
    assert stacks.samples > 1000
    for caller, seconds in spent.items():
        share = stacks.share(lambda stack: stack.has("main", caller, "leaf"))
        print(f"{caller}: {share:.1%}, spent {seconds / sum(spent.values()):.1%}")
        assert share == pytest.approx(seconds / sum(spent.values()), abs=0.03)


@pytest.mark.parametrize("algorithms", [
    ("-bytes", 8192, "-evp", "aes-256-gcm"), ("-bytes", 8192, "-evp", "chacha20-poly1305"),
    ("-bytes", 8192, "sha512"), ("rsa2048",),
], ids=lambda algorithms: algorithms[-1])
def test_openssl_assembly(box, algorithms):
    box.need("openssl")
    # SHA-512 keeps its old sp below the new one, where only a hold can read it, and on a slow
    # machine more holds fail at a high rate.
    seconds, rate = (3, 999) if "sha512" in algorithms else (1, 2999)
    stacks = box.record("openssl", "speed", "-seconds", seconds, *algorithms,
                        flags=("-F", rate)).stacks
    stacks.without_bare_ticks().require(is_whole, 0.98, 200)


@pytest.mark.parametrize("stripped", [False, True], ids=["as installed", "stripped"])
def test_node(box, stripped):
    box.need("node")
    if stripped:
        box.run("sh", "-c", 'strip -o node "$(command -v node)"')
    stacks = box.record("./node" if stripped else "node", "-e", NODE).stacks.without_bare_ticks()
    stacks.require(is_whole, 0.96, 400)
    stacks.where(is_whole).under("[jit]").require(
        lambda stack: stack.has("__libc_start_main", "[jit]"), 1)


def test_rust(box):
    box.need("rustc")
    box.run("rustc", "-O", box.copy("native/workloads/crab.rs"))
    stacks = box.record("./crab", 400, flags=("-F", 2999)).stacks.without_bare_ticks()
    stacks.require(is_whole, 0.995, 600)
    compared = stacks.under("crab::compare")
    compared.require(lambda stack: stack.has("crab::work", "crab::sorting", "crab::compare"), 1)
    assert 0.2 < compared.share(lambda stack: stack.has("main", "crab::main")) < 0.8
