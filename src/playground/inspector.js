// The timed event list, and the figures of the latest run.

import { byId, element, followingEnd, moveByArrows } from "./dom.js";
import { duration } from "./format.js";
import { pretty } from "./json.js";

/** @typedef {import("./conversation.js").AgUiEvent} AgUiEvent */

const MAX_ROWS = 500;
const OUTPUT = new Set(["TEXT_MESSAGE_CONTENT", "REASONING_MESSAGE_CONTENT", "TOOL_CALL_START"]);

const list = byId("events", HTMLOListElement);
const heading = byId("events-heading", HTMLElement);
const figures = {
  firstOutput: byId("first-output", HTMLElement),
  duration: byId("duration", HTMLElement),
  tokens: byId("token-count", HTMLElement),
};

moveByArrows(list, "summary");

/** A list that was hidden has lost its place. */
export function showNewestEvents() {
  list.scrollTop = list.scrollHeight;
}

export function clearEvents() {
  list.replaceChildren();
  heading.textContent = "Events";
  showFigures(null);
}

/** @param {import("./api.js").Figures | null | undefined} run As the gateway measured them. */
export function showFigures(run) {
  figures.firstOutput.textContent = duration(run?.firstOutputMs);
  figures.duration.textContent = duration(run?.durationMs);
  figures.tokens.textContent = String(run?.tokens ?? "–");
}

/** Times one stream's events from the moment it is created. A replay's times say nothing of the run, and are left out. */
export class EventLog {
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
    const elapsed = this.#isReplay ? "" : duration(performance.now() - this.#start);
    if (elapsed) figures.duration.textContent = elapsed;
    if (elapsed && !this.#sawOutput && OUTPUT.has(event.type)) {
      this.#sawOutput = true;
      figures.firstOutput.textContent = elapsed;
    }

    if (this.#row?.absorb(event, elapsed)) return;
    const row = (this.#row = new Row(event, elapsed));
    followingEnd(list, () => {
      // The newest row is the list's one tab stop.
      list.lastElementChild?.querySelector("summary")?.setAttribute("tabindex", "-1");
      list.append(row.node);
      if (list.children.length > MAX_ROWS) list.firstElementChild?.remove();
    });
  }

  /**
   * The replay of an idle thread always ends well, so that a client shows no old error. The thread has the real ending.
   * @param {import("./api.js").LastRun | null | undefined} run
   */
  endAs(run) {
    const { outcome, reason, message, requestId } = run ?? {};
    if (this.#row?.node.dataset.type !== "RUN_FINISHED" || (outcome !== "error" && outcome !== "cancelled")) return;
    const ending = outcome === "error" ? { type: "RUN_ERROR", message, metadata: { reason, requestId } } : { type: "RUN_FINISHED", outcome: { type: outcome } };
    if (gist(ending) === this.#row.gist) return;
    const row = new Row(ending, "");
    this.#row.node.replaceWith(row.node);
    this.#row = row;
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
    this.gist = gist(event);
    const type = element("span", "type", event.type);
    const summary = element("summary", "", element("time", "", elapsed), type, this.#repeats, element("span", "gist", this.gist));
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
  return event.toolCallName ?? event.stepName ?? event.outcome?.type ?? event.metadata?.reason ?? event.code ?? event.name ?? "";
}
