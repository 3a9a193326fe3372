// Forms for what a run leaves to the user: results of client tools, and answers to interrupts.

import { newId } from "./conversation.js";
import { button, byId, element } from "./dom.js";

/** @typedef {import("./conversation.js").Conversation} Conversation */
/** @typedef {import("./conversation.js").Interrupt} Interrupt */
/** @typedef {import("./conversation.js").Message} Message */
/** @typedef {import("./conversation.js").ToolCall} ToolCall */
/** @typedef {{ interruptId: string, status: "resolved" | "cancelled", payload?: unknown }} ResumeEntry */
/** @typedef {{ messages?: Message[], resume?: ResumeEntry[] }} Turn */

const area = byId("prompts", HTMLDivElement);

export function clearPrompts() {
  area.replaceChildren();
}

/**
 * @param {Conversation} conversation
 * @param {(turn: Turn) => void} send Called once, when everything has been answered.
 */
export function showPrompts({ interrupts, pendingCalls }, send) {
  if (interrupts.length > 0) ask(interrupts, interruptForm, (resume) => send({ resume }));
  else ask(pendingCalls, resultForm, (messages) => send({ messages }));
}

/**
 * @template Question, Answer
 * @param {Question[]} questions
 * @param {(question: Question, answer: (value: Answer) => void) => HTMLElement} draw
 * @param {(answers: Answer[]) => void} done
 */
function ask(questions, draw, done) {
  /** @type {Answer[]} */
  const answers = [];
  const forms = questions.map((question, index) => {
    const form = draw(question, (value) => {
      answers[index] = value;
      form.remove();
      if (!area.hasChildNodes()) done(answers);
    });
    return form;
  });
  area.replaceChildren(...forms);
}

/**
 * @param {ToolCall} call
 * @param {(result: Message) => void} answer
 * @returns {HTMLElement}
 */
function resultForm(call, answer) {
  const input = answerBox("Tool result", "");
  const send = () => answer({ id: newId(), role: "tool", toolCallId: call.id, content: input.value });
  const question = `${call.function.name} runs in the browser. What does it return?`;
  return form("Client tool", question, input, button("Send result", "primary", send));
}

/**
 * @param {Interrupt} interrupt
 * @param {(entry: ResumeEntry) => void} answer
 * @returns {HTMLElement}
 */
function interruptForm({ id, reason, message, responseSchema = { type: "boolean" } }, answer) {
  const input = answerBox("Answer, as JSON or text", JSON.stringify(example(responseSchema)));
  const resolve = () => answer({ interruptId: id, status: "resolved", payload: jsonOrText(input.value) });
  const decline = () => answer({ interruptId: id, status: "cancelled" });
  return form("Interrupt", message ?? reason, input, button("Resume", "primary", resolve), button("Decline", "", decline));
}

/**
 * @param {string} label
 * @param {string} question
 * @param {...HTMLElement} controls
 * @returns {HTMLElement}
 */
function form(label, question, ...controls) {
  const heading = [element("span", "label", label), element("p", "text", question)];
  return element("section", "prompt", ...heading, element("div", "controls", ...controls));
}

/**
 * @param {string} label
 * @param {string} value
 * @returns {HTMLTextAreaElement}
 */
function answerBox(label, value) {
  return Object.assign(element("textarea", ""), { ariaLabel: label, placeholder: label, rows: 1, value });
}

/**
 * A value of the schema's shape, for the user to edit.
 * @param {Record<string, any>} schema
 * @returns {unknown}
 */
function example(schema) {
  if (schema.default !== undefined) return schema.default;
  if (schema.enum?.length) return schema.enum[0];
  switch (schema.type) {
    case "object":
      return Object.fromEntries(Object.entries(schema.properties ?? {}).map(([key, inner]) => [key, example(inner)]));
    case "array":
      return [];
    case "boolean":
      return true;
    case "integer":
    case "number":
      return 0;
    default:
      return "";
  }
}

/**
 * @param {string} text
 * @returns {unknown}
 */
function jsonOrText(text) {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}
