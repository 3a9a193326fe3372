// A thread's runs, each with its turns and calls on one time axis.

import { arrange, badge, copyButton, element, facts, time } from "./dom.js";
import { cost, count, duration, tokensOf, words } from "./format.js";
import { explain } from "./warnings.js";

/** @typedef {import("./record.js").Run} Run */
/** @typedef {import("./record.js").Span & { kind: string, name: string, note: string }} Step */

export class RunList {
  /** @type {Map<string, HTMLDetailsElement>} */
  #rows = new Map();
  #list;
  #onOpen;

  /**
   * @param {HTMLElement} list
   * @param {(run: Run) => void} onOpen
   */
  constructor(list, onOpen = () => {}) {
    this.#list = list;
    this.#onOpen = onOpen;
  }

  /**
   * @param {Run[]} runs
   * @param {string | undefined} openId The one that is unfolded, if it is new to the list.
   */
  show(runs, openId) {
    const [known, keyOf] = [this.#rows, (/** @type {Run} */ run) => `${run.threadId} ${run.id} ${run.outcome}`];
    this.#rows = new Map(runs.map((run) => [keyOf(run), known.get(keyOf(run)) ?? this.#row(run)]));
    arrange(this.#list, [...this.#rows.values()]);
    const wanted = runs.find((run) => run.id === openId && !known.has(keyOf(run)));
    if (wanted) this.#rows.get(keyOf(wanted))?.setAttribute("open", "");
  }

  /**
   * @param {Run} run
   * @returns {HTMLDetailsElement}
   */
  #row(run) {
    const summary = element("summary", "", badge(run.outcome), time(run.startedAt, "medium"), element("span", "took", duration(run.durationMs)));
    const row = element("details", "run", summary);
    summary.addEventListener("click", () => row.open || this.#onOpen(run));
    row.addEventListener("toggle", () => row.append(timeline(run), ...about(run)), { once: true });
    return Object.assign(row, { name: "run" });
  }
}

/**
 * @param {Run} run
 * @returns {HTMLElement[]}
 */
function about({ id, reason, usage, traceId, warnings }) {
  const copyable = (/** @type {string | null} */ value) => value && element("span", "copyable", element("code", "", value), copyButton("Copy", value));
  const tokens = tokensOf(usage) > 0 ? `${usage.inputTokens.toLocaleString()} in, ${usage.outputTokens.toLocaleString()} out` : "";
  return [
    facts([["Reason", reason && words(reason)], ["Tokens", tokens], ["Cost", usage.cost ? cost(usage.cost) : ""], ["Run", copyable(id)], ["Trace", copyable(traceId)]]),
    ...[...new Set(warnings.map(explain))].map((warning) => element("small", "warning", warning)),
  ];
}

/**
 * @param {Run} run
 * @returns {HTMLElement}
 */
function timeline({ startedAt, durationMs, turns, calls }) {
  /** @type {Step[]} */
  const steps = [
    ...turns.map((turn) => {
      const tokens = tokensOf(turn.usage) > 0 && count(tokensOf(turn.usage), "token");
      return { ...turn, kind: "turn", name: `Turn ${turn.number}`, note: [turn.model, tokens].filter(Boolean).join(", ") };
    }),
    ...calls.map((call) => {
      const kind = call.outcome === "failed" || call.outcome === "unknown" ? "call failed" : "call";
      return { ...call, kind, name: call.tool, note: [call.server ?? call.executor, call.outcome].filter(Boolean).map((word) => words(String(word))).join(", ") };
    }),
  ];
  const since = (/** @type {string | null} */ moment) => (moment ? Math.max(0, Date.parse(moment) - Date.parse(startedAt)) : undefined);
  const whole = Math.max(1, durationMs ?? 0, ...steps.map((step) => since(step.endedAt ?? step.startedAt) ?? 0));
  const rows = steps.map((step) => ({ step, from: since(step.startedAt), to: since(step.endedAt) })).sort((a, b) => (a.from ?? a.to ?? whole) - (b.from ?? b.to ?? whole));
  return Object.assign(element("ol", "timeline", ...rows.map(({ step, from, to }) => {
    const bar = Object.assign(element("span", "span"), { hidden: from === undefined && to === undefined });
    bar.style.setProperty("--from", String((from ?? to ?? 0) / whole));
    bar.style.setProperty("--to", String((to ?? from ?? 0) / whole));
    const took = from === undefined || to === undefined ? "" : duration(to - from);
    return element("li", step.kind, element("strong", "", step.name), element("small", "", step.note), element("span", "took", took), element("span", "track", bar));
  })), { ariaLabel: "Timeline" });
}
