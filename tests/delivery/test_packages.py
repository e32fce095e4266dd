"""Each way of getting unspool gives a program that does the main job outside the checkout."""
import os
import re
import shutil
import subprocess
import tarfile

import pytest

from harness import BUILD, PYTHON, ROOT, live

COMMANDS = ("record", "report", "diff", "dump", "top", "doctor")
JOB = "import zlib\ndef pack():\n zlib.compress(bytes(30_000_000))\npack()"


def make(*arguments, folder=ROOT):
    subprocess.run(["make", "-s", f"-j{os.cpu_count()}", "-C", folder, *arguments], check=True)


def does_the_main_job(box, program):
    box.run(program, "record", "-o", "out.html", "-o", "out.pb.gz", "--", PYTHON, "-c", JOB)
    assert live.read_back(box, "out.pb.gz").under("Py_RunMain", "<module>", "pack", "deflate")
    assert "deflate" in (box.path / "out.html").read_text()


def test_install_and_uninstall(box):
    where = (f"BUILD={BUILD}", f"DESTDIR={box.path}/root", "PREFIX=/opt/u")
    make("install", *where)
    does_the_main_job(box, box.path / "root/opt/u/bin/unspool")
    make("uninstall", *where)
    assert not [path for path in (box.path / "root").rglob("*") if path.is_file()]


def test_deb(box):
    make("deb", f"BUILD={BUILD}")
    (package,) = BUILD.glob("unspool_*.deb")
    needs = subprocess.check_output(["dpkg-deb", "-f", package, "Depends"], text=True)
    assert "libdw1" in needs and "liburing2" in needs
    subprocess.run(["dpkg-deb", "-x", package, box.path / "root"], check=True)
    does_the_main_job(box, box.path / "root/usr/bin/unspool")


def test_static(box):
    make("static", f"BUILD={BUILD}")
    program = shutil.copy(BUILD / "unspool-static", box.path)
    assert "INTERP" not in box.run("readelf", "-l", program).stdout
    does_the_main_job(box, program)


def test_the_source_archive_builds_and_runs_the_demo(box):
    if not (ROOT / ".git").exists():
        pytest.skip("this is no git checkout")
    make("dist", f"BUILD={box.path}")
    subprocess.run(["tar", "-xf", next(box.path.glob("*.tar.gz")), "-C", box.path], check=True)
    tree = next(box.path.glob("unspool-*/"))
    files = {f"{path.relative_to(box.path)}" for path in tree.rglob("*")} | {tree.name}
    tree = tree.rename(box.path / "a space")
    make("demo", "deb", "dist", "BUILD=build", "CFLAGS=-O0", folder=tree)
    assert list(tree.glob("build/*.deb"))
    with tarfile.open(next(tree.glob("build/*.tar.gz"))) as again:
        assert set(again.getnames()) == files
    demo = live.read_back(box, tree / "build/demo.pb.gz")
    assert demo.under("main", "rank", "Cart.total", "discount") and demo.under("archive", "deflate")


def options_of(box, command):
    text = box.run(box.unspool, command, "--help").stdout
    assert f"Usage: unspool {command}" in text and f"\n  unspool {command}" in text
    return set(re.findall(r"^  (?:-., |    )(--[a-z-]+)", text, re.MULTILINE))


def test_the_manual_has_every_option(box):
    done = box.run("man", "--warnings", "-l", box.copy("../packaging/unspool.1"),
                   env={"MANWIDTH": "500"})
    assert not done.stderr
    documented = set(re.findall(r"--[a-z-]+", done.stdout))
    for command in COMMANDS:
        assert options_of(box, command) <= documented
    assert re.fullmatch(r"unspool \d+\.\d+\.\d+\n", box.run(box.unspool, "--version").stdout)


BASH = """source completion.bash; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
    _unspool "$1"; echo "${COMPREPLY[@]}" """
# The completion system needs a terminal; these stand in for the two calls that offer words.
ZSH = """_describe() { print -- ${${(P)2}%%:*} }; compadd() { print -- $@ }
    words=("$@"); CURRENT=$#; PREFIX=$words[-1]; () { source ./completion.zsh }"""


@pytest.mark.parametrize("shell, script", [("bash", BASH), ("zsh", ZSH)], ids=["bash", "zsh"])
def test_completion(box, shell, script):
    box.need(shell)
    box.copy(f"../packaging/completion.{shell}")

    def offers(*words):
        return set(box.run(shell, "-c", script, shell, box.unspool, *words).stdout.split())

    assert offers("") >= set(COMMANDS)
    assert offers("record", "--") >= options_of(box, "record") > {"--wall"}
    assert offers("record", "--hold", "") == {"auto", "preempt", "ptrace", "none"}
