// Filtering and grouping by process, thread and any other label.
import { addFrame, isDiff, labelSets, languageById, sides } from "./data.js";
import { byId, element } from "./dom.js";
import { formatShare } from "./format.js";

const MOST_CHOICES = 1000;
// Processes and threads have a name, which several may share, and a number.
const NAMED_FACETS = [
  { title: "Process", key: "comm", numberKey: "pid" },
  { title: "Thread", key: "thread", numberKey: "tid" },
];

const weightOf = sets => sets.reduce(
  (sum, set) => sum + set.totals[sides[set.side].metric] * sides[set.side].scale, 0);

function partition(sets, keyOf) {
  const parts = new Map();
  for (const set of sets) {
    const key = keyOf(set);
    if (!parts.has(key)) parts.set(key, []);
    parts.get(key).push(set);
  }
  return parts;
}

// The values of a label among these sets, the busiest first.
function valuesOf(sets, key) {
  return [...partition(sets, set => set.labels.get(key))]
    .filter(([value]) => value !== undefined)
    .map(([text, part]) => ({ text, sets: part, weight: weightOf(part) }))
    .sort((a, b) => b.weight - a.weight).slice(0, MOST_CHOICES);
}

function choicesOf({ key, numberKey }) {
  return valuesOf(labelSets, key).flatMap(named => {
    const numbered = numberKey && !isDiff ? valuesOf(named.sets, numberKey) : [];
    numbered.forEach(one => one.text = `\u2003${named.text} ${one.text}`);
    return numbered.length > 1 ? [named, ...numbered] : [named];
  });
}

function findFacets() {
  const keys = new Set(labelSets.flatMap(set => [...set.labels.keys()]));
  const named = NAMED_FACETS.filter(facet => keys.has(facet.key));
  named.forEach(facet => [facet.key, facet.numberKey].forEach(key => keys.delete(key)));
  return [...named, ...[...keys].sort().map(key => ({ title: key, key }))];
}

function groupingsOf({ title, key, numberKey }) {
  const name = set => set.labels.get(key);
  if (!numberKey) return [{ title, name: set => set.labels.has(key) && `${key} ${name(set)}` }];
  const numbered = set => [name(set), set.labels.get(numberKey)].filter(Boolean).join(" ");
  return [{ title: `${title} name`, name }, ...isDiff ? [] : [{ title, name: numbered }]];
}

export class Facets {
  constructor(onChange) {
    this.groupFrames = new Map();
    this.facets = findFacets();
    this.facets.forEach(facet => this.addFilter(facet, onChange));
    this.groupings = [{ title: "Nothing", name: () => "" }, ...this.facets.flatMap(groupingsOf)];
    const select = byId("group");
    this.groupings.forEach(grouping => select.add(new Option(grouping.title)));
    select.parentNode.hidden = !this.facets.length;
    // Two builds in a comparison often have different names.
    select.selectedIndex = !isDiff && this.facets.some(facet => facet.key === "comm") ? 1 : 0;
    select.onchange = onChange;
  }

  addFilter(facet, onChange) {
    const select = facet.select = element("select", { name: facet.key }, new Option("All"));
    const whole = weightOf(labelSets);
    facet.choices = choicesOf(facet);
    for (const { text, weight } of facet.choices) {
      select.add(new Option(`${text} (${formatShare(weight, whole)})`));
    }
    select.onchange = () => {
      select.classList.toggle("active", select.selectedIndex > 0);
      onChange();
    };
    byId("filters").append(element("label", { className: "choice" }, facet.title, select));
  }

  groupFrame(name) {
    if (!name) return null;
    if (!this.groupFrames.has(name)) {
      this.groupFrames.set(name, addFrame(name, "", "", languageById("process")));
    }
    return this.groupFrames.get(name);
  }

  // The label sets that pass every filter, by the frame of their group.
  groups() {
    let chosen = labelSets;
    for (const { select, choices } of this.facets.filter(facet => facet.select.selectedIndex)) {
      const passing = new Set(choices[select.selectedIndex - 1].sets);
      chosen = chosen.filter(set => passing.has(set));
    }
    const { name } = this.groupings[byId("group").selectedIndex];
    return partition(chosen, set => this.groupFrame(name(set)));
  }
}
