"""An emulated machine with a real kernel, in which a Box runs its commands."""
import os
import shlex
import subprocess

import pytest

from guest import image
from harness.box import NOBODY, Box


class Machine:
    def __init__(self, name, stage):
        self.guest = image.GUESTS[name]
        self.image = image.prepare(name)
        self.stage = stage
        self.process = None

    def boot(self):
        # By default the clock counts instructions, so the host's load changes no sample count.
        cpus = os.environ.get("GUEST_CPUS")
        timing = ("-smp", cpus) if cpus else ("-smp", "1", "-icount", "shift=2")
        self.process = subprocess.Popen([
            *self.guest.emulator, *timing, "-m", "1G", "-nodefaults", "-nic", "none",
            "-display", "none", "-no-reboot", "-serial", "stdio",
            "-kernel", self.image / "kernel", "-initrd", self.image / "initrd",
            "-drive", f"file={self.image}/disk,format=raw,if=virtio,snapshot=on",
            "-virtfs", f"local,mount_tag=stage,path={self.stage},security_model=none",
            "-append", f"console={self.guest.console} quiet panic=-1 cryptomgr.notests "
                       f"init_on_alloc=0 stage={self.stage}",
        ], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, errors="replace")
        self.await_status()

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.communicate()
        self.process = None

    def await_status(self):
        console = []
        for line in self.process.stdout:
            if "@status " in line:
                return int(line.split()[-1])
            console.append(line)
        raise RuntimeError("the guest has stopped:\n" + "".join(console[-30:]))

    def run(self, script):
        """Runs a script as root, and returns its exit status."""
        try:
            if not self.process:
                self.boot()
            print(script, file=self.process.stdin, flush=True)
            return self.await_status()
        except BaseException:
            # After a time-out, the next test gets a new machine.
            self.stop()
            raise


class GuestBox(Box):
    verified_floor = 0.80

    def __init__(self, folder, machine):
        super().__init__(folder, "/usr/bin/unspool")
        self.machine = machine
        self.root = machine.image / "root"
        self.jobs = 0

    def need(self, *programs):
        for program in programs:
            if not (self.root / "usr/bin" / os.path.basename(program)).exists():
                pytest.skip(f"{program} is not in the guest")

    def cc(self, source, *flags, output=None, compiler="gcc"):
        if self.machine.guest.arch == "arm64":
            compiler = f"aarch64-linux-gnu-{compiler}"
            flags = (*flags, f"--sysroot={self.root}")
        return super().cc(source, *flags, output=output, compiler=compiler)

    def start(self, *command, **options):
        raise NotImplementedError("a guest runs one command at a time; use a shell script")

    def run(self, *command, status=0, input=None, env=None, privileged=False):
        self.jobs += 1
        job = self.path / f".job{self.jobs}"
        user = () if privileged else (
            "setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups")
        variables = (f"{name}={value}" for name, value in self.environment(env).items())
        words = shlex.join(map(str, ("env", "-i", *variables, *user, *command)))
        job.with_suffix(".in").write_text(input or "")
        # The limit of locked memory is the one that systemd and newer kernels set.
        job.write_text(f"ulimit -l 8192 && cd {self.path} && "
                       f"{words} <{job}.in >{job}.out 2>{job}.err\n")
        code = self.machine.run(job)
        stdout, stderr = (job.with_suffix(stream).read_text(errors="replace")
                          for stream in (".out", ".err"))
        assert status in (None, code), f"exit {code}:\n{stdout}{stderr}"
        return subprocess.CompletedProcess(command, code, stdout, stderr)
