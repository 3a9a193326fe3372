// The real @ag-ui/client, with its warnings counted as failures.
import assert from "node:assert/strict";
import { AsyncLocalStorage } from "node:async_hooks";
import { randomUUID } from "node:crypto";
import { format } from "node:util";
import { HttpAgent as HttpAgent0 } from "ag-ui-client-0";
import { HttpAgent as HttpAgent1 } from "ag-ui-client-1";
import { checkStream, checkTranscript } from "./checks.js";

export const currentClient = { version: "1.0.5", HttpAgent: HttpAgent1 };
export const legacyClient = { version: "0.0.59", HttpAgent: HttpAgent0 };
export const clients = [currentClient, legacyClient];

// The clients complain on the console. Runs may overlap, so each collects its own complaints.
const complaints = new AsyncLocalStorage();
for (const level of ["warn", "error"]) {
  const print = console[level];
  console[level] = (...args) => (complaints.getStore()?.push(format(...args)) ?? print(...args));
}

/** The events of one run, and views of them. */
export class Run {
  constructor(input, events) {
    this.input = input;
    this.events = events;
  }

  all(type) {
    return this.events.filter((event) => event.type === type);
  }

  #joined(type) {
    return this.all(type).map((event) => event.delta).join("");
  }

  get types() {
    return this.events.map((event) => event.type);
  }

  get last() {
    return this.events.at(-1);
  }

  get text() {
    return this.#joined("TEXT_MESSAGE_CONTENT");
  }

  get reasoning() {
    return this.#joined("REASONING_MESSAGE_CONTENT");
  }

  get steps() {
    return this.all("STEP_STARTED").map((event) => event.stepName);
  }

  /** `{id, name, args}` for each call, with the arguments as the text that was streamed. */
  get calls() {
    return this.all("TOOL_CALL_START").map(({ toolCallId: id, toolCallName: name }) => {
      const pieces = this.all("TOOL_CALL_ARGS").filter((event) => event.toolCallId === id);
      return { id, name, args: pieces.map((event) => event.delta).join("") };
    });
  }

  /** `{id, content}` for each result, where `id` is the call's. */
  get results() {
    return this.all("TOOL_CALL_RESULT").map(({ toolCallId: id, content }) => ({ id, content }));
  }

  get interrupts() {
    return this.last.outcome?.interrupts ?? [];
  }

  /** The RUN_ERROR event, if the run ended with one. */
  get error() {
    return this.all("RUN_ERROR")[0];
  }
}

/**
 * One browser tab: an HttpAgent on one thread. `config` goes to the HttpAgent (threadId, headers, initialState,
 * initialMessages).
 *
 * A run's options are those of `runAgent` (tools, context, forwardedProps, resume), and:
 * - `fails`: the run must end with RUN_ERROR; without it, it must not.
 * - `onEvent(event)`: called for each event as it arrives.
 * - `abortOn(event)`: drops the connection at the first event that it accepts. Such a run is not checked.
 */
export class Chat {
  constructor(url, { client = currentClient, ...config } = {}) {
    this.agent = new client.HttpAgent({ url, threadId: randomUUID(), ...config });
  }

  get threadId() {
    return this.agent.threadId;
  }

  get messages() {
    return this.agent.messages;
  }

  get state() {
    return this.agent.state;
  }

  /** `role: content` for each message, with calls as `name(arguments)`. */
  get transcript() {
    return this.messages.map(({ role, content, toolCalls = [] }) => {
      const calls = toolCalls.map((call) => `${call.function.name}(${call.function.arguments})`);
      const text = typeof content === "object" ? JSON.stringify(content) : content;
      return `${role}: ${[text, ...calls].filter(Boolean).join(" ")}`;
    });
  }

  say(content, options) {
    this.agent.addMessage({ id: randomUUID(), role: "user", content });
    return this.run(options);
  }

  /** Sends the result of a client tool. */
  answer(toolCallId, content, options) {
    this.agent.addMessage({ id: randomUUID(), role: "tool", toolCallId, content });
    return this.run(options);
  }

  resolve(interrupt, payload, options) {
    return this.run({ resume: [{ interruptId: interrupt.id, status: "resolved", payload }], ...options });
  }

  decline(interrupt, options) {
    return this.run({ resume: [{ interruptId: interrupt.id, status: "cancelled" }], ...options });
  }

  async run({ fails = false, onEvent, abortOn, ...parameters } = {}) {
    const run = new Run(undefined, []);
    const warnings = [];
    let aborted = false;
    const subscriber = {
      onRunInitialized: ({ input }) => void (run.input = structuredClone(input)),
      onEvent: ({ event }) => {
        run.events.push(event);
        onEvent?.(event);
        if (!aborted && abortOn?.(event)) {
          aborted = true;
          this.agent.abortRun();
        }
      },
    };
    await complaints.run(warnings, () => this.agent.runAgent(parameters, subscriber)).catch((error) => {
      if (!aborted) throw error;
    });
    if (aborted) return run;

    assert.deepEqual(warnings, [], "the client complained");
    checkStream(run.input, run.events);
    checkTranscript(this.messages);
    assert.equal(run.last.type, fails ? "RUN_ERROR" : "RUN_FINISHED", JSON.stringify(run.last));
    return run;
  }
}
