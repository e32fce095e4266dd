// The figures of one box or function, in the tooltip and in the status line.
import { changeOf, isDiff, sides } from "./data.js";
import { byId, element } from "./dom.js";
import { formatAmount, formatChange, formatShare, plural, siteSource, siteText } from "./format.js";

const LONGEST_NAME = 600;

function changeFigures({ value, other }) {
  const change = !other ? "new" : !value ? "gone" : formatChange(value - other, other);
  const doubt = changeOf(value, other) ? "" : ", within noise";
  return [`${formatAmount(other)} → ${formatAmount(value)} (${change}${doubt})`];
}

function figuresOf(item, tree) {
  if (isDiff) return changeFigures(item);
  const part = value => `${formatAmount(value)} (${formatShare(value, tree.value[0])})`;
  const { countMetric, metric } = sides[0], { selfValue, kernelValue } = item;
  const count = countMetric >= 0 && countMetric !== metric
    ? `, ${plural(item.other, "sample")}` : "";
  return [`Total ${part(item.value)}${count}`, selfValue && `Self ${part(selfValue)}`,
    kernelValue && `In the kernel ${part(kernelValue)}`].filter(Boolean);
}

export function describe(site, item, tree) {
  return { name: siteText(site), source: siteSource(site), figures: figuresOf(item, tree) };
}

export function showStatus({ name, source, figures }) {
  byId("status").textContent = [...figures, name, source].filter(Boolean).join("   ");
}

export function hideTooltip() {
  byId("tooltip").hidden = true;
}

export function showTooltip({ name, source, figures }, { clientX, clientY }) {
  const tooltip = byId("tooltip");
  tooltip.replaceChildren(
    element("strong", {}, name.length > LONGEST_NAME ? `${name.slice(0, LONGEST_NAME)}…` : name),
    element("div", { className: "faint" }, source),
    ...figures.map(line => element("div", {}, line)));
  tooltip.hidden = false;
  const { offsetWidth, offsetHeight } = tooltip;
  const fitsBelow = clientY + 20 + offsetHeight < innerHeight;
  tooltip.style.left = `${Math.max(0, Math.min(clientX + 12, innerWidth - offsetWidth - 8))}px`;
  tooltip.style.top = `${fitsBelow ? clientY + 20 : clientY - 12 - offsetHeight}px`;
}
