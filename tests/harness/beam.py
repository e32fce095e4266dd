"""Erlang nodes for the tests of the BEAM reader. None of them starts distribution."""
import re
import shutil
from pathlib import Path

from harness import conda
from harness.chains import Chains
from harness.stacks import Stacks

SYSTEM = Path("/usr/lib/erlang")
RELEASES = ["debian", *conda.versions("25", "26", "27", "28", "29", ci=("25", "29"))]
WORKLOADS = ("cases", "chains", "compiling", "native", "reload", "stale")
FRAME = re.compile(r"[^ ]+[:.][^:]+/\d+$")
# One scheduler of each kind, none of which spins, so that the CPU time is the workload's.
QUIET = "+S 1 +SDcpu 1 +SDio 1 +sbwt none +sbwtdcpu none +sbwtdio none".split()
PERF = ["+JPperf", "map"]


def erlang_names(stack):
    return tuple(name for name in stack.names if FRAME.match(name))


class Erlang:
    """One installation, and the workloads compiled by it in a box."""

    def __init__(self, box, release="debian", modules=("cases", "native"), nif_flags=()):
        self.box = box
        self.release = release
        box.need("erl")
        self.root = SYSTEM if release == "debian" else (
            conda.install(f"erlang={release}") / "lib/erlang")
        self.sources = [box.copy(f"beam/workloads/{name}.erl").name for name in ("work", *modules)]
        box.run(self.root / "bin/erlc", *self.sources, env={"ERL_FLAGS": " ".join(QUIET)})
        if "native" in modules:
            box.cc("beam/workloads/native.c", "-shared", "-fPIC", "-I", SYSTEM / "usr/include",
                   *nif_flags, output="native.so")

    def command(self, module, *arguments, erl=None, flags=QUIET, function="main"):
        return [*(erl or [self.root / "bin/erl"]), *flags, "-noshell",
                "-run", module, function, *arguments, "-s", "erlang", "halt"]

    def record(self, module, *arguments, perf=False, erl=None, erl_flags=QUIET, flags=(),
               env=None):
        """Also leaves the profile in labelled.pb.gz."""
        command = self.command(module, *arguments, erl=erl, flags=[*erl_flags, *PERF * perf])
        if perf:
            command[-3:-3] = ["-s", "work", "remove_perf_map"]
        return self.box.record(*command, flags=("-o", "labelled.pb.gz", *flags), env=env)

    def altered(self, alter):
        """The start of a command for a copy of the emulator that `alter` has changed."""
        bindir = self.box.path / "altered"
        bindir.mkdir(exist_ok=True)
        for name in ("beam.smp", "erl_child_setup", "erlexec", "inet_gethost"):
            shutil.copy(next(self.root.glob(f"erts-*/bin/{name}")), bindir)
        alter(bindir / "beam.smp")
        return ["env", f"ROOTDIR={self.root}", f"BINDIR={bindir}", "EMU=beam", "PROGNAME=erl",
                bindir / "erlexec"]


def labelled(box, label):
    """The stacks of one Erlang process in labelled.pb.gz."""
    return Stacks.parse(box.run(box.unspool, "report", "labelled.pb.gz", "-o", "-",
                                "--label", f"erlang_process={label}").stdout)


def check_chains(stacks, verified, samples=1000):
    """Judges chains.erl, leaving out the node's start, in which it often waits for the kernel."""
    chains = Chains(*([f"chains:{chain}_{part}/1" for part in ("outer", "middle", "inner")]
                      + [f"erlang:{bif}/1", f"{bif}_1"]
                      for chain, bif in (("a", "external_size"), ("b", "phash2"))))
    chains.check(stacks.where(lambda stack: (
        stack.has("work:until/2") if stack.verified
        else stack.names == ("[jit]",) or chains.names & set(stack.names))), verified, samples)
