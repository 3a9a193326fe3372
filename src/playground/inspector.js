// The timed event list, the figures of the latest stream, and the state.

import { byId, element, followingEnd, pretty } from "./dom.js";

/** @typedef {import("./conversation.js").AgUiEvent} AgUiEvent */

const MAX_ROWS = 500;
const OUTPUT = new Set(["TEXT_MESSAGE_CONTENT", "REASONING_MESSAGE_CONTENT", "TOOL_CALL_START"]);

const list = byId("events", HTMLOListElement);
const stateView = byId("state", HTMLPreElement);
const figures = {
  firstOutput: byId("first-output", HTMLElement),
  duration: byId("duration", HTMLElement),
  events: byId("event-count", HTMLElement),
  tokens: byId("token-count", HTMLElement),
};

/** @type {unknown} */
let shownState;

/** @param {unknown} state */
export function showState(state) {
  if (state !== shownState) stateView.textContent = pretty(state);
  shownState = state;
}

export function clearEvents() {
  list.replaceChildren();
  clearFigures();
}

function clearFigures() {
  for (const figure of Object.values(figures)) figure.textContent = "–";
}

/** Times one stream's events from the moment it is created. */
export class Timeline {
  #start = performance.now();
  #count = 0;
  #sawOutput = false;
  /** @type {Row | undefined} */
  #row;

  constructor() {
    clearFigures();
  }

  /** @param {AgUiEvent} event */
  add(event) {
    const elapsed = formatDuration(performance.now() - this.#start);
    figures.duration.textContent = elapsed;
    figures.events.textContent = String(++this.#count);
    if (!this.#sawOutput && OUTPUT.has(event.type)) {
      this.#sawOutput = true;
      figures.firstOutput.textContent = elapsed;
    }
    if (event.usage) figures.tokens.textContent = String(totalTokens(event.usage));

    if (this.#row?.absorb(event, elapsed)) return;
    const row = (this.#row = new Row(event, elapsed));
    followingEnd(list, () => {
      list.append(row.node);
      if (list.children.length > MAX_ROWS) list.firstElementChild?.remove();
    });
  }
}

/** One event, or a series of deltas of one message or call. */
class Row {
  #first;
  /** @type {string[]} */
  #deltas = [];
  #repeats = element("span", "repeats");

  /**
   * @param {AgUiEvent} event
   * @param {string} elapsed
   */
  constructor(event, elapsed) {
    this.#first = event;
    const type = element("span", "type", event.type);
    const summary = element("summary", "", element("time", "", elapsed), type, this.#repeats, element("span", "gist", gist(event)));
    const body = element("pre", "");
    const details = element("details", "", summary, body);
    details.addEventListener("toggle", () => (body.textContent = [pretty(event), ...this.#deltas].join("\n")));
    this.node = element("li", "", details);
    this.node.dataset.type = event.type;
  }

  /**
   * @param {AgUiEvent} event
   * @param {string} elapsed
   * @returns {boolean} Whether the event continues this row.
   */
  absorb({ type, delta, messageId, toolCallId }, elapsed) {
    const first = this.#first;
    const continues = type === first.type && messageId === first.messageId && toolCallId === first.toolCallId;
    if (!continues || typeof delta !== "string") return false;
    this.#deltas.push(`${elapsed}  ${JSON.stringify(delta)}`);
    this.#repeats.textContent = `×${this.#deltas.length + 1}`;
    return true;
  }
}

/**
 * @param {AgUiEvent} event
 * @returns {string}
 */
function gist(event) {
  return event.toolCallName ?? event.stepName ?? event.outcome?.type ?? event.code ?? event.name ?? "";
}

/**
 * @param {{ totalTokens?: number }[]} usage
 * @returns {number}
 */
function totalTokens(usage) {
  return usage.reduce((sum, entry) => sum + (entry.totalTokens ?? 0), 0);
}

/**
 * @param {number} milliseconds
 * @returns {string}
 */
function formatDuration(milliseconds) {
  return milliseconds < 1000 ? `${Math.round(milliseconds)} ms` : `${(milliseconds / 1000).toFixed(2)} s`;
}
