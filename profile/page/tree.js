// The call tree of the chosen samples. It may have millions of nodes, so it is typed arrays.
import { CLAIM, FIRST_VALUE, addFrame, frames, isDiff, languageById } from "./data.js";
import { nodes, sides, sites } from "./data.js";

const HIDDEN = -1;
const ROOT_FRAME = addFrame("all", "", "", languageById("process"));
// Stands for a stack of which nothing is left once native frames are hidden.
const NATIVE_FRAME = addFrame("[native code]", "", "", languageById("native"), CLAIM.system);

const isKernelMarker = frame => frame.claim === CLAIM.kernelMarker;
const isFunction = frame => frame.language.id !== "process" && frame.language.id !== "marker";

// Whether a stack that ends here has nothing to show for its time. An unverified sample has lost
// its interpreted frames, so it need not have been native.
function isBare(tree, node) {
  for (; node && !isFunction(tree.frameOf(node)); node = tree.parent[node]) {
    if (tree.frameOf(node).name === "[unverified]") return false;
  }
  return !node;
}

// Node 0 is the root, and a node comes after its parent.
class CallTree {
  constructor() {
    this.count = 1;
    this.resize(1024);
    this.site[0] = ROOT_FRAME.site;
  }

  resize(capacity) {
    const grown = (old, ArrayType) => {
      const array = new ArrayType(capacity);
      array.set(old || []);
      return array;
    };
    for (const name of ["parent", "site", "firstChild", "nextSibling"]) {
      this[name] = grown(this[name], Int32Array);
    }
    for (const name of ["selfValue", "selfOther"]) this[name] = grown(this[name], Float64Array);
    // Most nodes are only children, so a first child is found through its parent, not here.
    this.slots = new Int32Array(2 * capacity);
    for (let node = 1; node < this.count; node++) {
      const parent = this.parent[node];
      if (this.firstChild[parent] !== node) this.slots[this.slotOf(parent, this.site[node])] = node;
    }
  }

  slotOf(parent, site) {
    const hash = Math.imul(parent, 0x9e3779b1) ^ Math.imul(site, 0x85ebca6b);
    for (let slot = hash ^ hash >>> 15; ; slot++) {
      slot &= this.slots.length - 1;
      const node = this.slots[slot];
      if (!node || (this.parent[node] === parent && this.site[node] === site)) return slot;
    }
  }

  child(parent, site) {
    if (this.count === this.parent.length) this.resize(2 * this.count);
    const first = this.firstChild[parent], added = this.count;
    if (first) {
      if (this.site[first] === site) return first;
      const slot = this.slotOf(parent, site);
      if (this.slots[slot]) return this.slots[slot];
      this.slots[slot] = added;
      this.nextSibling[added] = this.nextSibling[first];
      this.nextSibling[first] = added;
    } else {
      this.firstChild[parent] = added;
    }
    this.parent[added] = parent;
    this.site[added] = site;
    return this.count++;
  }

  frameOf(node) {
    return sites[this.site[node]].frame;
  }

  sum() {
    this.slots = null;
    this.value = this.selfValue.slice(0, this.count);
    this.other = this.selfOther.slice(0, this.count);
    for (let node = this.count - 1; node > 0; node--) {
      this.value[this.parent[node]] += this.value[node];
      this.other[this.parent[node]] += this.other[node];
    }
  }

  // Depth first, without recursion: a stack may be deeper than JavaScript's. `enter` returns
  // whether to visit the node's children.
  walk(enter, leave = () => {}) {
    for (let node = 0; ;) {
      if (enter(node) && this.firstChild[node]) {
        node = this.firstChild[node];
        continue;
      }
      for (; leave(node), !this.nextSibling[node]; node = this.parent[node]) {
        if (!node) return;
      }
      node = this.nextSibling[node];
    }
  }

  // The nodes whose frames pass the test, except those that another of them called.
  outermost(passes) {
    const found = [];
    this.walk(node => {
      if (!passes(this.frameOf(node))) return true;
      found.push(node);
      return false;
    });
    return found;
  }

  // The frame on whose behalf the kernel worked, for a node of [kernel].
  kernelClient(node) {
    let best = this.frameOf(node);
    for (; node && this.frameOf(node).claim !== CLAIM.rootMarker; node = this.parent[node]) {
      if (this.frameOf(node).claim > best.claim) best = this.frameOf(node);
    }
    return best;
  }

  // Self and total weights by frame. A recursive function counts once in a stack, and a
  // function's self includes the time in [kernel] on its behalf.
  functions() {
    const frameIds = Int32Array.from(sites, site => site.frame.id);
    const open = new Int32Array(frames.length);
    const [value, other, selfValue, selfOther, kernelValue] = [0, 1, 2, 3, 4].map(
      () => new Float64Array(frames.length));
    this.walk(node => {
      const id = frameIds[this.site[node]];
      const inKernel = isKernelMarker(frames[id]);
      const owner = inKernel ? this.kernelClient(node).id : id;
      selfValue[owner] += this.selfValue[node];
      selfOther[owner] += this.selfOther[node];
      if (inKernel) kernelValue[owner] += this.selfValue[node];
      if (!open[id]++) {
        value[id] += this.value[node];
        other[id] += this.other[node];
      }
      return true;
    }, node => open[frameIds[this.site[node]]]--);
    return frames.filter(({ id, language }) => language.id !== "process" && value[id] + other[id])
      .map(frame => ({
        frame, value: value[frame.id], other: other[frame.id],
        selfValue: selfValue[frame.id], selfOther: selfOther[frame.id],
        kernelValue: kernelValue[frame.id],
      }));
  }
}

// Copies stored stacks into a tree, visiting each stored node once for each root that it is under.
class StackCopier {
  constructor(tree, { hideNative, byLine, foldRecursion }) {
    this.tree = tree;
    this.foldRecursion = foldRecursion;
    this.shownSites = Int32Array.from(sites, ({ frame }, site) => {
      const isNative = ["native", "kernel"].includes(frame.language.id) && !isKernelMarker(frame);
      if (hideNative && isNative) return HIDDEN;
      return byLine ? site : frame.site;
    });
    this.copies = new Int32Array(nodes.count);
    this.copiedUnder = new Int32Array(nodes.count).fill(-1);
    this.path = [];
  }

  // [kernel] is added last, so that [native code] can stand above it.
  copy(leaf, root) {
    const site = nodes.site[leaf];
    if (!leaf || !isKernelMarker(sites[site].frame)) return this.copyUserStack(leaf, root);
    return this.tree.child(this.copyUserStack(nodes.parent[leaf], root), site);
  }

  copyUserStack(leaf, root) {
    const { tree, path, copies, copiedUnder, shownSites } = this;
    let source = leaf;
    for (; source && copiedUnder[source] !== root; source = nodes.parent[source]) path.push(source);
    let node = source ? copies[source] : root;
    while (path.length) {
      source = path.pop();
      const site = shownSites[nodes.site[source]];
      if (site !== HIDDEN && !(this.foldRecursion && site === tree.site[node])) {
        node = tree.child(node, site);
      }
      copies[source] = node;
      copiedUnder[source] = root;
    }
    const allHidden = leaf && shownSites[nodes.site[leaf]] === HIDDEN && isBare(tree, node);
    return allHidden ? tree.child(node, NATIVE_FRAME.site) : node;
  }
}

function addLabelSet(tree, copier, set, root) {
  const { numbers, metric, countMetric, scale } = sides[set.side];
  const counts = !isDiff && countMetric >= 0;
  for (const at of set.samples) {
    const value = scale * numbers[at + FIRST_VALUE + metric];
    if (!value) continue;
    const node = copier.copy(numbers[at], root);
    (set.side ? tree.selfOther : tree.selfValue)[node] += value;
    if (counts) tree.selfOther[node] += numbers[at + FIRST_VALUE + countMetric];
  }
}

// `groups` maps a frame to put outermost, or null for none, to its label sets.
export function buildTree(groups, options) {
  const tree = new CallTree(), copier = new StackCopier(tree, options);
  for (const [frame, sets] of groups) {
    const root = frame ? tree.child(0, frame.site) : 0;
    for (const set of sets) addLabelSet(tree, copier, set, root);
  }
  tree.sum();
  return tree;
}
