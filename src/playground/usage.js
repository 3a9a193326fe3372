// An operator's view of what has been used: by day, and by whom.

import { describe } from "./api.js";
import { alertBox, element, facts, say } from "./dom.js";
import { cost, count, tokensOf } from "./format.js";
import { filterForm, table, tableRow } from "./table.js";

/** @typedef {import("./table.js").Column} Column */
/** @typedef {{ runs: number, inputTokens: number, outputTokens: number, estimatedTokens: number, cost: number } & Record<string, any>} Row */
/** @typedef {{ from: string, to: string, rows: Row[] }} Report */

const MAX_ROWS = 50;
const MAX_DAYS = 92;

/** @type {import("./table.js").Filter[]} */
const FILTERS = [
  { name: "by", label: "Group usage by", choices: [["caller", "caller"], ["agent", "agent"], ["tier", "tier"], ["model", "model"]] },
  { name: "caller", label: "Caller", hint: "jwt:name" },
  { name: "from", label: "From", type: "date" },
  { name: "to", label: "To", type: "date" },
];

/** @type {import("./main.js").Screen} */
export function usageScreen(api, _, place) {
  const [body, alert] = [element("div", "usage"), alertBox()];
  let latest = {};
  const form = filterForm(FILTERS, place, async (query) => {
    latest = query;
    const read = (/** @type {string} */ by) => api.get("v1/admin/usage", { ...query, by });
    const found = await Promise.all([read("day"), read(query.by)]).catch(describe);
    if (latest !== query) return;
    say(alert, typeof found === "string" ? found : "");
    body.replaceChildren(...(typeof found === "string" ? [] : [totals(found[0]), ...chart(found[0]), ...largest(found[1], query.by)]));
  });
  return [form, alert, body];
}

/**
 * @param {Report} report
 * @returns {HTMLElement}
 */
function totals({ from, to, rows }) {
  const sum = (/** @type {(row: Row) => number} */ figure) => rows.reduce((total, row) => total + figure(row), 0);
  const figures = facts([["Runs", sum((row) => row.runs).toLocaleString()], ["Tokens", sum(tokensOf).toLocaleString()], ["Cost", cost(sum((row) => row.cost))]]);
  return element("section", "totals", element("h2", "", `Total, ${from} to ${to}`), figures);
}

/**
 * @param {Report} report
 * @returns {HTMLElement[]}
 */
function chart({ from, to, rows }) {
  const byDay = new Map(rows.map((row) => [row.day, tokensOf(row)]));
  const days = [];
  for (const date = new Date(to); date >= new Date(from) && days.length < MAX_DAYS; date.setUTCDate(date.getUTCDate() - 1)) {
    days.unshift(date.toISOString().slice(0, 10));
  }
  const most = Math.max(0, ...days.map((day) => byDay.get(day) ?? 0));
  const bars = days.map((day) => {
    const tokens = byDay.get(day) ?? 0;
    const bar = element("li", "", element("span", "column"), String(Number(day.slice(-2))));
    bar.title = bar.ariaLabel = `${day}: ${count(tokens, "token")}`;
    bar.style.setProperty("--share", String(tokens / (most || 1)));
    return bar;
  });
  return [element("h2", "", `Tokens by day, from ${days[0]}`), element("ol", "chart", ...bars), element("p", "note", `The highest day has ${count(most, "token")}.`)];
}

/**
 * @param {Report} report
 * @param {string} by
 * @returns {HTMLElement[]}
 */
function largest({ rows }, by) {
  /** @type {Column[]} */
  const columns = [
    ["Name", (row) => row[by] || "–", "wide"],
    ["Runs", (row) => row.runs.toLocaleString(), "number"],
    ["Tokens", (row) => (row.inputTokens + row.outputTokens).toLocaleString(), "number"],
    ["Estimated", (row) => row.estimatedTokens.toLocaleString(), "number"],
    ["Cost", (row) => cost(row.cost), "number"],
  ];
  const shown = rows.sort((a, b) => tokensOf(b) - tokensOf(a)).slice(0, MAX_ROWS);
  const heading = rows.length > MAX_ROWS ? `The ${MAX_ROWS} largest of ${rows.length.toLocaleString()}` : `By ${by}`;
  return [element("h2", "", heading), table(columns, element("tbody", "", ...shown.map((row) => tableRow(columns, row))))];
}
