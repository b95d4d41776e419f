// Builds elements. Strings only ever become text nodes and attribute values, so users' text cannot become markup.

/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => void)>} Attributes */

/** @param {Child[]} children @returns {(Node | string)[]} */
function flatten(children) {
  return children.flatMap((child) => {
    if (Array.isArray(child)) return flatten(child);
    if (child instanceof Node) return [child];
    return child === null || child === undefined || child === false ? [] : [String(child)];
  });
}

/** @type {WeakMap<Element, [string, (event: any) => void][]>} Kept so that an element can take over another's. */
const listeners = new WeakMap();

/** @param {Element} element @param {string} type @param {(event: any) => void} listener */
function listen(element, type, listener) {
  element.addEventListener(type, listener);
  listeners.set(element, [...(listeners.get(element) ?? []), [type, listener]]);
}

/** @template {Element} E @param {E} element @param {Attributes} attributes @param {Child[]} children */
function dress(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") listen(element, name.slice(2), value);
    else if (typeof value === "boolean" && !name.startsWith("aria-")) element.toggleAttribute(name, value);
    else if (value !== null && value !== undefined) element.setAttribute(name, String(value));
  }
  element.append(...flatten(children));
  return element;
}

/**
 * An attribute whose value is a function, such as `onclick`, is a listener.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Attributes | string} [attributes] A string is the class. @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const given = typeof attributes === "string" ? { class: attributes || null } : attributes;
  return dress(document.createElement(tag), given, children);
}

/** @param {string} tag @param {Attributes} attributes @param {Child[]} children */
export function svg(tag, attributes, ...children) {
  return dress(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * The content security policy forbids the `style` attribute.
 * @template {HTMLElement} E @param {E} element @param {Record<string, string>} properties
 */
export function styled(element, properties) {
  for (const [name, value] of Object.entries(properties)) element.style.setProperty(name, value);
  return element;
}

/** Their state is not in their markup, so one cannot be made into another. */
const OPAQUE = "input, select, textarea, .chart";

/** @type {WeakSet<Node>} What has been filled. Some view holds on to it, so it must stay itself. */
const containers = new WeakSet();
/** @type {Set<Element>} */
const scrolled = new Set();
/** @type {EventTarget | null} */
let pressed = null;

addEventListener("scroll", ({ target }) => target instanceof Element && scrolled.add(target), true);
addEventListener("pointerdown", ({ target }) => (pressed = target), true);

/** What the user has hold of: the focus, a selection, a click in progress, and whatever is scrolled or unfolded. @param {Element} parent */
function heldWithin(parent) {
  for (const element of scrolled) if (!element.isConnected) scrolled.delete(element);
  const selection = getSelection();
  const unfolded = parent.querySelectorAll("details[open]");
  const all = [document.activeElement, pressed, selection?.anchorNode, selection?.focusNode, ...scrolled, ...unfolded];
  return all.flatMap((node) => (node instanceof Node && parent.contains(node) ? [node] : []));
}

/** @param {Node} node */
const keyOf = (node) => (node instanceof Element ? node.getAttribute("data-key") : null);

/** Makes an element look and act like a fresh one. @param {Element} old @param {Element} fresh */
function copyTraits(old, fresh) {
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (value === old.getAttribute(name) || name === "open") continue;
    if (value === null) old.removeAttribute(name);
    else if (name === "style" && old instanceof HTMLElement) old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  for (const [type, listener] of listeners.get(old) ?? []) old.removeEventListener(type, listener);
  listeners.delete(old);
  for (const [type, listener] of listeners.get(fresh) ?? []) listen(old, type, listener);
}

/** The node that is to stand for `fresh`. @param {Node | undefined} old @param {Node} fresh @param {Node[]} held */
function merge(old, fresh, held) {
  if (!old || old.nodeName !== fresh.nodeName || containers.has(old) || containers.has(fresh)) return fresh;
  if (old.isEqualNode(fresh)) return old;
  if (!held.some((node) => old.contains(node))) return fresh;
  if (old instanceof Element && fresh instanceof Element) {
    if (old.matches(OPAQUE)) return fresh;
    copyTraits(old, fresh);
    reconcile(old, [...fresh.childNodes], held);
  } else {
    old.nodeValue = fresh.nodeValue;
  }
  return old;
}

/** @param {Element} parent @param {Node[]} fresh @param {Node[]} held */
function reconcile(parent, fresh, held) {
  const given = new Set(fresh);
  const olds = [...parent.childNodes].filter((old) => !given.has(old));
  const keyed = new Map(olds.map((old) => [keyOf(old), old]));
  const unkeyed = olds.filter((old) => keyOf(old) === null).values();
  const focused = document.activeElement;
  /** @type {Node | undefined} */
  let heir;
  const nodes = fresh.map((node) => {
    if (node.parentNode === parent) return node;
    const key = keyOf(node);
    const old = key === null ? unkeyed.next().value : keyed.get(key);
    keyed.delete(key);
    const merged = merge(old, node, held);
    if (old === focused && merged !== old && merged.nodeName === focused?.nodeName) heir = merged;
    return merged;
  });

  const kept = new Set(nodes);
  for (const old of olds) if (!kept.has(old)) old.remove();
  // A node that is moved loses focus and scroll, so the others move around the ones that are held.
  let next = parent.firstChild;
  for (const node of nodes) {
    const isAhead = () => next && next.compareDocumentPosition(node) & Node.DOCUMENT_POSITION_FOLLOWING;
    const stays = node === next || (node.parentNode === parent && held.some((one) => node.contains(one)) && isAhead());
    if (stays) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
  if (heir instanceof HTMLElement) heir.focus({ preventScroll: true });
}

/**
 * The one way to refresh. Children that differ are replaced, except what the user has hold of, which is updated in place.
 * An item of a list needs a `data-key`, by which it is followed when the order changes.
 * An element that looks the same keeps its old listeners, at any depth: they must not depend on what it does not show.
 * @param {Element} parent @param {Child[]} children
 */
export function fill(parent, ...children) {
  containers.add(parent);
  const fresh = flatten(children).map((child) => (typeof child === "string" ? new Text(child) : child));
  const focused = parent.contains(document.activeElement) ? document.activeElement : null;
  reconcile(parent, fresh, parent.isConnected ? heldWithin(parent) : []);
  if (!focused || parent.contains(document.activeElement)) return;
  // If its item has gone, the focus waits on the list: on a neighbour, the next key would act on the wrong thing.
  if (!focused.isConnected && !parent.hasAttribute("tabindex")) parent.setAttribute("tabindex", "-1");
  const heir = focused.isConnected ? focused : parent;
  if (heir instanceof HTMLElement) heir.focus({ preventScroll: true });
}

/** @param {string} name @param {Blob} content */
export function download(name, content) {
  const href = URL.createObjectURL(content);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** The clipboard API exists only on HTTPS and localhost, and a gateway is often neither. @param {string} text */
export async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  const field = document.body.appendChild(h("textarea", "unseen", text));
  field.select();
  document.execCommand("copy");
  field.remove();
}
