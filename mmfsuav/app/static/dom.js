// Updates a panel in place, so that focus, typed text and a pressed button outlast a render.

export const getElement = (id) => document.getElementById(id);

export function createElement(tagName, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tagName), properties);
  element.append(...children);
  return element;
}

/** Makes the content of `element` equal to `html`, which the server has escaped. */
export function patchHtml(element, html) {
  patchChildren(element, createElement('template', { innerHTML: html }).content);
}

/** Makes the children of `target` equal to those of `source`, reusing nodes with the same key. */
export function patchChildren(target, source) {
  // Text nodes are replaced, because moving an element around one would blur the element.
  const unmatched = Map.groupBy(target.children, getKey);
  const pairs = [...source.childNodes].map((node) => [unmatched.get(getKey(node))?.shift(), node]);
  const matched = new Set(pairs.map(([existing]) => existing));
  for (const node of [...target.childNodes]) if (!matched.has(node)) node.remove();
  let position = target.firstChild;
  for (const [existing, node] of pairs) {
    if (existing) patchElement(existing, node);
    if (existing && existing === position) position = position.nextSibling;
    else target.insertBefore(existing ?? node, position);
  }
}

const getKey = (node) => `${node.nodeName} ${node.id} ${node.dataset?.action}`;

function patchElement(target, source) {
  if (target.isEqualNode(source)) return;
  const hasNewValue = target.defaultValue !== source.defaultValue;
  for (const name of target.getAttributeNames()) if (!source.hasAttribute(name)) target.removeAttribute(name);
  for (const { name, value } of source.attributes) if (target.getAttribute(name) !== value) target.setAttribute(name, value);
  if (target instanceof HTMLInputElement) {
    target.checked = source.defaultChecked;
    if (hasNewValue && target !== document.activeElement) target.value = source.defaultValue;
  }
  patchChildren(target, source);
}
