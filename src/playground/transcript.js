// The conversation on screen.

import { textOf } from "./conversation.js";
import { arrange, button, byId, element, link, pretty, text } from "./dom.js";

/** @typedef {import("./conversation.js").Conversation} Conversation */
/** @typedef {import("./conversation.js").Message} Message */
/** @typedef {import("./markdown.js").Markdown} Markdown */
/** @typedef {{ edit: (question: Message) => void, regenerate: (answer: Message) => void }} Actions */
/** @typedef {{ message?: Message, node: HTMLElement, prose: HTMLElement, words?: string }} Row */

const list = byId("transcript", HTMLOListElement);

export class Transcript {
  /** @type {Map<string, Row>} */
  #rows = new Map();
  #markdown;
  #actions;

  /**
   * @param {Markdown} markdown
   * @param {Actions} actions
   */
  constructor(markdown, actions) {
    this.#markdown = markdown;
    this.#actions = actions;
  }

  /**
   * Redraws only the messages that changed, so a selection in earlier text survives streaming.
   * @param {Conversation} conversation
   * @param {boolean} canRewind
   */
  show(conversation, canRewind) {
    const rows = new Map();
    for (const message of conversation.messages.values()) {
      const row = this.#rows.get(message.id) ?? { node: element("li", "message"), prose: text("") };
      if (row.message !== message) this.#draw(row, message, conversation);
      rows.set(message.id, row);
    }
    this.#rows = rows;
    list.classList.toggle("can-rewind", canRewind);
    arrange(list, [...rows.values()].map(({ node }) => node));
  }

  /**
   * @param {Row} row
   * @param {Message} message
   * @param {Conversation} conversation
   */
  #draw(row, message, conversation) {
    const { role, content, toolCalls = [], toolCallId = "", error } = message;
    row.message = message;
    row.node.dataset.role = role;
    if (role === "activity") return arrange(row.node, [activity(message)]);
    const words = textOf(content);
    const media = Array.isArray(content) ? content.filter(({ type }) => type !== "text").map(mediaPart) : [];
    if (role === "tool") {
      const result = card(error ? `Result: ${error}` : "Result", conversation.call(toolCallId)?.function.name ?? toolCallId, words);
      result.classList.toggle("failed", Boolean(error));
      return arrange(row.node, [result, ...media]);
    }
    if (words !== row.words && role === "assistant" && words) this.#markdown.show(row.prose, words);
    else if (words !== row.words) row.prose.textContent = words;
    row.words = words;
    arrange(row.node, [
      ...(role === "reasoning" ? [element("span", "label", "Reasoning")] : []),
      ...media,
      ...(words ? [row.prose] : []),
      ...toolCalls.map((call) => card("Tool call", call.function.name, call.function.arguments)),
      ...(role !== "reasoning" && (words || media.length > 0) ? [this.#buttons(message, words)] : []),
    ]);
  }

  /**
   * @param {Message} message
   * @param {string} words
   * @returns {HTMLElement}
   */
  #buttons(message, words) {
    const copy = button("Copy", "quiet", async () => {
      // The clipboard is missing on plain HTTP origins other than loopback.
      const isCopied = await navigator.clipboard?.writeText(words).then(() => true, () => false);
      copy.textContent = isCopied ? "Copied" : "The browser forbids copying";
      setTimeout(() => (copy.textContent = "Copy"), 1500);
    });
    const again = message.role === "user"
      ? button("Edit", "quiet rewind", () => this.#actions.edit(message))
      : button("Regenerate", "quiet rewind", () => this.#actions.regenerate(message));
    return element("div", "actions", copy, again);
  }
}

/**
 * @param {Message} message
 * @returns {HTMLElement}
 */
function activity({ activityType = "", content }) {
  if (activityType === "media" && content?.source) return mediaPart(content);
  if (activityType !== "sources" || !Array.isArray(content?.sources)) return card("Activity", activityType, pretty(content));
  /** @type {{ url?: string, title?: string, quote?: string }[]} */
  const sources = content.sources.map(Object);
  const rows = sources.map(({ url, title, quote = "" }) => Object.assign(element("li", "", link(url, title ?? url ?? quote)), { title: quote }));
  return element("div", "card sources", element("span", "label", "Sources"), element("ol", "", ...rows));
}

/**
 * Only inline media is shown: the page loads nothing from elsewhere.
 * @param {{ type: string, source?: { type: string, value: string, mimeType?: string }, metadata?: { filename?: string } }} part
 * @returns {HTMLElement}
 */
function mediaPart({ type, source, metadata }) {
  const name = metadata?.filename ?? type;
  const src = `data:${source?.mimeType};base64,${source?.value}`;
  if (source?.type !== "data") return element("span", "chip", link(source?.value, name));
  if (type === "image") return Object.assign(element("img", "media"), { src, alt: name });
  if (type === "audio" || type === "video") return Object.assign(element(type, "media"), { src, controls: true });
  return element("span", "chip", name);
}

/**
 * @param {string} label
 * @param {string} name
 * @param {string} body
 * @returns {HTMLElement}
 */
export function card(label, name, body) {
  return element("div", "card", element("span", "label", label), element("code", "name", name), element("pre", "", body));
}
