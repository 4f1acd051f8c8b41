// Views describe elements with h, and patch makes the page match. It changes only
// what differs, so focus, selection and typing survive. A string only ever becomes a text node.

const svgTags = new Set(["svg", "path", "rect", "g"]);
const shown = new WeakMap();

// h takes "tag.class.class", then optional attributes, then children. Besides real
// attributes there are key (identity among siblings), on… (handlers), style (an object),
// drawn (called with the element after each patch), and foreign (its children are a library's).
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const { key, drawn, foreign, ...attributes } = isAttributes(rest[0]) ? rest.shift() : {};
  attributes.class = [...classes, attributes.class].filter(Boolean).join(" ") || null;
  return new Described(tag, key, drawn, attributes, foreign ? null : rest.flat(Infinity));
}

class Described {
  constructor(tag, key, drawn, attributes, children) {
    Object.assign(this, { tag, key, drawn, attributes, children });
  }
}

const isAttributes = (value) => value?.constructor === Object;

// What is absent keeps its place, so that its siblings are not taken for one another.
const textOf = (child) => (child == null || child === false ? "" : String(child));

export function patch(parent, children) {
  const keyed = new Map();
  const others = [];
  for (const node of parent.childNodes) {
    const key = shown.get(node)?.key;
    if (key == null) others.push(node);
    else keyed.set(key, node);
  }
  const nodes = children.map((child) => {
    const old = child?.key == null ? others.shift() : keyed.get(child.key);
    keyed.delete(child?.key);
    return old && shown.get(old)?.tag === child?.tag ? old : create(child);
  });

  const kept = new Set(nodes);
  for (const node of [...parent.childNodes]) if (!kept.has(node)) node.remove();
  let next = parent.firstChild;
  nodes.forEach((node, i) => {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
    update(node, children[i]);
  });
}

function create(child) {
  if (!(child instanceof Described)) return document.createTextNode("");
  return svgTags.has(child.tag) ? document.createElementNS("http://www.w3.org/2000/svg", child.tag) : document.createElement(child.tag);
}

function update(node, child) {
  if (!(child instanceof Described)) {
    if (node.data !== textOf(child)) node.data = textOf(child);
    return;
  }
  const before = shown.get(node);
  if (before === child) return;
  shown.set(node, child);
  for (const name in { ...before?.attributes, ...child.attributes }) {
    if (child.attributes[name] !== before?.attributes[name]) setAttribute(node, name, child.attributes[name]);
  }
  if (child.children) patch(node, child.children);
  child.drawn?.(node, !before);
}

function setAttribute(element, name, value) {
  if (name.startsWith("on")) {
    element[name] = value;
  } else if (name === "style") {
    element.removeAttribute(name);
    Object.assign(element.style, value);
  } else if (value == null || value === false) {
    element.removeAttribute(name);
  } else {
    element.setAttribute(name, value === true ? "" : value);
  }
}
