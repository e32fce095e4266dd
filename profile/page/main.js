// Joins the controls to the graph and the table.
import { isDark, setDark } from "./colours.js";
import { isDiff, sides, sites } from "./data.js";
import { byId } from "./dom.js";
import { Facets } from "./facets.js";
import { Flame } from "./flame.js";
import { siteText } from "./format.js";
import { showHeader, showLegend } from "./header.js";
import { search } from "./search.js";
import { FunctionTable } from "./table.js";
import { buildTree } from "./tree.js";
import { rootBox } from "./view.js";

const state = { tree: null, functions: [], bottomUp: false, focus: null };
const flame = new Flame();
const table = new FunctionTable(frame => setFocus(frame === state.focus ? null : frame));
const facets = new Facets(rebuild);

function showGraph(keepZoom) {
  const { tree, bottomUp, focus } = state;
  byId("top-down").setAttribute("aria-pressed", !bottomUp);
  byId("bottom-up").setAttribute("aria-pressed", bottomUp);
  byId("unfocus").hidden = !focus;
  byId("focus-text").textContent =
    focus ? `${bottomUp ? "Callers" : "Callees"} of ${siteText(sites[focus.site])}` : "";
  flame.show(rootBox(tree, bottomUp, focus), keepZoom);
}

function showSearch() {
  const { tree, functions } = state;
  const { matches, summary } = search(byId("search").value, tree, functions);
  byId("matches").textContent = summary;
  flame.highlight(matches);
  table.show(tree, matches ? functions.filter(row => matches.has(row.frame)) : functions);
}

function rebuild() {
  const keepZoom = state.tree !== null;
  state.tree = buildTree(facets.groups(), {
    hideNative: byId("hide-native").checked,
    byLine: byId("by-line").checked,
    foldRecursion: byId("fold").checked,
  });
  state.functions = state.tree.functions();
  showHeader();
  showGraph(keepZoom);
  showSearch();
}

function setFocus(frame) {
  state.focus = frame;
  table.mark(frame);
  showGraph(false);
}

function setBottomUp(bottomUp) {
  state.bottomUp = bottomUp;
  showGraph(false);
}

function setTheme(dark) {
  setDark(dark);
  showLegend();
  if (state.tree) showSearch();
}

function undo() {
  if (byId("search").value) {
    byId("search").value = "";
    showSearch();
  } else if (flame.zoomed !== flame.root) {
    flame.zoom(flame.root);
  } else {
    setFocus(null);
  }
  byId("flame").focus();
}

function selectMatch(step) {
  byId("flame").focus();
  flame.selectMatch(step);
}

function copyStack() {
  const names = flame.selected.path.map(box => siteText(box.site));
  const report = text => () => byId("status").textContent = text;
  const refused = report("The browser does not let this page copy");
  if (!navigator.clipboard) return refused();
  navigator.clipboard.writeText(names.join("\n")).then(report("Copied the stack"), refused);
}

const press = id => () => byId(id).click();
const SEARCH_KEYS = { Escape: undo, Enter: () => selectMatch(1) };
const PAGE_KEYS = {
  "Escape": undo,
  "/": () => byId("search").select(),
  "?": press("help"),
  "n": () => selectMatch(1),
  "N": () => selectMatch(-1),
  "f": () => flame.selected.parent && setFocus(flame.selected.site.frame),
  "c": copyStack,
  "b": () => setBottomUp(!state.bottomUp),
  "h": press("hide-native"),
  "l": press("by-line"),
  "r": press("fold"),
  "t": press("show-table"),
  "d": press("theme"),
};

function keysFor(target) {
  if (target.id === "search") return SEARCH_KEYS;
  if (target.tagName === "SELECT") return { Escape: undo };
  if (target.tagName === "TR") return { ...PAGE_KEYS, ...table.keys };
  // Enter presses a button; every other key of the graph works from there too.
  return { ...PAGE_KEYS, ...flame.keys, ...target.tagName === "BUTTON" ? { Enter: null } : {} };
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || byId("keys").open) return;
  const action = keysFor(event.target)[event.key];
  if (!action) return;
  event.preventDefault();
  action();
}

function offerMetrics() {
  const select = byId("metric"), side = sides[0];
  side.metrics.forEach(metric => select.add(new Option(metric.name)));
  select.selectedIndex = side.metric;
  select.parentNode.hidden = isDiff || side.metrics.length < 2;
  select.onchange = () => {
    side.metric = select.selectedIndex;
    rebuild();
  };
}

function start() {
  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  prefersDark.onchange = () => setTheme(prefersDark.matches);
  setTheme(prefersDark.matches);
  offerMetrics();
  byId("filters").hidden = !byId("filters").querySelector("label:not([hidden])");
  byId("by-line").parentNode.hidden = !sites.some(site => site.line);
  for (const id of ["hide-native", "by-line", "fold"]) byId(id).onchange = rebuild;
  byId("show-table").onchange = event => byId("functions").hidden = !event.target.checked;
  byId("top-down").onclick = () => setBottomUp(false);
  byId("bottom-up").onclick = () => setBottomUp(true);
  byId("unfocus").onclick = () => setFocus(null);
  byId("search").oninput = showSearch;
  byId("theme").onclick = () => setTheme(!isDark());
  byId("help").onclick = () => byId("keys").showModal();
  document.onkeydown = onKey;
  rebuild();
}

start();
