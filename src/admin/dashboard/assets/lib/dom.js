// Builds and updates the page. A string always becomes a text node, never markup.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {string | number | boolean | undefined | ((event: Event) => void)} Attribute */

/**
 * Makes an element. A function is an event handler, and `false` leaves an attribute out.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, Attribute>} [attributes]
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Object.assign(element, { [name]: value });
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value !== undefined) element.setAttribute(name, String(value));
  }
  element.append(...toNodes(children));
  return element;
}

/**
 * An element of index.html.
 * @param {string} id
 */
export const getElementById = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * Makes the content of `parent` look like `children`, keeping the nodes that are there, so that
 * focus, selection and scrolling outlive a refresh. Nodes pair up by `data-key`, or else in order.
 * Of their handlers, only `onclick` is renewed. If the focused element goes, `parent` takes over.
 * @param {HTMLElement} parent
 * @param {Child[]} children
 */
export function patch(parent, ...children) {
  const hadFocus = parent.contains(document.activeElement);
  patchChildren(parent, toNodes(children));
  if (hadFocus && !parent.contains(document.activeElement)) {
    parent.tabIndex = -1;
    parent.focus({ preventScroll: true });
  }
}

/** @param {Child[]} children */
function toNodes(children) {
  return children.flatMap((child) => {
    if (!child) return [];
    return typeof child === "string" ? new Text(child) : child;
  });
}

/** @param {Node} node */
const getNodeKey = (node) => `${node.nodeName} ${node instanceof HTMLElement ? node.dataset.key : ""}`;

/**
 * @param {Node} parent
 * @param {Node[]} templates
 */
function patchChildren(parent, templates) {
  const unusedNodes = Map.groupBy(parent.childNodes, getNodeKey);
  const ordered = templates.map((template) => {
    const existing = unusedNodes.get(getNodeKey(template))?.shift();
    if (existing) patchNode(existing, template);
    return existing ?? template;
  });
  for (const node of [...unusedNodes.values()].flat()) node.remove();

  // Moving a node takes the focus from it, so the others move around that one.
  let cursor = parent.firstChild;
  for (const node of ordered) {
    if (node === cursor || node.contains(document.activeElement)) cursor = node.nextSibling;
    else parent.insertBefore(node, cursor);
  }
}

/**
 * @param {Node} node
 * @param {Node} template
 */
function patchNode(node, template) {
  if (!(node instanceof HTMLElement && template instanceof HTMLElement)) {
    if (node.nodeValue !== template.nodeValue) node.nodeValue = template.nodeValue;
    return;
  }
  for (const name of node.getAttributeNames()) {
    if (!template.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of template.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  node.onclick = template.onclick;
  patchChildren(node, [...template.childNodes]);
}
