"""A scratch folder in which commands run without privilege."""
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

from harness import ARCH, ROOT
from harness.stacks import Stacks

NOBODY = 65534


class Recording(NamedTuple):
    stacks: Stacks
    stdout: str
    stderr: str
    status: int

    def figure(self, name):
        """A count from the closing summary, such as "samples" or "lost"."""
        return int(re.search(rf"\b{name} (\d+)", self.stderr).group(1))

    def seconds(self, name):
        """A time from the closing summary, such as "CPU time" or "sampled"."""
        return float(re.search(rf"\b{name} ([\d.]+) s", self.stderr).group(1))


class Box:
    arch = ARCH
    # The least share of verified samples to ask of a busy target on this machine.
    verified_floor = 0.95

    def __init__(self, folder, unspool):
        self.path = Path(folder)
        self.unspool = str(unspool)
        self.children = []
        self.path.chmod(0o777)

    def close(self):
        for child in self.children:
            try:
                os.killpg(child.pid, signal.SIGKILL)
            except ProcessLookupError:
                pass
            child.wait()
            for pipe in filter(None, (child.stdout, child.stderr)):
                pipe.close()

    def need(self, *programs):
        """Skips the test, which is a failure in CI, unless these programs are installed."""
        for program in programs:
            if not shutil.which(program):
                pytest.skip(f"{program} is not installed")

    def copy(self, source):
        """Copies a file or folder, named from tests/, to where an ordinary user can read it."""
        source = ROOT / "tests" / source
        copy = self.path / source.name
        (shutil.copytree if source.is_dir() else shutil.copy)(source, copy)
        return copy

    def cc(self, source, *flags, output=None, compiler="gcc"):
        """Compiles a file named from tests/, optimised and without frame pointers."""
        source = ROOT / "tests" / source
        output = self.path / (output or source.stem)
        subprocess.run([compiler, "-O2", "-fomit-frame-pointer", "-pthread", "-D_GNU_SOURCE",
                        "-o", output, source, *map(str, flags)], check=True)
        return output

    def environment(self, more):
        return {"PATH": "/usr/local/bin:/usr/bin:/bin:/usr/sbin", "HOME": str(self.path),
                "LANG": "C.UTF-8", **(more or {})}

    def start(self, *command, env=None, privileged=False, user=NOBODY, **options):
        """Starts a command with pipes. Its process group is killed when the test ends."""
        if os.geteuid() == 0 and not privileged:
            options.update(user=user, group=NOBODY, extra_groups=[])
        for stream in ("stdin", "stdout", "stderr"):
            options.setdefault(stream, subprocess.PIPE)
        child = subprocess.Popen(list(map(str, command)), cwd=self.path, env=self.environment(env),
                                 start_new_session=True, encoding="utf-8", errors="replace",
                                 **options)
        self.children.append(child)
        return child

    def run(self, *command, status=0, input=None, **options):
        """Runs a command to its end. With status=None, any exit status will do."""
        child = self.start(*command, **options)
        stdout, stderr = child.communicate(input)
        assert status in (None, child.returncode), f"exit {child.returncode}:\n{stdout}{stderr}"
        return subprocess.CompletedProcess(command, child.returncode, stdout, stderr)

    def record(self, *command, flags=(), via=(), pin_rate=True, **options):
        """Profiles a command, or what `flags` names. `via` is a command that starts unspool.

        The usual rate is given with -F, so that the noise of a test does not depend on what a
        sample costs here. Without `pin_rate`, unspool chooses.
        """
        if pin_rate and "-F" not in flags:
            flags = ("-F", 999 if command else 99, *flags)
        output = self.path / "recording.folded"
        target = ("--", *command) if command else ()
        done = self.run(*via, self.unspool, "record", "-o", output, *flags, *target, **options)
        print(done.stderr)
        stacks = Stacks.parse(output.read_text(errors="replace"))
        return Recording(stacks, done.stdout, done.stderr, done.returncode)

    def attach(self, pid, seconds, flags=(), **options):
        return self.record(flags=("-p", pid, "-d", seconds, "-F", 999, *flags), **options)
