// Forms for what a run leaves to the user: results of client tools, and answers to interrupts.

import { newId } from "./conversation.js";
import { arrange, button, byId, element, pretty, text } from "./dom.js";
import { field, group } from "./schema-form.js";
import { card } from "./transcript.js";

/** @typedef {import("./conversation.js").Conversation} Conversation */
/** @typedef {import("./conversation.js").Interrupt} Interrupt */
/** @typedef {import("./conversation.js").ToolCall} ToolCall */
/** @typedef {import("./session.js").Session} Session */
/** @typedef {import("./session.js").Turn} Turn */
/** @typedef {(answer: any) => void} Answer */

const area = byId("prompts", HTMLDivElement);

export class Prompts {
  /**
   * By the id of their question. They last as long as it is open, so a refusal loses nothing that was typed.
   * @type {Map<string, HTMLElement>}
   */
  #forms = new Map();
  /** @type {Map<string, any>} */
  #answers = new Map();
  #send;

  /** @param {(turn: Turn) => void} send Called when everything has been answered. */
  constructor(send) {
    this.#send = send;
  }

  /** @param {Session} session */
  show({ conversation, isBusy, threadId }) {
    area.hidden = isBusy;
    if (isBusy) return;
    const { interrupts, pendingCalls } = conversation;
    const forms = new Map();
    for (const question of interrupts.length > 0 ? interrupts : pendingCalls) {
      const key = `${threadId} ${question.id}`;
      const answer = (/** @type {unknown} */ value) => this.#answer(key, value);
      const draw = () => ("function" in question ? resultForm(question, answer) : interruptForm(question, conversation, answer));
      forms.set(key, this.#forms.get(key) ?? draw());
    }
    this.#forms = forms;
    arrange(area, [...forms.values()]);
  }

  #focusNext() {
    const first = area.querySelector("form:not([hidden]) :is(input, select, textarea, button)");
    if (first instanceof HTMLElement) first.focus();
  }

  /**
   * @param {string} key
   * @param {unknown} value
   */
  #answer(key, value) {
    this.#answers.set(key, value);
    const answers = [...this.#forms.keys()].map((open) => this.#answers.get(open));
    const isComplete = answers.every(Boolean);
    if (isComplete) this.#answers.clear();
    for (const [open, form] of this.#forms) form.hidden = this.#answers.has(open);
    if (isComplete) this.#send("interruptId" in answers[0] ? { resume: answers } : { messages: answers });
    else this.#focusNext();
  }
}

/**
 * @param {ToolCall} call
 * @param {Answer} answer
 * @returns {HTMLElement}
 */
function resultForm({ id, function: { name, arguments: given } }, answer) {
  const result = field("Tool result", { type: "string" }, false);
  const messageId = newId();
  const parts = [text("This runs in the browser. What does it return?"), card("Client tool", name, given), result.node];
  return form(parts, "Send result", () => answer({ id: messageId, role: "tool", toolCallId: id, content: result.read() ?? "" }));
}

/**
 * @param {Interrupt} interrupt
 * @param {Conversation} conversation
 * @param {Answer} answer
 * @returns {HTMLElement}
 */
function interruptForm({ id, reason, message, toolCallId = "", responseSchema = {}, metadata }, conversation, answer) {
  const call = conversation.call(toolCallId)?.function;
  const hasDetails = metadata?.value !== undefined && metadata.value !== message;
  const details = call ? [card("Tool call", call.name, call.arguments)] : hasDetails ? [card("Details", "", pretty(metadata.value))] : [];
  const heading = [text(message ?? reason), ...details];
  const resolve = (/** @type {unknown} */ payload) => answer({ interruptId: id, status: "resolved", payload });

  const { approved, ...others } = responseSchema.properties ?? {};
  if (approved?.type === "boolean") {
    const rest = group("", { ...responseSchema, properties: others });
    const decline = button("Decline", "", () => resolve({ approved: false }));
    return form([...heading, rest.node], "Approve", () => resolve({ ...Object(rest.read()), approved: true }), decline);
  }
  if (responseSchema.type === "boolean") return form(heading, "Yes", () => resolve(true), button("No", "", () => resolve(false)));
  const fields = responseSchema.properties ? group("", responseSchema) : field("Answer", responseSchema, false);
  const cancel = button("Cancel", "", () => answer({ interruptId: id, status: "cancelled" }));
  return form([...heading, fields.node], "Resume", () => resolve(fields.read()), cancel);
}

/**
 * The browser checks the fields before it submits.
 * @param {HTMLElement[]} parts
 * @param {string} label
 * @param {() => void} onSubmit
 * @param {...HTMLElement} otherButtons
 * @returns {HTMLElement}
 */
function form(parts, label, onSubmit, ...otherButtons) {
  const node = element("form", "prompt", ...parts, element("div", "controls", element("button", "primary", label), ...otherButtons));
  node.addEventListener("submit", (event) => {
    event.preventDefault();
    onSubmit();
  });
  return node;
}
