// Nodes are built here, where strings only ever become text nodes, so no input can turn into markup.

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
 * @param {unknown} value
 * @returns {string}
 */
export function pretty(value) {
  return JSON.stringify(value, null, 2);
}

/**
 * Makes `nodes` the children of `parent`. Those that stay are not moved, so they keep the focus and a selection.
 * @param {HTMLElement} parent
 * @param {HTMLElement[]} nodes
 */
export function arrange(parent, nodes) {
  /** @type {Set<Element>} */
  const wanted = new Set(nodes);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const node of nodes) {
    if (node === next) next = node.nextElementSibling;
    else parent.insertBefore(node, next);
  }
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
