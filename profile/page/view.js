// The boxes of a flame graph, top-down or bottom-up. A box works out its children when it is first
// asked for them, so the cost follows what is on the screen and not the size of the profile.
import { sites, widthOf } from "./data.js";

class Box {
  constructor(source, parent, site) {
    this.source = source;
    this.parent = parent;
    this.site = sites[site];
    this.depth = parent ? parent.depth + 1 : 0;
    // The tree's nodes that are merged here, and for each the node whose weight it brings.
    this.nodes = [];
    this.weighed = [];
    this.value = this.other = 0;
    this.knownChildren = null;
  }

  get width() {
    return widthOf(this.value, this.other);
  }

  add(node, weighed) {
    this.nodes.push(node);
    this.weighed.push(weighed);
    this.value += this.source.value[weighed];
    this.other += this.source.other[weighed];
  }

  // The widest first.
  get children() {
    if (!this.knownChildren) {
      const bySite = new Map();
      this.source.expand(this, (node, weighed) => {
        const site = this.source.tree.site[node];
        if (!bySite.has(site)) bySite.set(site, new Box(this.source, this, site));
        bySite.get(site).add(node, weighed);
      });
      this.knownChildren = [...bySite.values()].filter(box => box.width > 0)
        .sort((a, b) => b.width - a.width);
    }
    return this.knownChildren;
  }

  // The time in the function itself, or null where a box does not tell.
  get selfValue() {
    if (this.source.bottomUp) return null;
    return this.nodes.reduce((sum, node) => sum + this.source.tree.selfValue[node], 0);
  }

  // From the root to this box.
  get path() {
    const path = [];
    for (let box = this; box; box = box.parent) path.push(box);
    return path.reverse();
  }
}

function calleesIn(tree) {
  const expand = (box, add) => {
    for (const node of box.nodes) {
      for (let child = tree.firstChild[node]; child; child = tree.nextSibling[child]) {
        add(child, child);
      }
    }
  };
  return { tree, value: tree.value, other: tree.other, expand, bottomUp: false };
}

function callersIn(tree) {
  const expand = (box, add) => box.nodes.forEach((node, index) => {
    if (tree.parent[node]) add(tree.parent[node], box.weighed[index]);
  });
  return { tree, value: tree.value, other: tree.other, expand, bottomUp: true };
}

// As callersIn, but under the root stands every function that has time of its own.
function leavesIn(tree) {
  const callers = callersIn(tree);
  const expand = (box, add) => {
    if (box.parent) return callers.expand(box, add);
    for (let node = 1; node < tree.count; node++) {
      if (tree.selfValue[node] || tree.selfOther[node]) add(node, node);
    }
  };
  return { ...callers, value: tree.selfValue, other: tree.selfOther, expand };
}

// With a `focus`, the root is that function, from wherever it was called.
export function rootBox(tree, bottomUp, focus) {
  if (focus) {
    const root = new Box(bottomUp ? callersIn(tree) : calleesIn(tree), null, focus.site);
    for (const node of tree.outermost(frame => frame === focus)) root.add(node, node);
    return root;
  }
  const root = new Box(bottomUp ? leavesIn(tree) : calleesIn(tree), null, tree.site[0]);
  return Object.assign(root, { nodes: [0], value: tree.value[0], other: tree.other[0] });
}

// The box under a new root that is most like `old`, so that a zoom outlasts a change of options.
export function counterpart(old, root) {
  let box = root;
  for (const { site } of old.path.slice(1)) {
    box = box.children.find(child => child.site === site)
      || box.children.find(child => child.site.frame === site.frame) || box;
  }
  return box;
}
