// The timed event list, the figures of the latest run, and what the user sends with a turn: the state and client tools.

import { byId, element, followingEnd, pretty } from "./dom.js";

/** @typedef {import("./conversation.js").AgUiEvent} AgUiEvent */

const MAX_ROWS = 500;
const OUTPUT = new Set(["TEXT_MESSAGE_CONTENT", "REASONING_MESSAGE_CONTENT", "TOOL_CALL_START"]);

const list = byId("events", HTMLOListElement);
const heading = byId("events-heading", HTMLElement);
const stateBox = byId("state", HTMLTextAreaElement);
const toolsBox = byId("tools", HTMLTextAreaElement);
const figures = {
  firstOutput: byId("first-output", HTMLElement),
  duration: byId("duration", HTMLElement),
  tokens: byId("token-count", HTMLElement),
};

/** @type {unknown} */
let shownState;

/** @param {unknown} state */
export function showState(state) {
  if (state !== shownState) stateBox.value = pretty(state);
  shownState = state;
}

/**
 * The state goes only if the user has edited it, since another tab may have changed it meanwhile.
 * @returns {{ tools: unknown, state?: unknown }}
 */
export function turnSettings() {
  const tools = parse(toolsBox.value, "The client tools are") ?? [];
  return stateBox.value === pretty(shownState) ? { tools } : { tools, state: parse(stateBox.value, "The state is") };
}

/**
 * @param {string} json
 * @param {string} subject
 * @returns {unknown}
 */
function parse(json, subject) {
  try {
    return json.trim() ? JSON.parse(json) : undefined;
  } catch (cause) {
    throw new Error(`${subject} not valid JSON. ${cause}`, { cause });
  }
}

export function clearEvents() {
  list.replaceChildren();
  heading.textContent = "Events";
  showFigures(null);
}

/** @param {import("./api.js").Figures | null | undefined} run As the gateway measured them. */
export function showFigures(run) {
  figures.firstOutput.textContent = typeof run?.firstOutputMs === "number" ? formatDuration(run.firstOutputMs) : "–";
  figures.duration.textContent = run ? formatDuration(run.durationMs) : "–";
  figures.tokens.textContent = String(run?.tokens ?? "–");
}

/** Times one stream's events from the moment it is created. A replay's times say nothing of the run, and are left out. */
export class Timeline {
  #start = performance.now();
  #sawOutput = false;
  /** @type {Row | undefined} */
  #row;
  #isReplay;

  /** @param {boolean} isReplay */
  constructor(isReplay) {
    this.#isReplay = isReplay;
    heading.textContent = isReplay ? "Events, replayed" : "Events";
    showFigures(null);
  }

  /** @param {AgUiEvent} event */
  add(event) {
    const elapsed = this.#isReplay ? "" : formatDuration(performance.now() - this.#start);
    if (elapsed) figures.duration.textContent = elapsed;
    if (elapsed && !this.#sawOutput && OUTPUT.has(event.type)) {
      this.#sawOutput = true;
      figures.firstOutput.textContent = elapsed;
    }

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
 * @param {number} milliseconds
 * @returns {string}
 */
function formatDuration(milliseconds) {
  return milliseconds < 1000 ? `${Math.round(milliseconds)} ms` : `${(milliseconds / 1000).toFixed(2)} s`;
}
