// Forms for what a run leaves to the user: results of client tools, and answers to interrupts.

import { holdDecisions } from "./clicks.js";
import { newId } from "./conversation.js";
import { DecisionForm, editableCall } from "./decision.js";
import { alertBox, arrange, button, byId, card, element, link, say, text } from "./dom.js";
import { pretty, stringify } from "./json.js";
import { field, group } from "./schema-form.js";

/** @typedef {import("./accounts.js").Accounts} Accounts */
/** @typedef {import("./conversation.js").Conversation} Conversation */
/** @typedef {import("./conversation.js").Interrupt} Interrupt */
/** @typedef {import("./conversation.js").ToolCall} ToolCall */
/** @typedef {import("./session.js").Session} Session */
/** @typedef {(answer: any, outcome: string) => void} Answer */
/** @typedef {{ form: DecisionForm, answer?: any }} Prompt An answer is held only for as long as its form shows it. */

const area = byId("prompts", HTMLDivElement);

export class Prompts {
  /**
   * By thread, and then by question. They last as long as it is open, so a refusal loses nothing that was typed.
   * @type {Map<string, Map<string, Prompt>>}
   */
  #threads = new Map();
  /** @type {Prompt[]} */
  #shown = [];
  #accounts;
  #send;

  /**
   * @param {Accounts} accounts
   * @param {(turn: { resume?: any[], messages?: any[] }) => void} send Called when everything has been answered.
   */
  constructor(accounts, send) {
    this.#accounts = accounts;
    this.#send = send;
  }

  /** @param {Session} session */
  show({ conversation, isBusy, threadId }) {
    const wasHidden = area.hidden;
    area.hidden = isBusy;
    if (isBusy) return;
    const { interrupts, pendingCalls } = conversation;
    const prompts = new Map();
    for (const question of interrupts.length > 0 ? interrupts : pendingCalls) {
      // An agent may use an id again, for another question.
      const key = stringify(question);
      prompts.set(key, this.#threads.get(threadId)?.get(key) ?? this.#prompt(question, conversation));
    }
    if (prompts.size > 0) this.#threads.set(threadId, prompts);
    else this.#threads.delete(threadId);
    this.#shown = [...prompts.values()];
    if (arrange(area, this.#shown.map(({ form }) => form.node)) || wasHidden) holdDecisions(area);
  }

  /**
   * @param {Interrupt | ToolCall} question
   * @param {Conversation} conversation
   * @returns {Prompt}
   */
  #prompt(question, conversation) {
    /** @type {Answer} */
    const answer = (value, outcome) => {
      prompt.answer = value;
      prompt.form.conclude(element("strong", "", outcome), "Not sent yet", button("Change", "quiet", () => reopen(prompt)));
      this.#sendIfComplete();
    };
    const draw = () => {
      if ("function" in question) return resultForm(question, answer);
      return Object(question.metadata?.value).connect === true ? connectForm(question, this.#accounts, answer) : interruptForm(question, conversation, answer);
    };
    /** @type {Prompt} */
    const prompt = { form: draw() };
    return prompt;
  }

  #sendIfComplete() {
    const next = this.#shown.find(({ answer }) => !answer);
    if (next) return next.form.node.focus({ preventScroll: true });
    const answers = this.#shown.map(({ answer }) => answer);
    this.#shown.forEach(reopen);
    this.#send("interruptId" in answers[0] ? { resume: answers } : { messages: answers });
  }
}

/** @param {Prompt} prompt */
function reopen(prompt) {
  prompt.answer = undefined;
  prompt.form.conclude();
  holdDecisions(prompt.form.node);
}

/**
 * @param {ToolCall} call
 * @param {Answer} answer
 * @returns {DecisionForm}
 */
function resultForm({ id, function: { name, arguments: given } }, answer) {
  const result = field("Tool result", { type: "string" }, false);
  const messageId = newId();
  const parts = [text("This runs in the browser. What does it return?"), card("Client tool", name, given), result.node];
  return new DecisionForm(parts, "Send result", () => answer({ id: messageId, role: "tool", toolCallId: id, content: result.read() ?? "" }, "Answered"));
}

/**
 * @param {Interrupt} interrupt
 * @param {Accounts} accounts
 * @param {Answer} answer
 * @returns {DecisionForm}
 */
function connectForm({ id, metadata }, accounts, answer) {
  const { server, url } = Object(metadata?.value);
  const alert = alertBox();
  const goOn = () => answer({ interruptId: id, status: "resolved", payload: {} }, "Connected");
  const parts = [text(`The agent needs your account at ${server}. You sign in at ${URL.parse(url)?.host ?? url}, in a new tab.`), alert];
  const decline = button("Decline", "", () => answer({ interruptId: id, status: "cancelled" }, "Declined"));
  const form = new DecisionForm(parts, "Connect", () => accounts.begin(server, url), decline, button("It is connected already", "quiet", goOn));
  // Only a form that is on screen answers, so that the answer cannot go to another thread.
  accounts.expect(url, (problem) => (problem ? say(alert, problem) : form.node.checkVisibility() && !form.node.matches(".answered") && goOn()));
  return form;
}

/**
 * @param {Interrupt} interrupt
 * @param {Conversation} conversation
 * @param {Answer} answer
 * @returns {DecisionForm}
 */
function interruptForm(interrupt, conversation, answer) {
  const { id, toolCallId = "", responseSchema = {}, metadata } = interrupt;
  const value = Object(metadata?.value);
  const call = conversation.call(toolCallId)?.function;
  // The interrupt has the arguments that will run, where they have been edited before.
  const shown = call && editableCall(call.name, value.toolCallId === toolCallId && value.args ? stringify(value.args) : call.arguments);
  const hasDetails = metadata?.value !== undefined && metadata.value !== interrupt.message && !value.url && !value.requestedSchema;
  const parts = [question(interrupt), ...(shown ? [shown.node] : hasDetails ? [card("Details", "", pretty(metadata?.value))] : [])];
  const resolve = (/** @type {unknown} */ payload, outcome = "Answered") => answer({ interruptId: id, status: "resolved", payload }, outcome);

  const { approved, ...others } = responseSchema.properties ?? {};
  if (approved?.type === "boolean") {
    const editable = others.editedArgs && shown;
    // Some servers list each argument beside `editedArgs` as well.
    const isArgument = (/** @type {string} */ name) => editable && (name === "editedArgs" || others.editedArgs.properties?.[name]);
    const rest = group("", { ...responseSchema, properties: Object.fromEntries(Object.entries(others).filter(([name]) => !isArgument(name))) });
    const approve = () => resolve({ ...Object(rest.read()), ...(editable ? editable.edits() : {}), approved: true }, "Approved");
    const reason = () => (rest.node.querySelector(":invalid") ? undefined : Object(rest.read()).reason);
    const decline = button("Decline", "", () => resolve({ approved: false, reason: reason() }, "Declined"));
    return new DecisionForm([...parts, rest.node], "Approve", approve, decline, ...(editable ? [editable.editButton] : []));
  }
  if (responseSchema.type === "boolean") return new DecisionForm(parts, "Yes", () => resolve(true, "Yes"), button("No", "", () => resolve(false, "No")));
  const cancel = button("Cancel", "", () => answer({ interruptId: id, status: "cancelled" }, "Cancelled"));
  if (value.url && !interrupt.responseSchema) return new DecisionForm(parts, "Continue", () => resolve({}), cancel);
  const fields = responseSchema.properties ? group("", responseSchema) : field("Answer", responseSchema, false);
  return new DecisionForm([...parts, fields.node], "Resume", () => resolve(fields.read()), cancel);
}

/**
 * @param {Interrupt} interrupt
 * @returns {HTMLElement} With a link for each web address, and for the page that it asks the user to visit.
 */
function question({ message, reason, metadata }) {
  const { url } = Object(metadata?.value);
  const words = message ?? reason;
  const pieces = (typeof url === "string" && !words.includes(url) ? `${words}\n${url}` : words).split(/(https?:\/\/\S*[^\s.,;:!?)])/);
  const node = text("");
  node.append(...pieces.map((piece, index) => (index % 2 === 1 ? link(piece, piece) : piece)));
  return node;
}
