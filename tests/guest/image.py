"""Builds what an emulated guest boots, from Debian's packages, and keeps it for later runs.

`image.py GUEST` prints the path of the guest's root, which is also a sysroot to cross-compile with.
"""
import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "unspool-guests"
ROOT_SUITE = "bookworm"
# Another of that suite's kernels, such as "6.1.0-47".
KERNEL = os.environ.get("GUEST_KERNEL", "")
PACKAGES = """
    base-files base-passwd bash coreutils dash grep libc-bin libstdc++6 mawk mount procps sed
    util-linux xz-utils
    libcapstone-dev libdebuginfod-dev libdw-dev libelf-dev libiberty-dev liblzma-dev libunwind-dev
    libdeflate-dev liburing-dev libzstd-dev zlib1g-dev
    erlang-base libluajit-5.1-dev luajit python3 python3-dev ruby ruby-dev
""".split()
MODULES = "virtio_pci virtio_blk crc32c_generic ext4 9pnet_virtio 9p".split()
HERE = Path(__file__).parent


class Guest(NamedTuple):
    arch: str  # As Debian names it.
    kernel_suite: str
    console: str
    emulator: tuple[str, ...]


GUESTS = {
    # An implementation-defined signature is much quicker to emulate than the standard one.
    "arm64": Guest("arm64", "bookworm", "ttyAMA0",
                   ("qemu-system-aarch64", "-M", "virt", "-cpu", "max,pauth-impdef=on,sve=off")),
    # Emulated string instructions are slow, and Linux 5.10 prefers them where they are "fast".
    "old-kernel": Guest("amd64", "bullseye", "ttyS0",
                        ("qemu-system-x86_64", "-M", "q35", "-cpu", "max,la57=off,erms=off")),
}


def run(*command):
    path = os.environ["PATH"] + ":/usr/sbin:/sbin"
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True,
                          env={**os.environ, "PATH": path}).stdout


def debian_mirror():
    mirrors = os.environ.get("GUEST_MIRROR") or run(
        "apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian")
    if not mirrors:
        sys.exit("apt knows no Debian mirror: run 'apt-get update', or set GUEST_MIRROR")
    return mirrors.split()[0]


def unpack(arch, suite, packages, folder, wanted=lambda name: True):
    """Unpacks packages and their dependencies without running anything, or touching apt's state."""
    with tempfile.TemporaryDirectory() as name:
        state = Path(name)
        state.chmod(0o755)
        for part in ("lists/partial", "archives/partial", "none"):
            (state / part).mkdir(parents=True)
        (state / "status").touch()
        (state / "sources.list").write_text(
            "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] "
            f"{debian_mirror()} {suite} main\n")
        settings = {
            "APT::Architecture": arch, "APT::Architectures": arch, "APT::Default-Release": "",
            "APT::Install-Recommends": "false", "Dir::State": state, "Dir::Cache": state,
            "Dir::State::status": state / "status", "Dir::Cache::archives": state / "archives",
            "Dir::Etc::SourceList": state / "sources.list", "Dir::Etc::SourceParts": state / "none",
            "Dir::Etc::PreferencesParts": state / "none",
        }
        # The host's hooks would clean its own archives.
        (state / "apt.conf").write_text("#clear APT::Update;\n" + "".join(
            f'{key} "{value}";\n' for key, value in settings.items()))
        apt = ("apt-get", "-qq", "-c", state / "apt.conf")
        run(*apt, "update", "--error-on=any")
        run(*apt, "install", "--download-only", *packages)
        for package in sorted((state / "archives").glob("*.deb")):
            if wanted(package.name):
                run("sh", "-c", 'dpkg-deb --fsys-tarfile "$0" | tar -x -C "$1" '
                    "--keep-directory-symlink --exclude=./usr/share/doc", package, folder)


def build_root(guest, image):
    root = image / "root"
    for merged in ("bin", "sbin", "lib", "lib64"):
        (root / "usr" / merged).mkdir(parents=True)
        (root / merged).symlink_to(f"usr/{merged}")
    unpack(guest.arch, ROOT_SUITE, PACKAGES, root)
    # An absolute link would lead the cross linker to the host's own libraries.
    for folder, folders, files in os.walk(root):
        for link in (Path(folder, name) for name in folders + files):
            if link.is_symlink() and (target := link.readlink()).is_absolute():
                link.unlink()
                link.symlink_to(os.path.relpath(root / target.relative_to("/"), folder))
    for table in ("passwd", "group"):
        shutil.copy(root / f"usr/share/base-passwd/{table}.master", root / "etc" / table)
    # Bytecode is the same on every architecture, and compiling it in the guest takes minutes.
    run(sys.executable, "-m", "compileall", "-qq", "-j0", "-s", root, "-p", "/", "-x",
        "/(test|lib2to3|distutils|encodings/(cp|mac|iso))", root / "usr/lib/python3.11")
    run("mkfs.ext4", "-q", "-O", "^has_journal", "-d", root, image / "disk", "2G")


def build_kernel(guest, image):
    tree, ram = image / "kernel-tree", image / "initrd-tree"
    (ram / "modules").mkdir(parents=True)
    tree.mkdir()
    unpack(guest.arch, ROOT_SUITE if KERNEL else guest.kernel_suite,
           [f"linux-image-{KERNEL + '-' if KERNEL else ''}{guest.arch}", "busybox-static"], tree,
           lambda name: name.startswith(("linux-image", "busybox-static")))
    version = next((tree / "lib/modules").iterdir()).name
    run("depmod", "-b", tree, version)
    plan = run("modprobe", "-C", "/dev/null", "-d", tree, "-S", version, "--show-depends", "-a",
               *MODULES)
    modules = dict.fromkeys(line.split()[1] for line in plan.splitlines() if "insmod" in line)
    for position, module in enumerate(modules):
        shutil.copy(module, ram / f"modules/{position:03}.ko")
    shutil.copy(tree / "bin/busybox", ram)
    shutil.copy(HERE / "init", ram)
    run("sh", "-c", 'cd "$0" && find . | cpio --quiet -o -H newc >../initrd', ram)
    shutil.move(tree / f"boot/vmlinuz-{version}", image / "kernel")
    shutil.rmtree(tree)
    shutil.rmtree(ram)


def prepare(name):
    """Returns the folder that holds `kernel`, `initrd`, `disk`, and the disk's files in `root`."""
    recipe = Path(__file__).read_bytes() + (HERE / "init").read_bytes() + KERNEL.encode()
    image = CACHE / f"{name}-{hashlib.sha256(recipe).hexdigest()[:12]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (image / "kernel").exists():
            print(f"building {image}", file=sys.stderr)
            shutil.rmtree(image, ignore_errors=True)
            os.umask(0o022)
            build_root(GUESTS[name], image)
            build_kernel(GUESTS[name], image)
    return image


if __name__ == "__main__":
    print(prepare(sys.argv[1]) / "root")
