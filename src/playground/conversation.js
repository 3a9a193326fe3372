// What a client knows of one thread, folded from AG-UI events.

import { applyPatch } from "./patch.js";

/** @typedef {{ type: string } & Record<string, any>} AgUiEvent */
/** @typedef {{ id: string, type: "function", function: { name: string, arguments: string } }} ToolCall */
/**
 * @typedef {object} Interrupt
 * @property {string} id
 * @property {string} reason
 * @property {string} [message]
 * @property {string} [toolCallId]
 * @property {Record<string, any>} [responseSchema]
 * @property {{ value?: unknown }} [metadata]
 */
/**
 * @typedef {object} Message
 * @property {string} id
 * @property {string} role
 * @property {any} [content]
 * @property {ToolCall[]} [toolCalls]
 * @property {string} [toolCallId]
 * @property {string} [activityType]
 * @property {string} [error]
 */

/**
 * `crypto.randomUUID` is missing on plain HTTP origins other than loopback.
 * @returns {string}
 */
export function newId() {
  return Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");
}

export class Conversation {
  /**
   * In order of arrival. A message is replaced when it changes, so a view can tell changes by identity.
   * @type {Map<string, Message>}
   */
  messages = new Map();
  /** @type {unknown} */
  state = {};
  /** @type {Interrupt[]} */
  interrupts = [];
  /** @type {ToolCall[]} */
  pendingCalls = [];
  /** The id of the run that the latest stream was about. */
  runId = "";
  /**
   * The latest stream's terminal event, once it has come.
   * @type {AgUiEvent | undefined}
   */
  ending;
  /**
   * What each of the gateway's running tools last reported, by its call's id.
   * @type {Map<string, { progress: number, total?: number, message?: string }>}
   */
  progress = new Map();
  /** @type {Map<string, string>} */
  #messageOfCall = new Map();

  /** @param {Message} message */
  put(message) {
    this.messages.set(message.id, message);
    for (const call of message.toolCalls ?? []) this.#messageOfCall.set(call.id, message.id);
  }

  /** @param {Message[]} messages */
  replace(messages) {
    this.messages.clear();
    for (const message of messages) this.put(message);
  }

  /** @param {AgUiEvent} event */
  apply(event) {
    const id = event.messageId;
    switch (event.type) {
      case "RUN_STARTED":
        this.runId = event.runId;
        this.ending = undefined;
        this.interrupts = [];
        this.pendingCalls = [];
        break;
      case "RUN_FINISHED":
      case "RUN_ERROR":
        this.ending = event;
        this.runId = event.metadata?.lastRun?.id ?? this.runId;
        this.interrupts = event.outcome?.interrupts ?? [];
        this.progress.clear();
        break;
      case "CUSTOM":
        if (event.name === "tool_progress") this.progress.set(event.value?.toolCallId, event.value);
        break;
      case "TEXT_MESSAGE_START":
      case "REASONING_MESSAGE_START":
        this.put(this.#message(id, event.role));
        break;
      case "TEXT_MESSAGE_CONTENT":
      case "REASONING_MESSAGE_CONTENT":
        this.put({ ...this.#message(id), content: (this.#message(id).content ?? "") + event.delta });
        break;
      case "TOOL_CALL_START":
        this.#startCall(event.parentMessageId ?? event.toolCallId, event.toolCallId, event.toolCallName);
        break;
      case "TOOL_CALL_ARGS":
        this.#appendArguments(event.toolCallId, event.delta);
        break;
      case "TOOL_CALL_RESULT":
        this.put({ id, role: "tool", toolCallId: event.toolCallId, content: event.content, error: event.metadata?.["ag-ui:tool-result"]?.error });
        this.progress.delete(event.toolCallId);
        break;
      case "ACTIVITY_SNAPSHOT":
        if (event.replace === false && this.messages.has(id)) break;
        this.put({ id, role: "activity", activityType: event.activityType, content: event.content });
        break;
      case "ACTIVITY_DELTA":
        this.put({ ...this.#message(id), content: applyPatch(this.#message(id).content, event.patch) });
        break;
      case "STATE_SNAPSHOT":
        this.state = event.snapshot;
        break;
      case "STATE_DELTA":
        this.state = applyPatch(this.state, event.delta);
        break;
      case "MESSAGES_SNAPSHOT":
        this.replace(event.messages);
        break;
    }
  }

  /**
   * @param {string} callId
   * @returns {ToolCall | undefined}
   */
  call(callId) {
    return this.messages.get(this.#messageOfCall.get(callId) ?? "")?.toolCalls?.find((call) => call.id === callId);
  }

  /** @param {string[]} callIds */
  awaitResults(callIds) {
    this.pendingCalls = callIds.flatMap((id) => this.call(id) ?? []);
  }

  /**
   * @param {string} id
   * @param {string} role The role if the message is new.
   * @returns {Message}
   */
  #message(id, role = "assistant") {
    return this.messages.get(id) ?? { id, role, content: "" };
  }

  /**
   * @param {string} messageId
   * @param {string} id
   * @param {string} name
   */
  #startCall(messageId, id, name) {
    const message = this.#message(messageId);
    /** @type {ToolCall} */
    const call = { id, type: "function", function: { name, arguments: "" } };
    this.put({ ...message, toolCalls: [...(message.toolCalls ?? []), call] });
  }

  /**
   * @param {string} callId
   * @param {string} delta
   */
  #appendArguments(callId, delta) {
    const call = this.call(callId);
    if (!call) return;
    call.function.arguments += delta;
    this.put({ ...this.#message(this.#messageOfCall.get(callId) ?? "") });
  }
}

/**
 * @param {string | { type: string, text?: string }[] | undefined} content
 * @returns {string}
 */
export function textOf(content) {
  return Array.isArray(content) ? content.flatMap((part) => part.text ?? []).join("\n") : (content ?? "");
}
