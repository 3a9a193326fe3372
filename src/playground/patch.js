// JSON Patch (RFC 6902), for state and activity deltas.

import { clone } from "./json.js";

/** @typedef {{ op: string, path: string, from?: string, value?: unknown }} Operation */

/**
 * @param {unknown} document Left unchanged.
 * @param {Operation[]} operations
 * @returns {unknown}
 */
export function applyPatch(document, operations) {
  // The holder gives the whole document a parent, so the empty pointer is no special case.
  const holder = { root: clone(document) };
  for (const { op, path, from = "", value } of operations) {
    if (op === "add") add(holder, path, value);
    else if (op === "remove") remove(holder, path);
    else if (op === "replace") define(...locate(holder, path), value);
    else if (op === "move") add(holder, path, remove(holder, from));
    else if (op === "copy") add(holder, path, clone(child(...locate(holder, from))));
  }
  return holder.root;
}

/**
 * @param {object} holder
 * @param {string} pointer
 * @returns {[parent: any, key: string]}
 */
function locate(holder, pointer) {
  const keys = `root${pointer}`.split("/").map((key) => key.replaceAll("~1", "/").replaceAll("~0", "~"));
  return [keys.slice(0, -1).reduce(child, holder), keys[keys.length - 1] ?? ""];
}

/**
 * Own members only: a key such as `__proto__` is data.
 * @param {any} parent
 * @param {string} key
 * @returns {any}
 */
function child(parent, key) {
  if (!Object.hasOwn(parent, key)) throw new Error(`A delta names the missing member "${key}".`);
  return parent[key];
}

/**
 * @param {object} parent
 * @param {string} key
 * @param {unknown} value
 */
function define(parent, key, value) {
  Object.defineProperty(parent, key, { value, writable: true, enumerable: true, configurable: true });
}

/**
 * @param {object} holder
 * @param {string} pointer
 * @param {unknown} value
 */
function add(holder, pointer, value) {
  const [parent, key] = locate(holder, pointer);
  if (Array.isArray(parent)) parent.splice(key === "-" ? parent.length : Number(key), 0, value);
  else define(parent, key, value);
}

/**
 * @param {object} holder
 * @param {string} pointer
 * @returns {unknown} The value that was there.
 */
function remove(holder, pointer) {
  const [parent, key] = locate(holder, pointer);
  const value = child(parent, key);
  if (Array.isArray(parent)) parent.splice(Number(key), 1);
  else delete parent[key];
  return value;
}
