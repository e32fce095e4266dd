// Draws the flame graph, and takes its pointer and keys. Only the rows in sight are drawn: boxes
// on a canvas, and the names of the wide ones as elements, which can be selected and read aloud.
import { boxColour, matchColour, themeColour } from "./colours.js";
import { byId, element } from "./dom.js";
import { siteText } from "./format.js";
import { describe, hideTooltip, showStatus, showTooltip } from "./tooltip.js";
import { counterpart } from "./view.js";

// In pixels.
const ROW_HEIGHT = 19;
const NARROWEST_BOX = 0.5;
const REST_HEIGHT = 6;
const NARROWEST_LABEL = 26;
// Past this many boxes, rows are laid out only as they are scrolled to.
const EAGER_BOXES = 30000;
const ROWS_AHEAD = 50;

export class Flame {
  constructor() {
    this.scroller = byId("flame");
    this.viewport = byId("viewport");
    this.root = this.zoomed = this.selected = this.matches = null;
    this.earlierZooms = [];
    // A row is a list of places, each a box with its left and its width in pixels, and with
    // `restWidth`, that of its children that are too narrow to draw.
    this.rows = [];
    this.scroller.onscroll = () => this.draw();
    this.viewport.onmousemove = event => this.hover(this.boxAt(event), event);
    this.viewport.onmouseleave = () => this.hover(null);
    this.viewport.onclick = event => this.zoom(this.boxAt(event));
    byId("unzoom").onclick = () => this.zoom(this.root);
    new ResizeObserver(() => this.layOut()).observe(this.scroller);
  }

  show(root, keepZoom) {
    this.root = root;
    this.zoomed = this.selected = keepZoom ? counterpart(this.zoomed, root) : root;
    this.earlierZooms = [];
    byId("empty").hidden = root.width > 0;
    this.layOut();
    this.select(this.zoomed);
  }

  highlight(matches) {
    this.matches = matches;
    this.draw();
  }

  zoom(box, remember = true) {
    if (!box) return;
    if (remember && box !== this.zoomed) this.earlierZooms.push(this.zoomed);
    this.zoomed = box;
    this.hover(null);
    this.layOut();
    this.select(box);
  }

  layOut() {
    this.width = this.viewport.clientWidth;
    const path = this.root.width > 0 ? this.zoomed.path : [];
    this.rows = path.map(box => [{ box, left: 0, width: this.width }]);
    this.placedCount = 0;
    this.complete = !path.length;
    byId("unzoom").hidden = this.zoomed === this.root;
    this.draw();
  }

  layOutTo(depth) {
    const scale = this.width / this.zoomed.width;
    while (!this.complete && (this.rows.length <= depth || this.placedCount < EAGER_BOXES)) {
      const row = [];
      for (const above of this.rows[this.rows.length - 1]) {
        above.restLeft = above.left;
        above.restWidth = 0;
        for (const box of above.box.children) {
          const width = box.width * scale;
          if (width < NARROWEST_BOX) {
            above.restWidth += width;
          } else {
            row.push({ box, left: above.restLeft, width });
            above.restLeft += width;
          }
        }
      }
      this.placedCount += row.length;
      this.complete = !row.length;
      if (row.length) this.rows.push(row);
    }
    byId("extent").style.height = `${(this.rows.length + 1) * ROW_HEIGHT}px`;
  }

  draw() {
    const height = this.scroller.clientHeight, canvas = byId("canvas");
    this.viewport.style.height = `${height}px`;
    this.layOutTo((this.scroller.scrollTop + height) / ROW_HEIGHT + ROWS_AHEAD);
    canvas.width = Math.round(this.width * devicePixelRatio);
    canvas.height = Math.round(height * devicePixelRatio);
    const context = canvas.getContext("2d"), scrolled = this.scroller.scrollTop;
    context.scale(devicePixelRatio, devicePixelRatio);
    const labels = document.createDocumentFragment();
    const first = Math.floor(scrolled / ROW_HEIGHT);
    this.rows.slice(first, first + height / ROW_HEIGHT + 2).forEach((row, index) => {
      const top = (first + index) * ROW_HEIGHT - scrolled;
      for (const place of row) this.drawPlace(context, labels, place, top);
    });
    byId("labels").replaceChildren(labels);
  }

  drawPlace(context, labels, { box, left, width, restLeft, restWidth }, top) {
    const { frame } = box.site;
    const found = this.matches && this.matches.has(frame);
    const dim = this.matches ? !found : box.depth < this.zoomed.depth;
    const inner = width > 3 ? width - 1 : width;
    const outline = (colour, lineWidth, dashes) => {
      Object.assign(context, { strokeStyle: themeColour(colour), lineWidth, globalAlpha: 1 });
      context.setLineDash(dashes);
      context.strokeRect(left + lineWidth / 2, top + lineWidth / 2,
        Math.max(inner - lineWidth, 0), ROW_HEIGHT - 1 - lineWidth);
    };
    context.globalAlpha = dim ? 0.35 : 1;
    context.fillStyle = found ? matchColour() : boxColour(box);
    context.fillRect(left, top, inner, ROW_HEIGHT - 1);
    if (restWidth >= 1) {
      // Without this strip, their time would look like the box's own.
      context.globalAlpha = 0.35;
      context.fillRect(restLeft, top + ROW_HEIGHT, restWidth, REST_HEIGHT);
    }
    if (frame.language.id === "marker") outline("--warning", 1, [3, 2]);
    if (box === this.selected && box !== this.root) outline("--text", 2, []);
    if (width < NARROWEST_LABEL) return;
    const label = element("div", { className: dim ? "dim" : "" }, siteText(box.site));
    label.style.cssText = `left: ${left}px; top: ${top}px; width: ${inner}px`;
    labels.append(label);
  }

  boxAt({ clientX, clientY }) {
    const bounds = this.viewport.getBoundingClientRect(), x = clientX - bounds.left;
    const depth = Math.floor((clientY - bounds.top + this.scroller.scrollTop) / ROW_HEIGHT);
    const place = (this.rows[depth] || []).find(({ left, width }) => x >= left && x < left + width);
    return place ? place.box : null;
  }

  hover(box, event) {
    this.viewport.style.cursor = box ? "pointer" : "";
    if (box) showTooltip(describe(box.site, box, box.source.tree), event);
    else hideTooltip();
  }

  select(box) {
    if (!box) return;
    this.selected = box;
    showStatus(describe(box.site, box, box.source.tree));
    this.layOutTo(box.depth + ROWS_AHEAD);
    const top = box.depth * ROW_HEIGHT, { scrollTop, clientHeight } = this.scroller;
    if (top < scrollTop) this.scroller.scrollTop = top;
    if (top + 2 * ROW_HEIGHT > scrollTop + clientHeight) {
      this.scroller.scrollTop = top + 2 * ROW_HEIGHT - clientHeight;
    }
    this.draw();
  }

  // The widest of the boxes drawn under this one.
  below(box) {
    this.layOutTo(box.depth + 1);
    const place = (this.rows[box.depth + 1] || []).find(under => under.box.parent === box);
    return place && place.box;
  }

  beside(step) {
    const boxes = (this.rows[this.selected.depth] || []).map(place => place.box);
    return boxes[boxes.indexOf(this.selected) + step];
  }

  bottom() {
    let box = this.selected;
    for (let next; (next = this.below(box));) box = next;
    return box;
  }

  selectMatch(step) {
    if (!this.matches) return;
    const boxes = this.rows.flat().map(place => place.box)
      .filter(box => box === this.selected || this.matches.has(box.site.frame));
    this.select(boxes[(boxes.indexOf(this.selected) + step + boxes.length) % boxes.length]);
  }

  // What each key does while the graph has the keyboard.
  get keys() {
    return {
      ArrowUp: () => this.select(this.selected.parent),
      ArrowDown: () => this.select(this.below(this.selected)),
      ArrowLeft: () => this.select(this.beside(-1)),
      ArrowRight: () => this.select(this.beside(1)),
      Home: () => this.select(this.root),
      End: () => this.select(this.bottom()),
      Enter: () => this.zoom(this.selected),
      Backspace: () => this.zoom(this.earlierZooms.pop() || this.zoomed.parent, false),
    };
  }
}
