"""Uses the HTML flame graph as a person would: by what it shows, the pointer and the keys."""
from typing import NamedTuple

from selenium.webdriver import ActionChains
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

READ_LABELS = """
const view = document.getElementById("viewport").getBoundingClientRect();
const drawn = document.getElementById("canvas");
const copy = new OffscreenCanvas(drawn.width, drawn.height);
const canvas = copy.getContext("2d", { willReadFrequently: true });
canvas.drawImage(drawn, 0, 0);
return [...document.querySelectorAll("#labels div")].map(label => {
  const { left, top, width } = label.getBoundingClientRect();
  const colour = canvas.getImageData(left - view.left + 10, top - view.top + 9, 1, 1).data;
  return [label.textContent, left, top, Math.round(100 * width / view.width), [...colour]];
});
"""


class Label(NamedTuple):
    text: str
    left: float
    top: float
    percent: int  # Of the graph's width.
    colour: list


class Page:
    def __init__(self, driver, path):
        self.driver = driver
        driver.get_log("browser")
        driver.get(path.as_uri())

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def text(self, selector):
        return self.find(selector).get_property("textContent")

    def labels(self):
        return [Label(*label) for label in self.driver.execute_script(READ_LABELS)]

    def label(self, text):
        return next(label for label in self.labels() if label.text == text)

    def rows(self):
        """The names in the graph, row by row, each with its width in percent."""
        rows = {}
        for label in self.labels():
            rows.setdefault(label.top, []).append((label.text, label.percent))
        return list(rows.values())

    def table(self):
        """Maps each function, in the table's order, to its self and total cells."""
        return {name: (own, total) for own, total, name in self.driver.execute_script(
            "return [...document.getElementById('rows').rows].map(({ cells }) =>"
            "[cells[0].textContent, cells[1].textContent, cells[2].children[1].textContent])")}

    def point_at(self, text):
        label = self.label(text)
        actions = ActionChains(self.driver, duration=0)
        actions.w3c_actions.pointer_action.move_to_location(label.left + 10, label.top + 9)
        actions.perform()

    def click(self, text):
        self.point_at(text)
        ActionChains(self.driver, duration=0).click().perform()

    def press(self, *keys):
        ActionChains(self.driver).send_keys(*keys).perform()

    def choose(self, selector, start):
        select = Select(self.find(selector))
        next(option for option in select.options if option.text.strip().startswith(start)).click()

    def cpu_seconds(self):
        """Of the page's main thread, since it began to load. Needs Performance.enable."""
        metrics = self.driver.execute_cdp_cmd("Performance.getMetrics", {})["metrics"]
        return next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")

    def console(self):
        return [entry["message"] for entry in self.driver.get_log("browser")]
