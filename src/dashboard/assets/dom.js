// Building and updating the page. Strings only ever become text nodes or attribute values, so no
// name, key or header can become markup.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | undefined>} Attributes */

/** @param {string} namespace */
function maker(namespace) {
  /** @type {(tag: string, attributes?: Attributes, ...children: Child[]) => Element} */
  return (tag, attributes = {}, ...children) => {
    const element = document.createElementNS(namespace, tag);
    for (const [name, value] of Object.entries(attributes)) {
      if (value !== undefined && value !== false) element.setAttribute(name, String(value));
    }
    element.append(...nodes(children));
    return element;
  };
}

export const html = maker("http://www.w3.org/1999/xhtml");
export const svg = maker("http://www.w3.org/2000/svg");

/** @param {Child[]} children @returns {Node[]} */
function nodes(children) {
  return children.flatMap((child) => (!child ? [] : typeof child === "string" ? new Text(child) : child));
}

/**
 * Makes `parent` hold `children`, keeping the nodes that it can. Replacing them each second would
 * lose the focus, the scroll position, selected text and half-made clicks.
 *
 * An element with a `data-key` is only ever kept for the same key. So when rows change places, the
 * focus stays with its queue.
 * @param {Element} parent @param {Child[]} children
 */
export function show(parent, ...children) {
  /** @type {Map<string, ChildNode[]>} */
  const unused = new Map();
  for (const node of parent.childNodes) unused.set(keyOf(node), [...(unused.get(keyOf(node)) ?? []), node]);
  const shown = nodes(children).map((node) => update(unused.get(keyOf(node))?.shift(), node));
  for (const node of [...unused.values()].flat()) node.remove();

  /** @type {Node | null} */
  let next = parent.firstChild;
  for (const node of shown) {
    // Moving a node takes the focus from it, so the other nodes move around the focused node.
    if (node === next || node.contains(document.activeElement)) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** @param {Node} node */
const keyOf = (node) => `${node.nodeName} ${node instanceof Element && node.getAttribute("data-key")}`;

/** Returns `current` made like `wanted`, or `wanted` if there is none. @param {Node | undefined} current @param {Node} wanted */
function update(current, wanted) {
  if (current instanceof Element && wanted instanceof Element) {
    for (const name of current.getAttributeNames()) {
      if (!wanted.hasAttribute(name)) current.removeAttribute(name);
    }
    for (const { name, value } of wanted.attributes) {
      if (current.getAttribute(name) !== value) current.setAttribute(name, value);
    }
    show(current, ...wanted.childNodes);
  } else if (current && current.nodeValue !== wanted.nodeValue) {
    current.nodeValue = wanted.nodeValue;
  }
  return current ?? wanted;
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Handles clicks on whatever has this `data-` attribute, now or later.
 * @param {string} name @param {(data: Record<string, string>) => void} handle
 */
export function onClick(name, handle) {
  /** @param {Event} event */
  const dispatch = ({ target }) => {
    const element = target instanceof Element && target.closest(`[data-${name}]`);
    if (element) handle(/** @type {Record<string, string>} */ (/** @type {HTMLElement} */ (element).dataset));
  };
  document.addEventListener("click", dispatch);
  // A button makes a click of Enter or Space by itself, and a node of the graph does not.
  document.addEventListener("keydown", (event) => {
    if (!["Enter", " "].includes(event.key) || !(event.target instanceof SVGElement)) return;
    event.preventDefault();
    dispatch(event);
  });
}
