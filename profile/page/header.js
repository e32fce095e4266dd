// What is said of the profile as a whole: its title, its totals, its notes and its colours.
import { changeColour, languageColour } from "./colours.js";
import { isDiff, languages, sides, storedLanguages, title } from "./data.js";
import { byId, element, swatch } from "./dom.js";
import { formatAmount, plural } from "./format.js";

function summaryOf(side, heading) {
  const count = side.totals[side.countMetric], metric = side.metrics[side.metric];
  const facts = [heading];
  if (count !== undefined) facts.push(plural(count, "sample"));
  if (metric && side.metric !== side.countMetric) {
    const amount = formatAmount(side.totals[side.metric], metric);
    facts.push(metric.unit === "count" ? amount : `${amount} ${metric.name}`);
  }
  if (side.durationNs) {
    facts.push(`${formatAmount(side.durationNs, { unit: "nanoseconds" })} recorded`);
  }
  if (side.scale !== 1) facts.push(`drawn × ${side.scale.toPrecision(3)}`);
  const spans = (texts, className = "") => texts.map(text => element("span", { className }, text));
  return element("div", { title: side.startMs ? new Date(side.startMs).toLocaleString() : "" },
    ...spans(facts.filter(Boolean)), ...spans([side.shares], side.lost ? "warning" : ""),
    element("div", {}, ...spans(side.times), ...spans(side.causes, "warning")));
}

export function showHeader() {
  byId("title").textContent = title;
  document.title = `${title} – unspool`;
  byId("summary").replaceChildren(...isDiff
    ? [summaryOf(sides[1], "Before:"), summaryOf(sides[0], "After:")] : [summaryOf(sides[0])]);
  const comments = new Set(sides.flatMap(side => side.comments));
  byId("notes").hidden = !comments.size;
  byId("comments").replaceChildren();
  comments.forEach(comment => byId("comments").append(element("li", {}, comment)));
}

export function showLegend() {
  const entries = isDiff
    ? [["More", 1], ["Less", -1], ["Within noise. A width is before plus after.", 0]].map(
      ([name, change]) => [name, changeColour(change)])
    : languages.filter(language => storedLanguages.has(language) && language.id !== "marker")
      .map(language => [language.name, languageColour(language)]);
  byId("legend").replaceChildren(
    ...entries.map(([name, colour]) => element("li", {}, swatch(colour), name)));
}
