// Updates part of the page in place, so that a refresh keeps the scroll position, the focus and the selected text.
import { h } from "./dom.js";

/** @import { Child } from "./dom.js" */

/**
 * Makes `parent` hold the like of `children`. A child is matched by its `data-key` or its label, or else by its order
 * among those of its tag. It keeps its first listeners, so those must not hold on to what may change.
 * @param {Element} parent
 * @param {...(Child | Child[])} children
 */
export function patch(parent, ...children) {
  patchChildren(parent, [...h("div", {}, ...children).childNodes]);
}

/** @param {Node} node */
function kindOf(node) {
  if (!(node instanceof Element)) return node.nodeName;
  return `${node.nodeName} ${node.getAttribute("data-key") ?? node.getAttribute("aria-label")}`;
}

/**
 * Moving such a node would lose the focus or the selection.
 * @param {Node} node
 */
function isInUse(node) {
  return node.contains(document.activeElement) || node.contains(getSelection()?.anchorNode ?? null);
}

/**
 * @param {Element} parent
 * @param {ChildNode[]} wanted
 */
function patchChildren(parent, wanted) {
  const unmatched = Map.groupBy(parent.childNodes, kindOf);
  const nodes = wanted.map((node) => {
    const old = unmatched.get(kindOf(node))?.shift();
    if (old) patchNode(old, node);
    return old ?? node;
  });
  for (const node of [...unmatched.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    const staysPut = node === next || (node.parentNode === parent && isInUse(node));
    if (staysPut) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/**
 * @param {ChildNode} old
 * @param {ChildNode} node
 */
function patchNode(old, node) {
  if (old.isEqualNode(node)) return;
  if (!(old instanceof Element && node instanceof Element)) {
    old.nodeValue = node.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) if (!node.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of node.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  patchChildren(old, [...node.childNodes]);
}
