// Which functions a search finds, and how much of the profile they cover.
import { frames, isDiff } from "./data.js";
import { formatShare, plural } from "./format.js";

// Plain text is not a pattern, because names are full of brackets and stars.
function patternOf(query) {
  const written = /^\/(.+)\/$/.exec(query);
  if (written) return new RegExp(written[1]);
  return new RegExp(query.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "i");
}

// `matches` is a set of frames, or null when there is nothing to search for.
export function search(query, tree, functions) {
  if (!query) return { matches: null, summary: "" };
  let pattern;
  try {
    pattern = patternOf(query);
  } catch (error) {
    return { matches: null, summary: "Not a valid pattern" };
  }
  const matches = new Set(frames.filter(frame => frame !== tree.frameOf(0)
    && [frame.name, frame.file, frame.module].some(text => text && pattern.test(text))));
  const found = tree.outermost(frame => matches.has(frame));
  if (!found.length) return { matches, summary: "No match" };
  const share = weights => formatShare(
    found.reduce((sum, node) => sum + weights[node], 0), weights[0]);
  const count = functions.filter(row => matches.has(row.frame)).length;
  const shares = (isDiff ? `${share(tree.other)} → ` : "") + share(tree.value);
  return { matches, summary: `${shares} in ${plural(count, "function")}` };
}
