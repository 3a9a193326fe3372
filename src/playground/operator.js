// What an operator sees: this month's usage, and the audit trail.

import { describe } from "./api.js";
import { byId, element } from "./dom.js";

/** @typedef {import("./api.js").Api} Api */
/** @typedef {Record<string, any>} Entry */

const MAX_ROWS = 50;

const chart = byId("chart", HTMLOListElement);
const grouping = byId("usage-by", HTMLSelectElement);
const usageRows = byId("usage-rows", HTMLTableSectionElement);
const auditRows = byId("audit-rows", HTMLTableSectionElement);
const filter = byId("audit-caller", HTMLInputElement);
const moreButton = byId("audit-older", HTMLButtonElement);
const alert = byId("operator-problem", HTMLParagraphElement);

/**
 * @param {Entry} row
 * @returns {number}
 */
const tokensOf = (row) => row.inputTokens + row.outputTokens;

export class OperatorView {
  #cursor = "";
  #api;

  /** @param {Api} api */
  constructor(api) {
    this.#api = api;
    grouping.addEventListener("change", () => this.#attempt(this.#showTotals()));
    filter.addEventListener("change", () => this.#attempt(this.#showAudit("")));
    moreButton.addEventListener("click", () => this.#attempt(this.#showAudit(this.#cursor)));
  }

  show() {
    for (const part of [chart, usageRows, auditRows]) part.replaceChildren();
    this.#attempt(Promise.all([this.#showChart(), this.#showTotals(), this.#showAudit("")]));
  }

  /** @param {Promise<unknown>} work */
  async #attempt(work) {
    const problem = await work.then(() => "", describe);
    Object.assign(alert, { textContent: problem, hidden: !problem });
  }

  async #showChart() {
    /** @type {{ from: string, to: string, rows: Entry[] }} */
    const { from, to, rows } = await this.#api.get("v1/admin/usage", { by: "day" });
    const byDay = new Map(rows.map((row) => [row.day, tokensOf(row)]));
    const most = Math.max(1, ...byDay.values());
    const bars = [];
    for (const date = new Date(from); date <= new Date(to); date.setUTCDate(date.getUTCDate() + 1)) {
      const day = date.toISOString().slice(0, 10);
      const tokens = byDay.get(day) ?? 0;
      const bar = element("li", "", element("span", "column"), String(date.getUTCDate()));
      bar.title = bar.ariaLabel = `${day}: ${tokens.toLocaleString()} tokens`;
      bar.style.setProperty("--share", String(tokens / most));
      bars.push(bar);
    }
    chart.replaceChildren(...bars);
    byId("chart-scale", HTMLElement).textContent = `The highest day has ${Math.max(0, ...byDay.values()).toLocaleString()} tokens.`;
  }

  async #showTotals() {
    const by = grouping.value;
    /** @type {{ rows: Entry[] }} */
    const { rows } = await this.#api.get("v1/admin/usage", { by });
    const largest = rows.sort((a, b) => tokensOf(b) - tokensOf(a)).slice(0, MAX_ROWS);
    const numbers = (/** @type {Entry} */ row) => [row.runs, tokensOf(row), row.estimatedTokens, row.cost].map((number) => number.toLocaleString());
    if (by === grouping.value) usageRows.replaceChildren(...largest.map((row) => tableRow([row[by] || "–", ...numbers(row)])));
  }

  /** @param {string} cursor */
  async #showAudit(cursor) {
    /** @type {{ events: Entry[], nextCursor: string | null }} */
    const { events, nextCursor } = await this.#api.get("v1/admin/audit", { caller: filter.value.trim(), cursor });
    const rows = events.map(({ at, action, caller, ...rest }) => {
      const details = Object.entries(rest).filter(([name, value]) => name !== "id" && value !== null);
      return tableRow([new Date(at).toLocaleString(), action, caller, details.map((pair) => pair.join(": ")).join(", ")]);
    });
    if (!cursor) auditRows.replaceChildren();
    auditRows.append(...rows);
    this.#cursor = nextCursor ?? "";
    moreButton.hidden = !nextCursor;
  }
}

/**
 * @param {string[]} cells
 * @returns {HTMLElement}
 */
function tableRow(cells) {
  return element("tr", "", ...cells.map((cell) => element("td", "", cell)));
}
