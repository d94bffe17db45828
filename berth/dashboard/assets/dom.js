// Builds elements, and brings the page in line with a new build. Text only ever becomes text nodes.

const SVG = "http://www.w3.org/2000/svg";
const SVG_TAGS = new Set(["svg", "path", "rect"]);
const BEHAVIOURS = [
  "onclick",
  "onchange",
  "oninput",
  "onsubmit",
  "onkeydown",
  "onblur",
  "onpointermove",
  "onpointerleave",
  "paint",
];

/** `h("a.tile", {href}, ...children)`. A child that is null, undefined, false or "" is left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = SVG_TAGS.has(tag) ? document.createElementNS(SVG, tag) : document.createElement(tag);
  const properties = children[0]?.constructor === Object ? children.shift() : {};
  node.classList.add(...classes.filter(Boolean));
  if (!node.classList.length) node.removeAttribute("class");
  for (const [name, value] of Object.entries(properties)) {
    if (BEHAVIOURS.includes(name)) node[name] = value;
    else if (name === "style") node.style.cssText = value;
    else if (value != null && value !== false) node.setAttribute(name, value);
  }
  node.append(...shown(children));
  return node;
}

function shown(children) {
  return children
    .flat(Infinity)
    .filter((child) => child != null && child !== false && child !== "");
}

/** Nodes that stay are changed in place, so focus, selection and scrolling outlive a refresh. */
export function patch(parent, ...children) {
  const wanted = shown(children);
  const present = new Map(keyed([...parent.childNodes]));
  const kept = keyed(wanted).map(([key, next]) => {
    const node = present.get(key);
    present.delete(key);
    return node ? update(node, next) : next;
  });
  for (const node of present.values()) node.remove();
  let cursor = parent.firstChild;
  for (const node of kept) {
    if (node === cursor) cursor = cursor.nextSibling;
    else parent.insertBefore(node, cursor);
  }
}

/** A node is known by its tag, its first class or `data-key`, and its place among its like. */
function keyed(nodes) {
  const seen = new Map();
  return nodes.map((node) => {
    const kind = `${node.nodeName} ${node.dataset?.key ?? node.classList?.[0]}`;
    seen.set(kind, (seen.get(kind) ?? 0) + 1);
    return [`${seen.get(kind)} ${kind}`, node];
  });
}

function update(node, next) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== next.data) node.data = next.data;
    return node;
  }
  for (const name of BEHAVIOURS) if (node[name] !== next[name]) node[name] = next[name];
  if (next.paint) return node; // It sizes itself.
  for (const { name } of [...node.attributes])
    if (!next.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of next.attributes) {
    if (node.getAttribute(name) === value) continue;
    if (name === "style") node.style.cssText = value;
    else node.setAttribute(name, value);
  }
  const chosen = next.value;
  patch(node, [...next.childNodes]);
  // Once someone has chosen, the attribute `selected` no longer decides.
  if (node.nodeName === "SELECT" && node.value !== chosen) node.value = chosen;
  return node;
}

const tip = document.getElementById("tip");

export function showTip(x, y, ...children) {
  tip.replaceChildren(...shown(children));
  tip.hidden = false;
  const { width, height } = tip.getBoundingClientRect();
  tip.style.left = `${Math.max(x + 14 + width < innerWidth ? x + 14 : x - 14 - width, 0)}px`;
  tip.style.top = `${Math.max(y + 14 + height < innerHeight ? y + 14 : y - 14 - height, 0)}px`;
}

export function hideTip() {
  tip.hidden = true;
}
