"""Real programs from Debian."""
import http.client
import re
import signal
import socket

from harness import PYTHON, cpython
from harness.cpython import frames, names, verified
from harness.stacks import Stacks


def test_numpy_under_multiprocessing(box):
    stacks = box.record(PYTHON, cpython.workload(box, "numpy_job.py"),
                        env={"OPENBLAS_NUM_THREADS": "1"}).stacks
    in_tasks = verified(stacks).under("task")
    in_tasks.require(lambda stack: stack.whole and stack.has("worker", "task"), 0.98, samples=400)
    in_tasks.where(lambda stack: "pocketfft_internal" in stack.frames[-1]).require(
        lambda stack: stack.has("task", "transform", "_raw_fft") and not stack.has("sort"), 0.97,
        samples=20)
    in_tasks.under("sort").require(lambda stack: "_multiarray_umath" in ";".join(stack.frames), 0.9)


def get(port, path):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    connection.request("GET", path)
    assert connection.getresponse().read() == b"ok"
    connection.close()


def test_attach_to_gunicorn(box):
    box.need("gunicorn")
    cpython.leaves(box)
    cpython.workload(box, "web_app.py")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port, fd = listener.getsockname()[1], listener.fileno()
        server = box.start("gunicorn", "-b", f"fd://{fd}", "--workers=2", "--threads=2", "web_app",
                           pass_fds=[fd])
    get(port, "/a")
    profiler = box.start(box.unspool, "record", "-p", server.pid, "-F", 999, "-d", 2,
                         "-o", "web.folded", "-o", "web.pb.gz")
    while profiler.poll() is None:
        get(port, "/a")
        get(port, "/b")
    assert profiler.returncode == 0, profiler.stderr.read()
    server.send_signal(signal.SIGQUIT)
    stacks = verified(Stacks.parse((box.path / "web.folded").read_text()))
    for page in "ab":
        stacks.under(f"leaf_{page}").require(
            lambda stack: names(stack)[-2:] == ["application", f"page_{page}"] and stack.whole
            and frames(stack)[-3].file == "gthread.py", 0.97, samples=30)
    groups = box.run(box.unspool, "report", "web.pb.gz", "--group-by", "thread").stdout
    assert re.search(r"ThreadPoolExecutor-0_\d", groups)


def test_greenlets_show_only_the_running_one(box):
    stacks = verified(box.record(PYTHON, cpython.workload(box, "greenlets.py"),
                                 cpython.leaves(box)).stacks)
    for name in "ab":
        stacks.under(f"leaf_{name}").require(
            lambda stack: names(stack) == [f"green_{name}"] and stack.whole
            and "greenlet" in stack.frames[0], 0.97)
