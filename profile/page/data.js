// The profile, as html.c wrote it into the page.
import { byId } from "./dom.js";

function unpack(text, ArrayType) {
  const alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
  const digits = new Uint8Array(128);
  [...alphabet].forEach((character, digit) => digits[character.charCodeAt(0)] = digit);
  const numbers = new ArrayType(text.length);
  let count = 0;
  for (let at = 0, number = 0, place = 1; at < text.length; at++) {
    const digit = digits[text.charCodeAt(at)];
    number += (digit & 31) * place;
    place *= 32;
    if (digit < 32) {
      numbers[count++] = number;
      number = 0;
      place = 1;
    }
  }
  return numbers.subarray(0, count);
}

const stored = JSON.parse(byId("data").textContent);
export const { title, languages, noiseDeviations } = stored;
export const languageById = id => languages.find(language => language.id === id);

// A frame is a function, and a site is a line in one. `site` is the frame's site without a line.
export const frames = [];
export const sites = [];

// A frame's claim to the time in [kernel] below it, from kernel_claim.h. Higher is stronger.
export const CLAIM = { rootMarker: 0, none: 1, kernelMarker: 2, system: 3 };

export function addFrame(name, file, module, language, claim = CLAIM.none) {
  const frame = { id: frames.length, name, file, module, language, claim, site: sites.length };
  frames.push(frame);
  sites.push({ frame, line: 0 });
  return frame;
}

// Node 0 is the root, and a node comes after its parent.
function readNodes() {
  for (const [name, file, module, language, claim] of stored.frames) {
    addFrame(name, file, module, languages[language], claim);
  }
  const pairs = unpack(stored.sites, Uint32Array);
  const siteIds = [];
  for (let at = 0; at < pairs.length; at += 2) {
    const frame = frames[pairs[at]], line = pairs[at + 1];
    siteIds.push(line ? sites.push({ frame, line }) - 1 : frame.site);
  }
  const links = unpack(stored.nodes, Uint32Array);
  const count = links.length / 2 + 1;
  const parent = new Int32Array(count), site = new Int32Array(count);
  for (let node = 1; node < count; node++) {
    parent[node] = node - links[2 * node - 2];
    site[node] = siteIds[links[2 * node - 1]];
  }
  return { count, parent, site };
}

export const nodes = readNodes();
export const storedLanguages = new Set(frames.map(frame => frame.language));

// A label set's `samples` are offsets into its side's `numbers`, where each sample is its
// innermost node, its label set, and then a value for each metric.
export const FIRST_VALUE = 2;

function readSide(side, index) {
  const numbers = unpack(side.samples, Float64Array);
  const labelSets = side.labelSets.map(pairs => (
    { side: index, labels: new Map(pairs), samples: [], totals: side.metrics.map(() => 0) }));
  const totals = side.metrics.map(() => 0);
  for (let at = 0; at < numbers.length; at += FIRST_VALUE + totals.length) {
    const set = labelSets[numbers[at + 1]];
    set.samples.push(at);
    for (let metric = 0; metric < totals.length; metric++) {
      set.totals[metric] += numbers[at + FIRST_VALUE + metric];
      totals[metric] += numbers[at + FIRST_VALUE + metric];
    }
  }
  const countMetric = side.metrics.findIndex(metric => metric.name === "samples");
  return { ...side, numbers, labelSets, totals, countMetric };
}

// The profile; or, in a comparison, the one after and then the one before.
export const sides = stored.sides.map(readSide);
export const isDiff = sides.length === 2;
export const labelSets = sides.flatMap(side => side.labelSets);

// Everything is weighed twice: `value` is the chosen metric, and `other` is the count of samples,
// or in a comparison the value before.
export const widthOf = (value, other) => isDiff ? value + other : value;
export const currentMetric = () => sides[0].metrics[sides[0].metric] || { name: "", unit: "" };

// From -1 to 1, and 0 for a change that may be sampling noise.
export function changeOf(after, before) {
  const variance = after * sides[0].step + before * sides[1].step;
  if (Math.abs(after - before) <= noiseDeviations * Math.sqrt(variance)) return 0;
  return (after - before) / Math.max(after, before);
}
