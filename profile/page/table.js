// The table of functions, by self and total weight, or in a comparison by their change.
import { frameColour } from "./colours.js";
import { changeOf, isDiff, sites } from "./data.js";
import { byId, element, swatch } from "./dom.js";
import { formatChange, formatCount, formatShare, originOf } from "./format.js";
import { describe, hideTooltip, showStatus, showTooltip } from "./tooltip.js";

const PAGE_ROWS = 200;

function shareColumn(title, field) {
  const cell = (row, tree) => {
    const share = formatShare(row[field], tree.value[0]);
    const made = element("td", { className: "number bar" }, share);
    made.style.setProperty("--share", share);
    return made;
  };
  return { title, cell, isNumber: true, compare: (a, b) => b[field] - a[field] };
}

// A change is given as a share of the whole profile before.
function changeColumn(title, after, before) {
  const change = row => row[after] - row[before];
  const cell = (row, tree) => {
    const tint = ["less", "faint", "more"][Math.sign(changeOf(row[after], row[before])) + 1];
    return element("td", { className: `number ${tint}` },
      formatChange(change(row), tree.other[0] || tree.value[0]));
  };
  const compare = (a, b) => Math.abs(change(b)) - Math.abs(change(a));
  return { title, cell, isNumber: true, compare };
}

const COLUMNS = [
  isDiff ? changeColumn("Δ self", "selfValue", "selfOther") : shareColumn("Self", "selfValue"),
  isDiff ? changeColumn("Δ total", "value", "other") : shareColumn("Total", "value"),
  {
    title: "Function",
    cell: ({ frame }) => element("td", {}, swatch(frameColour(frame)),
      element("span", {}, frame.name),
      element("span", { className: "faint" }, `  ${originOf(frame)}`)),
    compare: (a, b) => (a.frame.name > b.frame.name) - (a.frame.name < b.frame.name),
  },
];

export class FunctionTable {
  constructor(onChoose) {
    this.onChoose = onChoose;
    this.sortColumn = COLUMNS[0];
    this.focus = null;
    for (const column of COLUMNS) {
      const onclick = () => {
        this.sortColumn = column;
        this.show(this.tree, this.rows);
      };
      column.heading = element("th", { className: column.isNumber ? "number" : "" },
        element("button", { onclick }, column.title));
      byId("headings").append(column.heading);
    }
    byId("more").onclick = () => this.addPage();
    byId("rows").onmouseleave = hideTooltip;
  }

  show(tree, rows) {
    this.tree = tree;
    this.rows = [...rows].sort((a, b) => this.sortColumn.compare(a, b) || b.value - a.value);
    COLUMNS.forEach(column => column.heading.removeAttribute("aria-sort"));
    this.sortColumn.heading.setAttribute("aria-sort",
      this.sortColumn.isNumber ? "descending" : "ascending");
    byId("rows").replaceChildren();
    this.addPage();
  }

  addPage() {
    const body = byId("rows"), shown = body.rows.length;
    body.append(...this.rows.slice(shown, shown + PAGE_ROWS).map(row => this.rowElement(row)));
    if (body.firstChild) body.firstChild.tabIndex = 0;
    const left = this.rows.length - body.rows.length;
    byId("more").hidden = !left;
    byId("more").textContent = `Show more (${formatCount(left)} left)`;
    this.mark(this.focus);
  }

  rowElement(row) {
    const description = () => describe(sites[row.frame.site], row, this.tree);
    return element("tr", {
      tabIndex: -1,
      onclick: () => this.onChoose(row.frame),
      onfocus: () => showStatus(description()),
      onmousemove: event => showTooltip(description(), event),
    }, ...COLUMNS.map(column => column.cell(row, this.tree)));
  }

  mark(focus) {
    this.focus = focus;
    [...byId("rows").rows].forEach((row, index) => {
      if (this.rows[index].frame === focus) row.setAttribute("aria-current", "true");
      else row.removeAttribute("aria-current");
    });
  }

  // What each key does while a row has the keyboard.
  get keys() {
    const row = document.activeElement;
    return {
      ArrowUp: () => (row.previousSibling || row).focus(),
      ArrowDown: () => (row.nextSibling || row).focus(),
      Enter: () => row.click(),
    };
  }
}
