// The conversation on screen.

import { byId, element, pretty } from "./dom.js";

/** @typedef {import("./conversation.js").Conversation} Conversation */
/** @typedef {import("./conversation.js").Message} Message */

const list = byId("transcript", HTMLOListElement);
/** @type {WeakMap<Message, HTMLElement>} */
const drawn = new WeakMap();

/**
 * Redraws only the messages that changed, so a selection in earlier text survives streaming.
 * @param {Conversation} conversation
 */
export function showTranscript(conversation) {
  let next = list.firstElementChild;
  for (const message of conversation.messages.values()) {
    const node = drawn.get(message) ?? element("li", "message", ...parts(message, conversation));
    drawn.set(message, node);
    node.dataset.role = message.role;
    if (!next) list.append(node);
    else if (next !== node) next.replaceWith(node);
    next = node.nextElementSibling;
  }
  while (list.children.length > conversation.messages.size) list.lastElementChild?.remove();
}

/**
 * @param {Message} message
 * @param {Conversation} conversation
 * @returns {HTMLElement[]}
 */
function parts({ role, content, toolCalls = [], toolCallId = "", activityType = "" }, conversation) {
  switch (role) {
    case "reasoning":
      return [element("span", "label", "Reasoning"), element("p", "text", asText(content))];
    case "tool":
      return [card("Result", conversation.call(toolCallId)?.function.name ?? toolCallId, asText(content))];
    case "activity":
      return [card("Activity", activityType, pretty(content))];
    default:
      return [
        ...(content ? [element("p", "text", asText(content))] : []),
        ...toolCalls.map((call) => card("Tool call", call.function.name, call.function.arguments)),
      ];
  }
}

/**
 * @param {string} label
 * @param {string} name
 * @param {string} body
 * @returns {HTMLElement}
 */
function card(label, name, body) {
  return element("div", "card", element("span", "label", label), element("code", "name", name), element("pre", "", body));
}

/**
 * Media parts are named, not shown: the page loads nothing from elsewhere.
 * @param {string | { type: string, text?: string }[]} content
 * @returns {string}
 */
function asText(content) {
  return Array.isArray(content) ? content.map((part) => part.text ?? `[${part.type}]`).join("\n") : content;
}
