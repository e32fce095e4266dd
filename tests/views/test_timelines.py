"""The speedscope and Firefox Profiler files, read by those projects' own code."""
import base64
import json
import os
import shutil
import subprocess
import time
from collections import Counter
from itertools import groupby

import jsonschema
import pytest
from selenium.webdriver.support.wait import WebDriverWait

from harness import BUILD, ROOT
from harness.views import HOSTILE, PERIOD_NS, SHOP, convert

PHASES = ["large", "medium", "small"]


@pytest.fixture(scope="module")
def readers(module_box):
    module_box.need("npm", "node")
    folder = BUILD / "readers"
    folder.mkdir(exist_ok=True)
    shutil.copy(ROOT / "tests/views/package.json", folder)
    subprocess.run(["npm", "install", "--prefer-offline", "--ignore-scripts", "--no-audit",
                    "--no-fund", "--no-package-lock", "--no-update-notifier",
                    "--loglevel=error"], cwd=folder, check=True)
    return folder / "node_modules"


@pytest.fixture(scope="module")
def recorded(module_box):
    """The stacks of a recording that also wrote live.speedscope.json and live.firefox.json."""
    program = module_box.cc("views/workloads/phases.c")
    return module_box.record(
        program, 800, flags=["-o", "live.speedscope.json", "-o", "live.firefox.json"]).stacks


def read_speedscope(path, readers):
    """Maps each thread's name to its samples: frame names, and a weight."""
    file = json.loads(path.read_text())
    schema = readers / "speedscope/dist/release/file-format-schema.json"
    jsonschema.validate(file, json.loads(schema.read_text()))
    names = [frame["name"] for frame in file["shared"]["frames"]]
    assert all(thread["endValue"] == sum(thread["weights"]) for thread in file["profiles"])
    return {thread["name"]: [([names[index] for index in stack], weight) for stack, weight
                             in zip(thread["samples"], thread["weights"], strict=True)]
            for thread in file["profiles"]}


def firefox_stacks(thread):
    def names(stack):
        while stack is not None:
            function = thread["frameTable"]["func"][thread["stackTable"]["frame"][stack]]
            yield thread["stringArray"][thread["funcTable"]["name"][function]]
            stack = thread["stackTable"]["prefix"][stack]

    return [list(names(stack)) for stack in thread["samples"]["stack"]]


def firefox_totals(path, readers):
    """What profiler-cli says: its threads, and the self and total samples of each function."""
    command = ["node", readers / "@firefox-devtools/profiler-cli/dist/profiler-cli.js"]
    sessions = path.parent / "sessions"
    environment = {**os.environ, "PROFILER_CLI_SESSION_DIR": str(sessions),
                   "PROFILER_CLI_NO_SYMBOLICATE": "1"}

    def ask(*arguments):
        done = subprocess.run([*command, *arguments, "--json", "--session", "test"],
                              env=environment, capture_output=True)
        print(done.stderr.decode(), end="")
        return done.returncode == 0 and json.loads(done.stdout)

    def is_listening():
        """A question that comes sooner makes the client remove the session."""
        return any("Daemon ready" in log.read_text() for log in sessions.glob("*.log"))

    # `load` would start the same daemon, but gives it only half a second.
    daemon = subprocess.Popen([*command, "--daemon", path, "--session", "test"], env=environment)
    own, total, deadline = Counter(), Counter(), time.monotonic() + 60
    try:
        while not (is_listening() and (listing := ask("thread", "list"))):
            assert daemon.poll() is None and time.monotonic() < deadline
            time.sleep(0.1)
        threads = listing["threads"]
        # One at a time: the profiler drops the weights when it merges threads.
        for thread in threads:
            answer = ask("thread", "functions", "--thread", thread["threadHandle"])
            for function in answer["functions"]:
                own[function["name"]] += function["selfSamples"]
                total[function["name"]] += function["totalSamples"]
    finally:
        daemon.kill()
        daemon.wait()
    return threads, own, total


def phases_in(stacks):
    return [name for name, _ in groupby(name for stack in stacks for name in stack
                                        if name in PHASES)]


def test_speedscope_has_each_thread_in_time_order(module_box, recorded, readers):
    threads = read_speedscope(module_box.path / "live.speedscope.json", readers)
    # One entry may stand for several periods.
    weights = [weight for samples in threads.values() for _, weight in samples]
    assert sum(weights) == recorded.samples * (10**9 // 999)
    # The time of a process's start and end belongs to none of its threads.
    threads = {name: samples for name, samples in threads.items()
               if any(stack != ["[unsampled]"] for stack, _ in samples)}
    orders = {HOSTILE in name: phases_in(stack for stack, _ in samples)
              for name, samples in threads.items()}
    assert len(threads) == 2 and orders == {False: PHASES, True: PHASES[::-1]}


def test_speedscope_app_opens_it(module_box, recorded, readers, chromium):
    data = base64.b64encode((module_box.path / "live.speedscope.json").read_bytes()).decode()
    script = module_box.path / "load.js"
    count = len(json.loads((module_box.path / "live.speedscope.json").read_text())["profiles"])
    script.write_text(f"speedscope.loadFileFromBase64('live.speedscope.json', '{data}')")
    app = readers / "speedscope/dist/release/index.html"
    chromium.get(f"{app.as_uri()}#localProfilePath={script}")
    WebDriverWait(chromium, 60).until(lambda driver: driver.title == "phases - speedscope")
    WebDriverWait(chromium, 60).until(lambda driver: f"/{count})" in driver.execute_script(
        "return document.body.textContent"))


def test_firefox_has_each_thread_in_time_order(module_box, recorded):
    threads = json.loads((module_box.path / "live.firefox.json").read_text())["threads"]
    # The time of a process's start and end belongs to none of its threads.
    threads = [thread for thread in threads
               if any(stack != ["[unsampled]"] for stack in firefox_stacks(thread))]
    assert {thread["name"]: phases_in(firefox_stacks(thread)) for thread in threads} == {
        "phases": PHASES, HOSTILE: PHASES[::-1]}
    for thread in threads:
        times = thread["samples"]["time"]
        assert times == sorted(times) and 300 < times[-1] - times[0] and times[-1] < 120_000


def test_profiler_cli_has_the_recordings_totals(module_box, recorded, readers):
    threads, own, total = firefox_totals(module_box.path / "live.firefox.json", readers)
    assert {thread["name"] for thread in threads} == {"phases", HOSTILE}
    assert sum(own.values()) == recorded.samples
    for name in "leaf", *PHASES:
        assert total[name] == recorded.under(name).samples > 0


def test_speedscope_without_a_timeline(box, readers):
    threads = read_speedscope(convert(box, SHOP, "out.speedscope.json"), readers)
    assert {name: sum(weight for _, weight in samples) // PERIOD_NS
            for name, samples in threads.items()} == {
        "shop (rank 0) [10]": 500, f"shop (rank 0): {HOSTILE} [11]": 200,
        "packer (rank 1) [20]": 300}
    assert threads["shop (rank 0) [10]"][0] == (
        ["main", "checkout (shop.py)", "total (shop.py)", "deflate"], 300 * PERIOD_NS)


def test_firefox_without_a_timeline(box, readers):
    threads, own, total = firefox_totals(convert(box, SHOP, "out.firefox.json"), readers)
    assert len(threads) == 3 and sum(own.values()) == 1000
    assert (own["deflate"], own["total"], total["total"], total["walk"]) == (650, 100, 400, 100)


def test_no_samples(box, readers):
    assert read_speedscope(convert(box, [], "out.speedscope.json"), readers) == {"all": []}
    assert not firefox_totals(convert(box, [], "out.firefox.json"), readers)[1]
