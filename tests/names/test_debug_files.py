"""Debug information that lies outside the program."""
import os
import shutil
from typing import NamedTuple

import pytest

from harness import names
from harness.box import NOBODY
from harness.names import WORKLOADS, build_id, extents, inlined_chain, tool


class Split(NamedTuple):
    program: object
    debug_file: object
    outer: range

    def name(self, box, *debug_dirs, **options):
        return names.name(box, self.program, self.outer, *debug_dirs, **options)


def split(box, *flags, link=False, output="inlined"):
    program = box.cc(WORKLOADS / "inlined.c", "-g", *flags, output=output)
    outer = extents(program)["outer"]
    debug_file = program.with_suffix(".dbg")
    tool("objcopy", "--only-keep-debug", "--compress-debug-sections", program, debug_file)
    tool("objcopy", "--strip-all", *[f"--add-gnu-debuglink={debug_file}"] * link, program)
    return Split(program, debug_file, outer)


def move(file, place):
    place.parent.mkdir(parents=True, exist_ok=True)
    return file.rename(place)


def by_build_id(folder, program):
    digits = build_id(program)
    return folder / ".build-id" / digits[:2] / f"{digits[2:]}.debug"


def require_named(naming):
    assert inlined_chain() in naming.frames
    assert not naming.notices


def require_refused(naming, cause):
    assert naming.chains == {()}
    assert len(naming.notices) == 1 and cause in naming.notices[0], naming.notices


def test_by_build_id(box):
    built = split(box)
    move(built.debug_file, by_build_id(box.path / "debug", built.program))
    assert built.name(box).chains == {()}
    require_named(built.name(box, "/nowhere", box.path / "debug"))


@pytest.mark.parametrize("name", ["inlined", "inlined.debug"])
def test_debug_dir_of_plain_names(box, name):
    built = split(box)
    move(built.debug_file, box.path / "debug" / name)
    require_named(built.name(box, box.path / "debug"))


@pytest.mark.parametrize("identity", ["sha1", "none"])
@pytest.mark.parametrize("place", [".", ".debug", "debug", "debug/{folder}"])
def test_by_debug_link(box, place, identity):
    built = split(box, f"-Wl,--build-id={identity}", link=True)
    move(built.debug_file, box.path / place.format(folder=box.path) / built.debug_file.name)
    require_named(built.name(box, box.path / "debug"))


@pytest.mark.parametrize("identity, link", [("sha1", False), ("sha1", True), ("none", True)])
def test_another_builds_file_is_not_used(box, identity, link):
    built = split(box, f"-Wl,--build-id={identity}", link=link)
    other = split(box, f"-Wl,--build-id={identity}", "-O1", output="other")
    move(other.debug_file, built.debug_file if link else by_build_id(box.path, built.program))
    require_refused(built.name(box, box.path), "of another build")


def test_debug_link_to_a_fifo_does_not_block(box):
    built = split(box, link=True)
    built.debug_file.unlink()
    os.mkfifo(built.debug_file)
    require_refused(built.name(box), "not a regular file")


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
@pytest.mark.parametrize("env", [{}, {"UNSPOOL_DISABLE": "openat2"}], ids=["openat2", "without"])
def test_root_trusts_no_link_and_no_strangers_file(box, env):
    built = split(box, link=True)
    os.chown(built.program, NOBODY, NOBODY)
    os.chown(built.debug_file, NOBODY, NOBODY)
    require_named(built.name(box, privileged=True, env=env))
    os.chown(built.debug_file, NOBODY - 1, NOBODY)
    require_refused(built.name(box, privileged=True, env=env), "belongs to another user")
    os.chown(built.debug_file, NOBODY, NOBODY)
    built.debug_file.symlink_to(move(built.debug_file, box.path / "elsewhere"))
    require_refused(built.name(box, privileged=True, env=env), "not a regular file")
    require_named(built.name(box, env=env))


def test_mini_debug_info(box):
    built = split(box)
    tool("objcopy", "--strip-all", "--keep-symbol=outer", built.debug_file)
    tool("xz", built.debug_file)
    tool("objcopy", f"--add-section=.gnu_debugdata={built.debug_file}.xz", built.program)
    assert built.name(box).chains == {("outer",)}


@pytest.mark.parametrize("form", ["absolute", "relative", "moved", "missing"])
@pytest.mark.parametrize("link", [(), ("--dwarf-5",)], ids=["altlink", "sup"])
def test_entries_shared_by_dwz(box, form, link):
    box.need("dwz")
    program = box.cc(WORKLOADS / "inlined.c", "-g")
    twin, shared = shutil.copy(program, box.path / "twin"), box.path / "dwz" / "shared"
    shared.parent.mkdir()
    tool("dwz", "-m", shared, *link, *["-r"] * (form == "relative"), program, twin)
    shared.chmod(0o644)
    if form in ("moved", "missing"):
        move(shared, box.path / form / "shared" if link else by_build_id(box.path / form, shared))
    naming = names.name(box, program, extents(program)["outer"], box.path / "moved")
    if form == "missing":
        assert inlined_chain()[:1] in naming.frames and naming.chains == {("outer",)}
        assert len(naming.notices) == 1
    else:
        require_named(naming)


def test_strings_alone_shared_by_dwz(box):
    box.need("dwz")
    programs = []
    for kind in ("int", "long"):
        source = box.path / f"{kind}.c"
        source.write_text(f"static {kind} common_name({kind} x) {{ return x * x + 1; }}\n"
                          f"{kind} caller({kind} x) {{ return common_name(x); }}\n")
        programs.append(box.cc(source, "-g", "-shared", "-nostdlib"))
    shared = box.path / "shared"
    tool("dwz", "-m", shared, *programs)
    shared.chmod(0o644)
    assert "common_name" in tool("readelf", "-p", ".debug_str", shared)
    naming = names.name(box, programs[0], extents(programs[0])["caller"])
    assert ("caller", "common_name") in naming.chains and not naming.notices


# debuginfod listens on every address, so it and its client get a network of their own.
OWN_NETWORK = ("unshare", "--user", "--map-root-user", "--net", "sh", "-ec")
SERVED = """
ip link set lo up
DEBUGINFOD_URLS= debuginfod -d :memory: -p 8002 -c 1 -C 2 -F served >log 2>&1 </dev/null &
trap 'kill -9 $!' EXIT
until DEBUGINFOD_CACHE_PATH=$(mktemp -dp .) debuginfod-find debuginfo ./inlined >/dev/null 2>&1; do
    kill -0 $! || { cat log >&2; exit 1; }
    sleep 0.1
done
"$@"
"""


def test_debuginfod(box):
    box.need("debuginfod", "ip", "unshare")
    built = split(box)
    move(built.debug_file, box.path / "served" / "inlined.debug")
    server = {"DEBUGINFOD_URLS": "http://127.0.0.1:8002"}
    unserved = built.name(box, via=(*OWN_NETWORK, 'ip link set lo up; "$@"', "-"),
                          env={**server, "DEBUGINFOD_CACHE_PATH": str(box.path / "first")})
    require_refused(unserved, "giving up on DEBUGINFOD_URLS")
    require_named(built.name(box, via=(*OWN_NETWORK, SERVED, "-"), env=server))
