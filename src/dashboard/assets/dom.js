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
 * @param {Element} parent @param {Child[]} children
 */
export function show(parent, ...children) {
  const [old, wanted] = [[...parent.childNodes], nodes(children)];
  old.slice(wanted.length).forEach((node) => node.remove());
  wanted.forEach((node, index) => {
    const current = old[index];
    if (!current) {
      parent.append(node);
    } else if (current.nodeName !== node.nodeName) {
      current.replaceWith(node);
    } else if (current instanceof Element && node instanceof Element) {
      for (const name of current.getAttributeNames()) {
        if (!node.hasAttribute(name)) current.removeAttribute(name);
      }
      for (const { name, value } of node.attributes) {
        if (current.getAttribute(name) !== value) current.setAttribute(name, value);
      }
      show(current, ...node.childNodes);
    } else if (current.nodeValue !== node.nodeValue) {
      current.nodeValue = node.nodeValue;
    }
  });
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
  // A button makes a click of Enter by itself, and a node of the graph does not.
  document.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && event.target instanceof SVGElement) dispatch(event);
  });
}
