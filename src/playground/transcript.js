// A conversation on screen, with its earlier versions folded in where they part from it.

import { textOf } from "./conversation.js";
import { arrange, button, card, copyButton, element, link, text, time } from "./dom.js";
import { count } from "./format.js";
import { pretty } from "./json.js";
import { Rating, givenRating } from "./rating.js";
import { explain } from "./warnings.js";

/** @typedef {import("./conversation.js").Message} Message */
/** @typedef {import("./record.js").Details} Details */
/** @typedef {import("./record.js").Feedback} Feedback */
/** @typedef {import("./record.js").Version} Version */
/** @typedef {import("./record.js").Warning} Warning */
/** @typedef {{ message: Message, details?: Details, warnings?: Warning[] }} Entry */
/** @typedef {{ markdown: import("./markdown.js").Markdown, media: import("./media.js").Media }} Renderers */
/**
 * @typedef {object} Actions
 * @property {(question: Message) => void} edit
 * @property {(answer: Message) => void} regenerate
 * @property {(answer: Message, feedback: Feedback) => Promise<Feedback | undefined>} rate
 * @property {(version: Version) => void} goOnFrom
 */
/** @typedef {{ entry?: Entry, node: HTMLElement, prose: HTMLElement, words?: string, rating?: Rating, actions?: HTMLElement }} Row */

export class Transcript {
  /** @type {Map<string, Row>} */
  #rows = new Map();
  /** @type {Map<string, HTMLElement>} */
  #folds = new Map();
  #list;
  #renderers;
  #actions;

  /**
   * @param {HTMLElement} list
   * @param {Renderers} renderers
   * @param {Actions} [actions] Absent for a reader who can change nothing.
   */
  constructor(list, renderers, actions) {
    this.#list = list;
    this.#renderers = renderers;
    this.#actions = actions;
  }

  clear() {
    this.show([], []);
  }

  /**
   * Redraws only the messages that changed, so a selection in earlier text survives streaming.
   * @param {Entry[]} entries
   * @param {Version[]} versions
   */
  show(entries, versions) {
    const [rows, folds, toolNames] = [new Map(), new Map(), new Map()];
    const foldsAfter = (/** @type {string} */ id) =>
      versions.filter(({ after }) => after === id).map((version) => {
        const key = `${version.key} ${version.own.length}`;
        return folds.set(key, this.#folds.get(key) ?? this.#fold(version)).get(key);
      });
    const nodes = foldsAfter("");
    for (const entry of entries) {
      const { message, details, warnings } = entry;
      for (const call of message.toolCalls ?? []) toolNames.set(call.id, call.function.name);
      /** @type {Row} */
      const row = this.#rows.get(message.id) ?? { node: element("li", "message"), prose: text("") };
      if (row.entry?.message !== message || row.entry.details !== details || row.entry.warnings !== warnings) this.#draw(row, entry, toolNames);
      rows.set(message.id, row);
      nodes.push(row.node, ...foldsAfter(message.id));
    }
    [this.#rows, this.#folds] = [rows, folds];
    arrange(this.#list, nodes);
  }

  /**
   * @param {Row} row
   * @param {Entry} entry
   * @param {Map<string, string>} toolNames
   */
  #draw(row, entry, toolNames) {
    const { message, details, warnings = [] } = entry;
    const { role, content, toolCalls = [], toolCallId = "", error } = message;
    const { markdown, media } = this.#renderers;
    row.entry = entry;
    Object.assign(row.node.dataset, { role, run: details?.runId ?? "" });
    if (role === "activity") return arrange(row.node, [activity(message, media)]);
    const words = textOf(content);
    const about = (/** @type {number | undefined} */ index) => warnings.filter(({ part }) => part === index).map(explain);
    const files = Array.isArray(content) ? content.flatMap((part, index) => (part.type === "text" ? [] : [media.figure(part, about(index))])) : [];
    const attached = files.length > 0 ? [element("div", "files", ...files)] : [];
    const notes = about(undefined).map((warning) => element("small", "warning", warning));
    if (role === "tool") {
      const result = card(error ? `Result: ${error}` : "Result", toolNames.get(toolCallId) ?? toolCallId, words);
      result.classList.toggle("failed", Boolean(error));
      return arrange(row.node, [result, ...attached, ...notes]);
    }
    if (words !== row.words && role === "assistant" && words) markdown.show(row.prose, words);
    else if (words !== row.words) row.prose.textContent = words;
    if (words !== row.words) row.actions = undefined;
    row.words = words;
    arrange(row.node, [
      ...(role === "reasoning" ? [element("span", "label", "Reasoning")] : []),
      ...attached,
      ...(words ? [row.prose] : []),
      ...toolCalls.map((call) => card("Tool call", call.function.name, call.function.arguments)),
      ...notes,
      ...(role !== "reasoning" && (words || files.length > 0) ? this.#footer(row, entry) : []),
    ]);
  }

  /**
   * Its buttons outlast a redrawing, or a click that had begun on one would be lost.
   * @param {Row} row
   * @param {Entry} entry
   * @returns {HTMLElement[]}
   */
  #footer(row, { message, details }) {
    const actions = this.#actions;
    const latest = () => row.entry?.message ?? message;
    if (!row.actions) {
      row.actions = element("div", "actions", copyButton("Copy", textOf(message.content)));
      if (actions && message.role === "user") row.actions.append(button("Edit", "quiet rewind", () => actions.edit(latest())));
      else if (actions) row.actions.append(button("Regenerate", "quiet rewind", () => actions.regenerate(latest())));
    }
    // Only what is stored can be rated.
    if (actions && details && message.role === "assistant") row.rating ??= new Rating((feedback) => actions.rate(message, feedback));
    if (row.rating && !row.actions.contains(row.rating.buttons[0])) row.actions.append(...row.rating.buttons);
    row.rating?.show(details?.feedback ?? null);
    row.actions.querySelector("time")?.remove();
    if (details?.createdAt) row.actions.append(time(details.createdAt));
    return [row.actions, ...(row.rating ? [row.rating.panel] : details?.feedback ? [givenRating(details.feedback)] : [])];
  }

  /**
   * @param {Version} version
   * @returns {HTMLElement}
   */
  #fold(version) {
    const actions = this.#actions;
    const messages = version.own.map(({ message }) => message);
    const list = element("ol", "transcript");
    const summary = element("summary", "", `Set aside: ${sizeOf(messages)}`);
    const goOn = actions ? [button("Go on from this version", "rewind go-on", () => actions.goOnFrom(version))] : [];
    const details = element("details", "", summary, list, ...goOn);
    details.addEventListener("toggle", () => new Transcript(list, this.#renderers).show(version.own, []), { once: true });
    const node = element("li", "version", details);
    node.dataset.runs = JSON.stringify(version.own.map(({ details }) => details.runId));
    return node;
  }
}

/**
 * @param {Message[]} messages
 * @returns {string} Such as "4 messages, with calls of refund".
 */
export function sizeOf(messages) {
  const said = messages.filter(({ role }) => role === "user" || role === "assistant");
  const tools = new Set(messages.flatMap(({ toolCalls = [] }) => toolCalls.map((call) => call.function.name)));
  return count(said.length || messages.length, "message") + (tools.size > 0 ? `, with calls of ${[...tools].join(", ")}` : "");
}

/**
 * @param {Message} message
 * @param {import("./media.js").Media} media
 * @returns {HTMLElement}
 */
function activity({ activityType = "", content }, media) {
  if (activityType === "media" && content?.source) return media.figure(content, []);
  if (activityType !== "sources" || !Array.isArray(content?.sources)) return card("Activity", activityType, pretty(content));
  /** @type {{ url?: string, title?: string, quote?: string }[]} */
  const sources = content.sources.map(Object);
  const rows = sources.map(({ url, title, quote = "" }) => Object.assign(element("li", "", link(url, title ?? url ?? quote)), { title: quote }));
  return element("div", "card sources", element("span", "label", "Sources"), element("ol", "", ...rows));
}
