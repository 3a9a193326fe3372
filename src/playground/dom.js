// Nodes are built here, where strings only ever become text nodes, so no input can turn into markup.

import { when } from "./format.js";

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {...(Node | string)} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

/**
 * @param {string} label
 * @param {string} className
 * @param {() => void} onClick
 * @returns {HTMLButtonElement}
 */
export function button(label, className, onClick) {
  const node = element("button", className, label);
  node.type = "button";
  node.addEventListener("click", onClick);
  return node;
}

/**
 * @template {HTMLElement} Kind
 * @param {string} id
 * @param {new () => Kind} kind
 * @returns {Kind}
 */
export function byId(id, kind) {
  const node = document.getElementById(id);
  if (!(node instanceof kind)) throw new Error(`The page has no ${kind.name} with the id "${id}".`);
  return node;
}

/**
 * Applies `change`, and keeps `scroller` at its end unless the reader has scrolled away from there.
 * @param {HTMLElement} scroller
 * @param {() => void} change
 */
export function followingEnd(scroller, change) {
  const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 48;
  change();
  if (atEnd) scroller.scrollTop = scroller.scrollHeight;
}

/**
 * Makes `nodes` the children of `parent`. Those that stay are not moved, so they keep the focus and a selection.
 * @param {HTMLElement} parent
 * @param {HTMLElement[]} nodes
 * @returns {boolean} Whether anything has changed.
 */
export function arrange(parent, nodes) {
  /** @type {Set<Element>} */
  const wanted = new Set(nodes);
  if (nodes.length === parent.children.length && nodes.every((node, index) => node === parent.children[index])) return false;
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const node of nodes) {
    if (node === next) next = node.nextElementSibling;
    else parent.insertBefore(node, next);
  }
  return true;
}

/**
 * Text in the direction of its own language.
 * @param {string} content
 * @returns {HTMLElement}
 */
export function text(content) {
  return Object.assign(element("div", "text", content), { dir: "auto" });
}

/**
 * Anything but a web address stays text.
 * @param {string | undefined} url
 * @param {string} label
 * @returns {HTMLElement}
 */
export function link(url, label) {
  if (!url || !/^https?:\/\//i.test(url)) return element("span", "", label);
  return Object.assign(element("a", "", label), { href: url, target: "_blank", rel: "noopener noreferrer" });
}

/**
 * A link to another place in the page.
 * @param {Record<string, string>} place
 * @param {Node | string} label
 * @returns {HTMLElement}
 */
export function linkTo(place, label) {
  return Object.assign(element("a", "", label), { href: `#${new URLSearchParams(place)}` });
}

/**
 * @param {string} dateTime
 * @param {"short" | "medium"} [style]
 * @returns {HTMLElement}
 */
export function time(dateTime, style) {
  return Object.assign(element("time", "", when(dateTime, style)), { dateTime, title: dateTime });
}

/**
 * @param {string} status
 * @returns {HTMLElement}
 */
export function badge(status) {
  const node = element("span", "badge", status);
  node.dataset.status = status;
  return node;
}

/**
 * @param {string} label
 * @param {string} name
 * @param {string} body
 * @returns {HTMLElement}
 */
export function card(label, name, body) {
  return element("div", "card", element("span", "label", label), element("code", "name", name), element("pre", "", body));
}

/**
 * @param {[name: string, value: Node | string | null | undefined][]} pairs Those with no value are left out.
 * @returns {HTMLElement}
 */
export function facts(pairs) {
  return element("dl", "facts", ...pairs.flatMap(([name, value]) => (value ? [element("div", "", element("dt", "", name), element("dd", "", value))] : [])));
}

/** @returns {HTMLElement} A place for `say` to tell what has gone wrong. */
export function alertBox() {
  return Object.assign(element("p", "problem"), { role: "alert", hidden: true });
}

/**
 * Setting the same text again would have it read out again.
 * @param {HTMLElement} node Hidden while it has nothing to say.
 * @param {string} content
 */
export function say(node, content) {
  if (node.textContent !== content) node.textContent = content;
  node.hidden = !content;
}

/**
 * @param {string} label
 * @param {string} content
 * @returns {HTMLElement}
 */
export function copyButton(label, content) {
  const copy = button(label, "quiet copy", async () => {
    // The clipboard is missing on plain HTTP origins other than loopback.
    const isCopied = await navigator.clipboard?.writeText(content).then(() => true, () => false);
    copy.textContent = isCopied ? "Copied" : "The browser forbids copying";
    setTimeout(() => (copy.textContent = label), 1500);
  });
  return copy;
}

/**
 * Lets the arrow keys move among the rows of a list that is one tab stop.
 * @param {HTMLElement} list
 * @param {"button" | "summary"} control What takes the focus in a row.
 */
export function moveByArrows(list, control) {
  list.addEventListener("keydown", (event) => {
    const row = document.activeElement?.closest("li");
    const next = { ArrowDown: row?.nextElementSibling, ArrowUp: row?.previousElementSibling, Home: list.firstElementChild, End: list.lastElementChild }[event.key];
    if (!next) return;
    event.preventDefault();
    next.querySelector(control)?.focus();
  });
}
