// What a tab keeps across a reload. All of it belongs to one caller, and goes when another signs in.

import { parse, stringify } from "./json.js";

const PREFIX = "agui-gateway.kept.";

/**
 * @param {string} name
 * @returns {any} `undefined` if nothing is kept.
 */
export function recall(name) {
  const text = sessionStorage.getItem(PREFIX + name);
  return text === null ? undefined : parse(text);
}

/**
 * @param {string} name
 * @param {unknown} value `undefined` forgets it.
 */
export function keep(name, value) {
  sessionStorage.removeItem(PREFIX + name);
  try {
    if (value !== undefined) sessionStorage.setItem(PREFIX + name, stringify(value));
  } catch {
    // What is too large for the storage lasts as long as the page.
  }
}

/**
 * @param {string} caller
 * @returns {boolean} Whether the tab was another caller's.
 */
export function keepFor(caller) {
  const isChange = (recall("caller") ?? caller) !== caller;
  if (isChange) for (const key of Object.keys(sessionStorage)) if (key.startsWith(PREFIX)) sessionStorage.removeItem(key);
  keep("caller", caller);
  return isChange;
}
