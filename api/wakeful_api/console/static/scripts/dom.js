// Builds nodes, and brings the page in line with them. No string is ever parsed as markup.

const SVG = "http://www.w3.org/2000/svg";
const SVG_TAGS = new Set(["svg", "g", "rect", "title"]);

export const byId = (id) => document.getElementById(id);

/** An element. Attributes and children that are false, null or undefined are left out. */
export function h(tag, attributes = {}, ...children) {
  const node = SVG_TAGS.has(tag) ? document.createElementNS(SVG, tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (isGiven(value)) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...toNodes(children));
  return node;
}

/**
 * Makes these the parent's children. Nodes that are there already are changed and not replaced,
 * so focus, selection and scrolling outlast a refresh. `data-key` tells siblings apart.
 */
export function update(parent, ...children) {
  const focused = document.activeElement;
  reconcile(parent, toNodes(children));
  // Moving a node takes the focus from it.
  if (focused !== document.activeElement && parent.contains(focused)) {
    focused.focus({ preventScroll: true });
  }
}

/** Listens at the parent, as its children come and go. */
export function onClick(parent, selector, handle) {
  parent.addEventListener("click", (event) => {
    const target = event.target.closest(selector);
    if (target) handle(target);
  });
}

/** A group of buttons of which one is pressed. */
export function onSwitch(group, choose) {
  onClick(group, "button", (pressed) => {
    for (const each of group.children) each.setAttribute("aria-pressed", each === pressed);
    choose(pressed.dataset);
  });
}

/** For screen readers. */
export function announce(text) {
  byId("announcer").replaceChildren(text);
}

const isGiven = (value) => value !== false && value !== null && value !== undefined;
const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

function toNodes(children) {
  const given = children.flat(Infinity).filter((child) => isGiven(child) && child !== "");
  return given.map((child) => (child instanceof Node ? child : new Text(child)));
}

function reconcile(parent, wanted) {
  const spare = Map.groupBy(parent.childNodes, identity);
  const nodes = wanted.map((node) => {
    const old = spare.get(identity(node))?.shift();
    return old ? patch(old, node) : node;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function patch(old, wanted) {
  if (old instanceof Text) {
    if (!wanted.data.startsWith(old.data)) old.data = wanted.data;
    else if (wanted.length > old.length) old.appendData(wanted.data.slice(old.length));
    return old;
  }
  for (const name of old.getAttributeNames()) {
    // Whether a disclosure is open is the reader's choice.
    if (!wanted.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  reconcile(old, [...wanted.childNodes]);
  return old;
}
