"""A scratch folder with all that the benchmark runs, entered without privilege."""
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

NOBODY = 65534
# Each has an environment of its own, because their libraries conflict.
PEERS = {"py-spy": ">=0.4.2", "austin": "=3.7", "rbspy": "", "samply": ""}


def install_peer(name: str) -> str:
    """Returns the folder of its program, which is outside the home folder for NOBODY's sake."""
    home = Path(os.environ.get("UNSPOOL_RUNTIMES_DIR", f"/var/tmp/unspool-runtimes-{os.getuid()}"))
    prefix = home / f"peer-{name}"
    if not (prefix / ".complete").exists():
        if shutil.which("micromamba"):
            shutil.rmtree(prefix, ignore_errors=True)
            subprocess.run(["micromamba", "create", "-qy", "-r", str(home / "root"), "-p",
                            str(prefix), "--override-channels", "-c", "conda-forge",
                            name + PEERS[name]], check=True, stdout=sys.stderr)
            (prefix / ".complete").touch()
        else:
            print(f"micromamba is not on the PATH, so {name} is not run", file=sys.stderr)
    return str(prefix / "bin")


def copy_programs(build: Path, folder: str) -> None:
    sources = Path(__file__).parents[1]
    shutil.copy(build / "unspool", folder)
    for source in (*sources.glob("workloads/*.*"), *sources.glob("probes/*.c")):
        built = build / "tools/bench" / source.parent.name / source.stem
        shutil.copy(built if source.suffix == ".c" else source, folder)
    for name in ("kernel_time_fp", "cpu_clock.so"):
        shutil.copy(build / "tools/bench/workloads" / name, folder)


@contextmanager
def entered(build: Path) -> Iterator[None]:
    os.umask(0o022)
    peers = ":".join(map(install_peer, PEERS))
    with tempfile.TemporaryDirectory(prefix="unspool-bench-") as folder:
        copy_programs(build, folder)
        os.chdir(folder)
        if os.geteuid() == 0:
            os.chown(folder, NOBODY, NOBODY)
            os.setgroups([])
            os.setgid(NOBODY)
            os.setuid(NOBODY)
        os.environ.clear()
        os.environ.update(PATH=f"/usr/bin:/bin:{peers}", HOME=folder, LANG="C.UTF-8")
        yield
