// Filters that live in the address, and a table that is read a page at a time.

import { describe } from "./api.js";
import { alertBox, button, element, say } from "./dom.js";
import { setPlace } from "./place.js";
import { localTime } from "./schema-form.js";

/** @typedef {Record<string, any>} Entry */
/** @typedef {Record<string, string>} Query */
/** @typedef {{ name: string, label: string, choices?: [value: string, label: string][], type?: string, hint?: string }} Filter */
/** @typedef {[heading: string, cell: (entry: Entry) => Node | string, className?: string]} Column */

/**
 * @param {Filter[]} filters
 * @param {URLSearchParams} place
 * @param {(query: Query) => void} onChange Also called at once.
 * @returns {HTMLElement}
 */
export function filterForm(filters, place, onChange) {
  const controls = filters.map(({ name, choices, type = "search", hint = "" }) => {
    const given = place.get(name) ?? "";
    if (!choices) return Object.assign(element("input", ""), { type, placeholder: hint, value: type === "datetime-local" ? localTime(given) : given });
    // A link may name an agent that is gone.
    const unlisted = given && !choices.some(([value]) => value === given) ? [[given, given]] : [];
    return element("select", "", ...[...choices, ...unlisted].map(([value, label]) => new Option(label, value, false, value === given)));
  });
  const valueOf = (/** @type {{ type: string, value: string }} */ { type, value }) => (type === "datetime-local" && value ? new Date(value).toISOString() : value.trim());
  const read = () => Object.fromEntries(filters.map(({ name }, index) => [name, valueOf(controls[index])]));
  const form = element("div", "filters", ...filters.map(({ label }, index) => {
    controls[index].ariaLabel = label;
    return element("label", "field", label, controls[index]);
  }));
  let last = JSON.stringify(read());
  const apply = () => {
    // A field also reports a change when its screen is left.
    if (!form.isConnected || last === JSON.stringify(read())) return;
    last = JSON.stringify(read());
    setPlace({ view: place.get("view") ?? "", ...read() });
    onChange(read());
  };
  for (const event of ["change", "search"]) form.addEventListener(event, apply, { capture: true });
  onChange(read());
  return form;
}

/**
 * @param {Column[]} columns
 * @param {Entry} entry
 * @returns {HTMLElement}
 */
export function tableRow(columns, entry) {
  return element("tr", "", ...columns.map(([heading, cell, className = ""]) => {
    const node = element("td", className, cell(entry));
    // A narrow screen has no room for the headings' row.
    node.dataset.heading = heading;
    return node;
  }));
}

/**
 * @param {Column[]} columns
 * @param {...HTMLElement} sections
 * @returns {HTMLElement}
 */
export function table(columns, ...sections) {
  const headings = columns.map(([heading, , className = ""]) => element("th", className, heading));
  return element("table", "list", element("thead", "", element("tr", "", ...headings)), ...sections);
}

/**
 * @param {(query: Query) => Promise<{ entries: Entry[], nextCursor: string | null }>} read
 * @param {{ filters: Filter[], columns: Column[], none: string }} layout
 * @param {URLSearchParams} place
 * @returns {HTMLElement[]}
 */
export function pagedTable(read, { filters, columns, none }, place) {
  const [rows, alert, note] = [element("tbody", ""), alertBox(), element("p", "empty")];
  const more = button("", "more", () => load(next));
  /** @type {Query} */
  let next = {};

  /** @param {Query} query */
  async function load(query) {
    const asked = (next = { ...query });
    if (!query.cursor) rows.replaceChildren();
    more.hidden = true;
    say(alert, "");
    say(note, "Loading…");
    const page = await read(query).catch((/** @type {unknown} */ error) => describe(error));
    if (asked !== next) return;
    if (typeof page === "string") {
      say(alert, page);
      say(note, "");
      return say(more, "Try again");
    }
    rows.append(...page.entries.map((entry) => tableRow(columns, entry)));
    next = { ...query, cursor: page.nextCursor ?? "" };
    say(note, rows.children.length > 0 || page.nextCursor ? "" : none);
    say(more, page.nextCursor ? "Show earlier" : "");
  }

  return [filterForm(filters, place, load), table(columns, rows), note, alert, more];
}
