"""The HTML flame graph, in headless Chromium."""
import random
import re

import pytest
from selenium.webdriver import Keys

from harness.page import Page
from harness.views import HOSTILE, MAIN, SHOP, convert, store


@pytest.fixture(scope="module")
def shop(module_box):
    return convert(module_box, SHOP, "shop.html", lost=250)


@pytest.fixture
def open_page(chromium):
    pages = []

    def open_page(path):
        pages.append(Page(chromium, path))
        return pages[-1]

    yield open_page
    assert pages[-1].console() == []


@pytest.fixture
def page(open_page, shop):
    return open_page(shop)


def test_shows_the_stacks_and_what_is_in_doubt(page):
    assert page.rows()[:4] == [
        [("all", 100)],
        [("shop", 70), ("packer", 30)],
        [("main", 50), ("start_thread", 20), ("main", 15), ("[truncated]", 10),
         ("[unverified]", 5)],
        [("checkout (shop.py)", 50), (HOSTILE, 20), ("pack", 15), ("memcpy", 10), ("main", 5)]]
    for fact in ("1,000 samples", "1.00 s cpu", "whole 90.0%, verified 95.0%, lost 250",
                 "100 truncated", "50 unverified"):
        assert fact in page.text("#summary")
    page.point_at("total (shop.py)")
    assert "Total 400 ms (40.0%), 400 samplesSelf 100 ms (10.0%)" in page.text("#tooltip")


def test_loads_nothing(page, shop):
    assert page.driver.execute_script("return performance.getEntriesByType('resource')") == []
    assert not re.search(r"https?:|url\(", shop.read_text())


def test_click_zooms(page):
    page.click("total (shop.py)")
    assert page.rows()[3:] == [
        [("checkout (shop.py)", 100)], [("total (shop.py)", 100)], [("deflate", 75)]]
    page.find("#unzoom").click()
    assert page.label("total (shop.py)").percent == 40


def test_search(page):
    plain = page.label("deflate").colour
    for query, summary, found in [
            ("DEFL", "65.0% in 1 function", {"deflate"}),
            ("walk", "10.0% in 1 function", {"walk"}),
            ("shop.py", "50.0% in 2 functions", {"checkout", "total"}),
            ("[truncated]", "10.0% in 1 function", {"[truncated]"}),
            ("/^(pack|memcpy)$/", "25.0% in 2 functions", {"pack", "memcpy"}),
            ("absent", "No match", set())]:
        page.press(Keys.ESCAPE, "/", query)
        assert (page.text("#matches"), set(page.table())) == (summary, found)
    page.press(Keys.ESCAPE, "/", "/(/")
    assert page.text("#matches") == "Not a valid pattern"
    page.press(Keys.ESCAPE, "/", "deflate", Keys.ENTER)
    assert page.label("deflate").colour not in (plain, page.label("pack").colour)
    assert "Total 200 ms" in page.text("#status")
    page.press("n")
    assert "Total 150 ms" in page.text("#status")


def test_hostile_names_are_text(page):
    page.point_at(HOSTILE)
    assert page.text("#tooltip strong") == HOSTILE
    assert HOSTILE in page.table()
    page.choose("select[name=thread]", HOSTILE)
    page.choose("#group", "Thread name")
    assert page.rows()[1:4] == [[(HOSTILE, 100)], [("start_thread", 100)], [(HOSTILE, 100)]]
    assert page.driver.execute_script("return document.querySelectorAll('i').length") == 0


def test_awkward_names(box, open_page):
    names = ["<!--<script>", "@DATA@", "__proto__", "\\\"'&amp;", "a\u2028b", "名前😀", "bad\udcff"]
    labels = {"comm": "</title><b>", "__proto__": "constructor"}
    page = open_page(convert(box, [(labels, names, 1)], "out.html"))
    assert [label.text for label in page.labels()][1:] == ["</title><b>", *names[:-1], "bad\ufffd"]
    assert page.driver.title.startswith("</title><b>")


def test_table_counts_recursion_once(page):
    table = page.table()
    assert list(table)[0] == "deflate"
    assert table["deflate"] == ("65.0%", "65.0%")
    assert table["walk"] == ("10.0%", "10.0%")
    assert table["main"] == ("5.0%", "70.0%")
    page.find("th:nth-child(2) button").click()
    assert list(page.table())[:3] == ["main", "deflate", "checkout"]


def test_bottom_up(page):
    page.find("#bottom-up").click()
    assert page.rows()[1][0] == ("deflate", 65)
    assert page.rows()[2][:3] == [("total (shop.py)", 30), (HOSTILE, 20), ("pack", 15)]


def test_one_function_from_all_its_callers(page):
    page.click("main")
    page.press("f")
    assert page.rows()[:2] == [[("main", 100)], [("checkout (shop.py)", 71), ("pack", 21)]]
    page.press("b")
    page.find("#rows tr").click()
    assert page.text("#focus-text") == "Callers of deflate"
    assert page.rows()[1] == [("total (shop.py)", 46), (HOSTILE, 31), ("pack", 23)]


def test_filters_and_groups(page):
    page.choose("select[name=comm]", "packer")
    assert page.rows()[1] == [("packer", 100)]
    assert page.table()["deflate"] == ("50.0%", "50.0%")
    page.choose("select[name=rank]", "0")
    assert page.find("#empty").is_displayed() and not page.table()
    page.choose("select[name=comm]", "All")
    page.choose("select[name=thread]", "shop")
    assert page.table()["deflate"] == ("60.0%", "60.0%")
    page.choose("select[name=thread]", "All")
    page.choose("select[name=rank]", "All")
    page.choose("#group", "rank")
    assert page.rows()[1] == [("rank 0", 70), ("rank 1", 30)]


def test_hiding_native_frames_keeps_their_time(page):
    page.find("#hide-native").click()
    assert page.rows()[2][:2] == [("checkout (shop.py)", 50), ("[native code]", 20)]
    assert page.table()["total"] == ("40.0%", "40.0%")
    assert "deflate" not in page.table()


def test_time_in_the_kernel_and_time_without_samples(box, open_page):
    page = open_page(convert(box, [
        (MAIN, ["main", "load (a.py:1)", "read", "[kernel]"], 400), (MAIN, ["[unsampled]"], 100),
        (MAIN, ["main", "load (a.py:1)"], 100), (MAIN, ["work", "[kernel]"], 200),
        (MAIN, ["[unverified]", "[truncated]", "[kernel]"], 200)], "out.html"))
    assert "sampled 0.90 s, in the kernel 0.80 s, unsampled 0.10 s" in page.text("#summary")
    assert page.text("#legend") == "NativeKernelPython"
    red, _, blue, _ = page.label("[kernel]").colour
    assert red > blue + 20
    for name in "[kernel]", "[unsampled]", "[native code]":
        assert name in page.text("#keys")

    def own_shares():
        return {name: own for name, (own, _) in page.table().items() if own != "0.0%"}

    shares = {"load": "50.0%", "[kernel]": "20.0%", "[unsampled]": "10.0%"}
    assert own_shares() == {**shares, "work": "20.0%"}
    page.driver.execute_script("document.getElementById('rows').rows[0].focus()")
    assert "Self 500 ms (50.0%)   In the kernel 400 ms (40.0%)" in page.text("#status")
    page.find("#hide-native").click()
    assert own_shares() == {**shares, "[native code]": "20.0%"}
    assert sorted(page.rows()[-3]) == [
        ("[native code]", 20), ("[unsampled]", 10), ("[unverified]", 20), ("load (a.py)", 50)]
    assert sorted(page.rows()[-2]) == [("[kernel]", 20), ("[kernel]", 40), ("[truncated]", 20)]


def test_lines_and_recursion(page):
    page.click("checkout (shop.py)")
    page.press("l")
    assert page.rows()[3:5] == [
        [("checkout (shop.py:3)", 100)], [("total (shop.py:12)", 75), ("total (shop.py:14)", 25)]]
    page.press(Keys.ESCAPE, "r")
    assert [label.text for label in page.labels()].count("walk") == 1


def test_colours_and_themes(box, open_page):
    frames = ["c", "f (a.py:1)", "f (a.rb:1)", "f (a.lua:1)", "a:f/0 (a.erl:1)", "[truncated]"]
    page = open_page(convert(box, [({}, frames, 1)], "out.html"))
    assert page.text("#legend") == "NativePythonRubyLuaErlang, Elixir"
    seen = set()
    for _ in range(2):
        seen |= {tuple(label.colour) for label in page.labels()[1:]}
        seen.add(page.find("body").value_of_css_property("background-color"))
        page.press("d")
    assert len(seen) == 2 * (len(frames) + 1)


def test_keyboard(page):
    page.press(Keys.DOWN, Keys.RIGHT, Keys.DOWN, Keys.RIGHT, Keys.LEFT, Keys.DOWN, Keys.ENTER)
    assert page.rows()[3:] == [[("pack", 100)], [("deflate", 100)]]
    page.press(Keys.BACKSPACE)
    assert page.label("pack").percent == 15
    page.press("?")
    assert page.find("#keys").is_displayed()
    page.press(Keys.ESCAPE)
    page.find("#flame").send_keys(Keys.TAB * 4, Keys.DOWN, Keys.ENTER)
    assert page.text("#focus-text") == "Callees of total (shop.py)"


def test_no_samples(box, open_page):
    page = open_page(convert(box, [], "out.html"))
    page.press(Keys.DOWN, Keys.ENTER, Keys.END, "b", "h", "f", "/", "x", Keys.ENTER)
    assert page.find("#empty").is_displayed()


def test_deepest_stack(box, open_page):
    frames = [f"level{depth}" for depth in range(4096)]
    page = open_page(convert(box, [(MAIN, frames, 1)], "out.html"))
    page.press(Keys.END)
    assert page.labels()[-1].text == "level4095"
    page.press("b", Keys.END)
    assert [label.text for label in page.labels()[-2:]] == ["level0", "shop"]


def test_100000_stacks(box, chromium, open_page):
    """Prints the times; it asserts only that the work on the screen is bounded, and right."""
    choose, stack = random.Random(1).randrange, []
    with open(box.path / "many.folded", "w") as file:
        for index in range(100_000):
            del stack[max(0, len(stack) - choose(20)):]
            stack += [f"function{choose(5000)}" for _ in range(min(choose(21), 80 - len(stack)))]
            print(";".join(["main", *stack, f"leaf{index % 10}", f"n{index}"]), 1, file=file)
    box.run(box.unspool, "report", "many.folded", "-o", "many.html")
    chromium.execute_cdp_cmd("Performance.enable", {"timeDomain": "threadTicks"})
    page = open_page(box.path / "many.html")
    print(f"load: {page.cpu_seconds():.2f} s of CPU")
    for name, keys in [("zoom", [Keys.DOWN, Keys.DOWN, Keys.ENTER]), ("fold recursion", "r"),
                       ("bottom-up", "b"), ("top-down", "b"), ("search, 5 keys", "/leaf3")]:
        start = page.cpu_seconds()
        page.press(*keys)
        print(f"{name}: {page.cpu_seconds() - start:.2f} s of CPU")
        assert len(page.labels()) < 2000
    assert page.table() == {"leaf3": ("0.0%", "10.0%")}


def test_difference(box, open_page):
    before = [({"comm": "old"}, ["main", name], count) for name, count in
              [("grows (v1/a.py:1)", 1000), ("steady", 2000), ("goes", 1000)]]
    after = [({"comm": "new"}, ["main", name], count) for name, count in
             [("grows (v2/a.py:7)", 2000), ("steady", 2000)]]
    box.run(box.unspool, "diff", store(box, before, "a"), store(box, after, "b"), "-o", "d.html")
    page = open_page(box.path / "d.html")
    assert page.rows()[2] == [("steady", 50), ("grows (a.py)", 37), ("goes", 12)]
    warmth = {label.text: label.colour[0] - label.colour[2] for label in page.labels()}
    assert warmth["goes"] < -50 < warmth["steady"] < 50 < warmth["grows (a.py)"]
    assert (page.table()["grows"][0], page.table()["goes"][0]) == ("+25.0%", "-25.0%")
    page.point_at("grows (a.py)")
    assert "1.00 s → 2.00 s (+100.0%)" in page.text("#tooltip")
