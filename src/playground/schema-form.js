// Form controls for a JSON Schema. What they cannot express is typed as JSON, and has to parse.

import { element, pretty } from "./dom.js";

/** @typedef {Record<string, any>} Schema */
/** @typedef {{ node: HTMLElement, read: () => unknown }} Field `read` gives `undefined` for one that is left empty. */

/**
 * @param {string} name
 * @param {Schema} given
 * @param {boolean} isRequired
 * @returns {Field}
 */
export function field(name, given, isRequired) {
  const schema = withoutNull(Object(given));
  if (schema.properties) return group(name, schema);
  const { node, read } = control(schema, isRequired);
  const hint = schema.description ? [element("small", "", schema.description)] : [];
  node.ariaLabel = schema.title ?? name;
  return { node: element("label", "entry", element("span", "", schema.title ?? name), node, ...hint), read };
}

/**
 * @param {string} name
 * @param {Schema} schema
 * @returns {Field}
 */
export function group(name, { properties, required }) {
  const isRequired = (/** @type {string} */ key) => Array.isArray(required) && required.includes(key);
  const fields = Object.entries(properties).map(([key, inner]) => ({ key, ...field(key, inner, isRequired(key)) }));
  const legend = name ? [element("legend", "", name)] : [];
  return {
    node: element("fieldset", "", ...legend, ...fields.map(({ node }) => node)),
    read: () => Object.fromEntries(fields.map(({ key, read }) => [key, read()]).filter(([, value]) => value !== undefined)),
  };
}

/**
 * @param {Schema} schema
 * @returns {Schema} The other half of an optional value.
 */
function withoutNull(schema) {
  const forms = Array.isArray(schema.anyOf) ? schema.anyOf.filter((form) => form?.type !== "null") : [];
  const types = [schema.type].flat().filter((type) => type !== "null");
  return forms.length === 1 ? { ...schema, ...forms[0] } : { ...schema, type: types.length === 1 ? types[0] : undefined };
}

/**
 * @param {Schema} schema
 * @param {boolean} required
 * @returns {Field}
 */
function control(schema, required) {
  const titled = Array.isArray(schema.oneOf) && schema.oneOf.every((option) => option?.const !== undefined);
  if (titled || Array.isArray(schema.enum)) {
    /** @type {{ const: unknown, title?: string }[]} */
    const choices = titled ? schema.oneOf : schema.enum.map((/** @type {unknown} */ value) => ({ const: value }));
    const options = choices.map((choice, index) => new Option(choice.title ?? String(choice.const), String(index), false, choice.const === schema.default));
    const node = Object.assign(element("select", "", new Option(""), ...options), { required });
    return { node, read: () => (node.value ? choices[Number(node.value)].const : undefined) };
  }
  if (schema.type === "boolean") {
    const node = Object.assign(element("input", ""), { type: "checkbox", checked: schema.default === true });
    return { node, read: () => node.checked };
  }
  const value = schema.default ?? "";
  if (schema.type === "number" || schema.type === "integer") {
    const range = { min: schema.minimum ?? "", max: schema.maximum ?? "", step: schema.type === "integer" ? "1" : "any" };
    const node = Object.assign(element("input", ""), { type: "number", required, value, ...range });
    return { node, read: () => (node.value ? node.valueAsNumber : undefined) };
  }
  const node = Object.assign(element("textarea", ""), { rows: 1, required, dir: "auto" });
  if (schema.type === "string") return { node: Object.assign(node, { value }), read: () => node.value || undefined };
  return jsonBox(node, schema);
}

/**
 * Where the schema names no type, words that do not look like JSON count as a string.
 * @param {HTMLTextAreaElement} node
 * @param {Schema} schema
 * @returns {Field}
 */
function jsonBox(node, schema) {
  const read = () => {
    const typed = node.value.trim();
    if (!typed) return undefined;
    if (!schema.type && !/^([[{"]|(true|false|null|-?[1-9]\d*(\.\d+)?|0)$)/.test(typed)) return node.value;
    const value = JSON.parse(typed);
    const type = Array.isArray(value) ? "array" : typeof value;
    if (schema.type && (type !== schema.type || value === null)) throw new Error(`It has to be an ${schema.type}.`);
    return value;
  };
  node.addEventListener("input", () => {
    try {
      read();
      node.setCustomValidity("");
    } catch (error) {
      node.setCustomValidity(`This is not the JSON that is asked for. ${error instanceof Error ? error.message : ""}`);
    }
  });
  node.className = "json";
  node.value = schema.default === undefined ? "" : pretty(schema.default);
  return { node, read };
}
