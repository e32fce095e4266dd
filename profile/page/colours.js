// The theme, and the colours of boxes. The hues are those of the SVG.
import { changeOf, isDiff } from "./data.js";

let dark = false;

export function setDark(wanted) {
  dark = wanted;
  document.documentElement.dataset.theme = dark ? "dark" : "light";
}

export const isDark = () => dark;
export const themeColour = name => getComputedStyle(document.body).getPropertyValue(name);

// `depth` is how strong the colour is, from 0 to 1. Dark text must be readable on all of them.
function tone(hue, saturation, depth) {
  return dark ? `hsl(${hue}, ${0.75 * saturation}%, ${70 - 20 * depth}%)`
    : `hsl(${hue}, ${saturation}%, ${98 - 46 * depth}%)`;
}

export const languageColour = (language, shade = 0) =>
  tone(language.hue + 3 * shade, language.saturation, 0.48 - 0.045 * shade);

// The hue is the language's, and the shade is the file's or the library's.
export function frameColour(frame) {
  if (frame.shade === undefined) {
    let hash = 2;
    for (const character of frame.language.interpreted ? frame.file : frame.module) {
      hash = (31 * hash + character.charCodeAt(0)) >>> 0;
    }
    frame.shade = hash % 5 - 2;
  }
  return languageColour(frame.language, frame.shade);
}

export function changeColour(change) {
  if (!change) return tone(215, 8, dark ? 0.7 : 0.24);
  return tone(change > 0 ? 4 : 212, 85, 0.22 + 0.45 * Math.sqrt(Math.abs(change)));
}

export const matchColour = () => tone(305, 90, 0.6);
export const boxColour = box =>
  isDiff ? changeColour(changeOf(box.value, box.other)) : frameColour(box.site.frame);
