// Numbers and names as text.
import { currentMetric } from "./data.js";

const SCALES = new Map([
  ["nanoseconds", [[1e9, "s"], [1e6, "ms"], [1e3, "µs"], [1, "ns"]]],
  ["bytes", [[2 ** 30, "GiB"], [2 ** 20, "MiB"], [2 ** 10, "KiB"], [1, "B"]]],
]);

export const formatCount = count => Math.round(count).toLocaleString("en");
export const plural = (count, noun) => `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;

export function formatAmount(amount, metric = currentMetric()) {
  const scales = SCALES.get(metric.unit);
  if (!scales) {
    return `${formatCount(amount)} ${metric.unit === "count" ? metric.name : metric.unit}`;
  }
  const [size, unit] = scales.find(([least]) => amount >= least) || scales[scales.length - 1];
  const scaled = amount / size;
  return `${scaled.toFixed(size === 1 || scaled >= 100 ? 0 : scaled >= 10 ? 1 : 2)} ${unit}`;
}

export function formatShare(part, whole) {
  const percent = whole ? 100 * part / whole : 0;
  return `${percent.toFixed(percent && Math.abs(percent) < 1 ? 2 : 1)}%`;
}

export const formatChange = (part, whole) => (part > 0 ? "+" : "") + formatShare(part, whole);

const baseName = path => path.slice(path.lastIndexOf("/") + 1);
const withLine = (file, line) => line ? `${file}:${line}` : file;

// Where a function is from, in short: its file if it is interpreted, or else its library.
export const originOf = frame => frame.language.interpreted ? baseName(frame.file) : frame.module;

export function siteText({ frame, line }) {
  const showsFile = frame.file && (line || frame.language.interpreted);
  return showsFile ? `${frame.name} (${withLine(baseName(frame.file), line)})` : frame.name;
}

export function siteSource({ frame, line }) {
  const parts = [frame.language.name, frame.file && withLine(frame.file, line)];
  if (!frame.language.interpreted) parts.push(frame.module);
  return frame.language.id === "process" ? "" : parts.filter(Boolean).join(" · ");
}
