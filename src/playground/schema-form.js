// Form controls for a JSON Schema. What they cannot express is typed as JSON, and has to parse.

import { element } from "./dom.js";
import { count } from "./format.js";
import { Digits, parseAnswer, pretty } from "./json.js";

/** @typedef {Record<string, any>} Schema */
/** @typedef {{ node: HTMLElement, read: () => unknown }} Field `read` gives `undefined` for one that is left empty. */
/** @typedef {{ const: unknown, title?: string }} Choice */

const INPUT_TYPES = new Map([["email", "email"], ["uri", "url"], ["date", "date"], ["date-time", "datetime-local"], ["password", "password"]]);

/**
 * @param {string} name
 * @param {Schema} given
 * @param {boolean} isRequired
 * @returns {Field}
 */
export function field(name, given, isRequired) {
  const schema = withoutNull(Object(given));
  const title = String(schema.title ?? name);
  if (schema.properties) return group(title, schema);
  const caption = element("span", isRequired ? "required" : "", title);
  const hint = schema.description ? [element("small", "", schema.description)] : [];
  const several = schema.type === "array" && choicesOf(Object(schema.items));
  if (several) {
    const { boxes, read } = checkboxes(several, schema, isRequired);
    return { node: element("fieldset", "entry", element("legend", "", caption), ...boxes, ...hint), read };
  }
  const { node, read } = control(schema, isRequired);
  node.ariaLabel = title;
  return { node: element("label", "entry", caption, node, ...hint), read };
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
 * @returns {Choice[] | undefined}
 */
function choicesOf(schema) {
  if (Array.isArray(schema.enum)) return schema.enum.map((value, index) => ({ const: value, title: schema.enumNames?.[index] }));
  return [schema.oneOf, schema.anyOf].find((forms) => Array.isArray(forms) && forms.every((form) => form?.const !== undefined));
}

/**
 * Has the browser refuse the form while `read` throws.
 * @param {HTMLInputElement | HTMLTextAreaElement} node
 * @param {() => unknown} read
 * @param {HTMLElement[]} sources What is typed in.
 * @returns {Field}
 */
function checked(node, read, sources = [node]) {
  const check = () => {
    try {
      read();
      node.setCustomValidity("");
    } catch (error) {
      node.setCustomValidity(error instanceof SyntaxError ? `This is not the JSON that is asked for. ${error.message}` : Object(error).message);
    }
  };
  for (const source of sources) source.addEventListener("input", check);
  check();
  return { node, read };
}

/**
 * @param {Choice[]} choices
 * @param {Schema} schema
 * @param {boolean} isRequired
 * @returns {{ boxes: HTMLElement[], read: () => unknown }}
 */
function checkboxes(choices, { minItems = 0, maxItems = Infinity, default: chosen }, isRequired) {
  const inputs = choices.map((choice) => Object.assign(element("input", ""), { type: "checkbox", checked: [chosen].flat().includes(choice.const) }));
  const read = () => {
    const values = choices.filter((_, index) => inputs[index].checked).map((choice) => choice.const);
    if (values.length === 0 && !isRequired) return undefined;
    if (values.length < minItems) throw new Error(`Choose at least ${minItems}.`);
    if (values.length > maxItems) throw new Error(`Choose at most ${maxItems}.`);
    return values;
  };
  if (inputs.length > 0) checked(inputs[0], read, inputs);
  return { boxes: inputs.map((input, index) => element("label", "choice", input, choices[index].title ?? String(choices[index].const))), read };
}

/**
 * @param {Schema} schema
 * @param {boolean} required
 * @returns {Field}
 */
function control(schema, required) {
  const choices = choicesOf(schema);
  if (choices) {
    const options = choices.map((choice, index) => new Option(choice.title ?? String(choice.const), String(index), false, choice.const === schema.default));
    const node = Object.assign(element("select", "", new Option(""), ...options), { required });
    return { node, read: () => (node.value ? choices[Number(node.value)].const : undefined) };
  }
  if (schema.type === "boolean") {
    const node = Object.assign(element("input", ""), { type: "checkbox", checked: schema.default === true });
    return { node, read: () => node.checked };
  }
  if (schema.type === "number" || schema.type === "integer") {
    const range = { min: schema.minimum ?? "", max: schema.maximum ?? "", step: schema.type === "integer" ? "1" : "any" };
    const node = Object.assign(element("input", ""), { type: "number", required, value: schema.default ?? "", ...range });
    // A browser takes `.5` and `007`, which JSON does not.
    return checked(node, () => (node.value ? parseAnswer(node.value.replace(/^(-?)0*(?=\d)/, "$1").replace(/^-?(?=\.)/, "$&0")) : undefined));
  }
  if (schema.type === "string") return textBox(schema, required);
  const box = jsonBox(schema, schema.default === undefined ? "" : pretty(schema.default));
  Object.assign(box.node, { required });
  return box;
}

/**
 * @param {Schema} schema
 * @param {boolean} required
 * @returns {Field}
 */
function textBox({ format, minLength = 0, maxLength = Infinity, pattern, default: value = "" }, required) {
  const type = INPUT_TYPES.get(format);
  const node = type ? Object.assign(element("input", ""), { type }) : Object.assign(element("textarea", ""), { rows: 1, dir: "auto" });
  Object.assign(node, { required, value: format === "date-time" ? localTime(value) : value });
  return checked(node, () => {
    const { length } = [...node.value];
    if (length === 0) return undefined;
    if (length < minLength) throw new Error(`It takes at least ${count(minLength, "character")}.`);
    if (length > maxLength) throw new Error(`It takes at most ${count(maxLength, "character")}.`);
    if (pattern && !matches(pattern, node.value)) throw new Error(`It has to match ${pattern}.`);
    return format === "date-time" ? new Date(node.value).toISOString() : node.value;
  });
}

/**
 * A pattern in a dialect that the browser lacks is left for the agent to check.
 * @param {string} pattern
 * @param {string} value
 * @returns {boolean}
 */
function matches(pattern, value) {
  try {
    return new RegExp(pattern, "u").test(value);
  } catch {
    return true;
  }
}

/**
 * @param {string} time
 * @returns {string} As a `datetime-local` input takes it, or empty.
 */
export function localTime(time) {
  const date = new Date(time);
  return Number.isNaN(date.getTime()) ? "" : new Date(date.getTime() - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
}

/**
 * Where the schema names no type, words that do not look like JSON count as a string.
 * @param {Schema} schema
 * @param {string} value
 * @returns {Field}
 */
export function jsonBox(schema, value) {
  const node = Object.assign(element("textarea", "json"), { rows: 1, spellcheck: false, value });
  return checked(node, () => {
    const typed = node.value.trim();
    if (!typed) return undefined;
    if (!schema.type && !/^([[{"]|(true|false|null|-?[1-9]\d*(\.\d+)?|0)$)/.test(typed)) return node.value;
    const parsed = parseAnswer(typed);
    const type = Array.isArray(parsed) ? "array" : parsed instanceof Digits ? "number" : typeof parsed;
    if (schema.type && (type !== schema.type || parsed === null)) throw new SyntaxError(`It has to be an ${schema.type}.`);
    return parsed;
  });
}
