"""The SVG flame graph, read by an XML parser."""
from xml.etree import ElementTree

import pytest

from harness.views import HOSTILE, MAIN, SHOP, convert, store


def read_boxes(path):
    """Maps each tooltip to its rectangle's attributes."""
    return {group.find("{*}title").text: group.find("{*}rect").attrib
            for group in ElementTree.parse(path).findall("{*}g")}


def text_of(path):
    return "".join(ElementTree.parse(path).getroot().itertext())


@pytest.mark.sanitize
def test_boxes_have_their_share_and_lie_under_their_callers(box):
    path = convert(box, SHOP, "out.svg", lost=7)
    boxes = read_boxes(path)
    whole = float(boxes["all (1.00 s, 100.00%)"]["width"])
    caller = boxes["checkout (shop.py) (500 ms, 50.00%)"]
    callee = boxes["total (shop.py) (400 ms, 40.00%)"]
    assert float(callee["width"]) / whole == pytest.approx(0.4, abs=0.001)
    assert callee["x"] == caller["x"] and float(callee["y"]) > float(caller["y"])
    assert callee["fill"] != boxes[f"{HOSTILE} (200 ms, 20.00%)"]["fill"]
    assert boxes["[truncated] (100 ms, 10.00%)"]["class"] == "marker"
    assert "1000 samples, whole 90.0%, verified 95.0%, lost 7\n100 truncated\n" in text_of(path)


def test_time_in_the_kernel_is_no_warning(box):
    stacks = [({}, ["[kernel]"], 3), ({}, ["[unsampled]"], 1)]
    boxes = read_boxes(convert(box, stacks, "out.svg"))
    kernel = boxes["[kernel] (3.00 ms, 75.00%)"]
    assert "class" not in kernel and boxes["[unsampled] (1.00 ms, 25.00%)"]["class"] == "marker"
    legend = ElementTree.parse(box.path / "out.svg").findall("{*}rect[@rx]")
    assert [entry.get("fill") for entry in legend] == [kernel["fill"]]
    assert "Kernel" in text_of(box.path / "out.svg")


def test_any_name_makes_valid_xml(box):
    names = {"]]><&\"": "]]><&\"", "bell\a\uffff": "bell\ufffd\ufffd", "bad\udcff": "bad\ufffd",
             "名" * 500: "名" * 500}
    boxes = read_boxes(convert(box, [({}, list(names), 1)], "out.svg"))
    assert list(boxes)[1:] == [f"{shown} (1.00 ms, 100.00%)" for shown in names.values()]


def test_deepest_stack(box):
    frames = [f"level{depth}" for depth in range(4096)]
    assert len(read_boxes(convert(box, [(MAIN, frames, 1)], "out.svg"))) == 4098


def test_no_samples(box):
    assert "No samples" in text_of(convert(box, [], "out.svg"))


def test_difference(box):
    before = [(MAIN, ["grows"], 1000), (MAIN, ["steady"], 2000), (MAIN, ["goes"], 1010)]
    after = [(MAIN, ["grows"], 2000), (MAIN, ["steady"], 2010)]
    box.run(box.unspool, "diff", store(box, before, "a"), store(box, after, "b"), "-o", "d.svg")
    warmth = {title: int(rect["fill"][1:3], 16) - int(rect["fill"][5:], 16)
              for title, rect in read_boxes(box.path / "d.svg").items()}
    assert warmth["grows (1.00 s → 2.00 s, +100.0%)"] > 50
    assert warmth["steady (2.00 s → 2.01 s, +0.5%, within noise)"] == 0
    assert warmth["goes (1.01 s → 0, -100.0%)"] < -50
