"""An output is replaced whole or not at all."""
import os
import resource

import pytest

from harness.formats import folded, refusal, report

ENDINGS = [".pb.gz", ".folded", ".svg", ".html", ".speedscope.json", ".firefox.json"]


def write_input(box, name, stacks=3000):
    text = "".join(sorted(f"{name};f{number * 7919 % 10007} 1\n" for number in range(stacks)))
    (box.path / name).write_text(text)
    return text


def names(box):
    return sorted(path.name for path in box.path.iterdir())


def limit(kind, value):
    return lambda: resource.setrlimit(kind, (value, value))


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_failed_write_leaves_the_earlier_file(box, ending):
    write_input(box, "in")
    report(box, "-", "-o", "out" + ending, input="a;b 1\n")
    earlier = (box.path / ("out" + ending)).read_bytes()
    done = report(box, "in", "-o", "out" + ending, status=1,
                  preexec_fn=limit(resource.RLIMIT_FSIZE, 1000))
    assert f"cannot write out{ending}: " in done.stderr and "File too large" in done.stderr
    assert (box.path / ("out" + ending)).read_bytes() == earlier
    assert names(box) == ["in", "out" + ending]


def test_a_full_disk(box):
    write_input(box, "in")
    (box.path / "out.folded").symlink_to("/dev/full")
    assert "No space left on device; free some space" in refusal(box, "in", "-o", "out.folded")


def test_no_descriptor(box):
    """The loader needs one to start the program, so the limit falls while it waits for input."""
    report(box, "-", "-o", "out.folded", input="a;b 1\n")
    os.mkfifo(box.path / "in")
    child = box.start(box.unspool, "report", "in", "-o", "out.folded")
    with open(box.path / "in", "w") as pipe:
        box.run("prlimit", "--nofile=3", "--pid", child.pid)
        pipe.write("c;d 2\n")
    assert "out.folded: Too many open files; raise the limit" in child.communicate()[1]
    assert child.returncode == 1 and (box.path / "out.folded").read_text() == "a;b 1\n"


@pytest.mark.parametrize("flags", [["-o", "-"], ["--json"], ["--top", 1]], ids=str)
def test_a_closed_pipe(box, flags):
    write_input(box, "in")
    reader, writer = os.pipe()
    os.close(reader)
    done = report(box, "in", *flags, stdout=writer, status=1)
    os.close(writer)
    assert done.stderr == "unspool: cannot write to standard output: Broken pipe\n"


def test_two_writers_of_one_name(box):
    texts = {write_input(box, "one"), write_input(box, "two", 5000)}
    report(box, "one", "-o", "out.folded")
    loop = f"for i in $(seq 20); do {box.unspool} report $0 -o out.folded || exit; done"
    writers = [box.start("sh", "-c", loop, name) for name in ("one", "two")]
    while any(writer.poll() is None for writer in writers):
        assert (box.path / "out.folded").read_text() in texts
    assert [writer.returncode for writer in writers] == [0, 0]
    assert names(box) == ["one", "out.folded", "two"]


def test_a_link_stays_a_link_and_a_file_keeps_its_mode(box):
    text = write_input(box, "in")
    (box.path / "latest.folded").symlink_to("real")
    report(box, "-", "-o", "latest.folded", input="a;b 1\n")
    assert (box.path / "real").stat().st_mode & 0o777 == 0o644
    (box.path / "real").chmod(0o660)
    report(box, "in", "-o", "latest.folded")
    assert (box.path / "latest.folded").is_symlink() and (box.path / "real").read_text() == text
    assert (box.path / "real").stat().st_mode & 0o777 == 0o660


def test_a_fifo_is_written_to(box):
    text = write_input(box, "in")
    box.run("mkfifo", "out.folded")
    child = box.start(box.unspool, "report", "in", "-o", "out.folded")
    assert (box.path / "out.folded").read_text() == text
    assert child.wait() == 0 and (box.path / "out.folded").is_fifo()


def test_an_input_may_be_the_output(box):
    report(box, "-", "-o", "sum.pb.gz", input="a;b 1\n")
    report(box, "sum.pb.gz", "-", "-o", "sum.pb.gz", input="a;b 2\n")
    assert folded(box, "sum.pb.gz") == {"a;b": 3}


def test_a_file_that_is_mounted_by_itself_is_refused_at_the_start(box):
    box.run("touch", "host.svg", "x.svg")
    script = f"mount --bind host.svg x.svg && exec {box.unspool} report missing -o x.svg"
    assert "mount its folder" in box.run("unshare", "-Urm", "sh", "-c", script, status=1).stderr


def test_outputs_are_checked_before_inputs_are_read(box):
    (box.path / "folder.svg").mkdir()
    (box.path / "kept.svg").touch(0o444)
    for path, cause in [("none/x.svg", "create its folder"), ("/x.svg", "Permission denied"),
                        ("folder.svg", "Is a directory"), ("kept.svg", "Permission denied")]:
        message = refusal(box, "missing", "-o", path)
        assert f"cannot write {path}: " in message and cause in message
