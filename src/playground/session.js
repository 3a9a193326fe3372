// One open thread: it sends turns, reads streams across broken connections, and notices what other tabs do.

import { Refusal, describe } from "./api.js";
import { Conversation, newId } from "./conversation.js";

/** @typedef {import("./api.js").Api} Api */
/** @typedef {import("./api.js").Frame} Frame */
/** @typedef {import("./api.js").Thread} Thread */
/** @typedef {import("./conversation.js").AgUiEvent} AgUiEvent */
/** @typedef {import("./conversation.js").Message} Message */
/** @typedef {{ interruptId: string, status: "resolved" | "cancelled", payload?: unknown }} ResumeEntry */
/**
 * A message with the id of an earlier one takes its place, and sets aside all that followed.
 * @typedef {{ messages?: Message[], resume?: ResumeEntry[], tools?: unknown, state?: unknown }} Turn
 */
/**
 * @typedef {object} Listener
 * @property {() => void} changed
 * @property {(isReplay: boolean) => void} streamBegan
 * @property {(event: AgUiEvent) => void} event
 * @property {(thread: Thread) => void} settled
 * @property {(problem: string) => void} failed
 * @property {() => void} deleted
 */

const POLL_MS = 1500;
const RECONNECT_MS = 700;

export class Session {
  conversation = new Conversation();
  /**
   * As the store last described it.
   * @type {Thread | undefined}
   */
  thread;
  /** @type {"" | "loading" | "sending" | "running" | "reconnecting"} */
  #activity = "";
  /** Tells a poll that its answer is out of date. */
  #changes = 0;
  #closing = new AbortController();
  #api;
  #listener;

  /**
   * @param {Api} api
   * @param {string} threadId
   * @param {string} agentId
   * @param {Listener} listener
   */
  constructor(api, threadId, agentId, listener) {
    this.#api = api;
    this.threadId = threadId;
    this.agentId = agentId;
    this.#listener = listener;
    this.#keepUp();
  }

  get status() {
    if (this.#activity) return this.#activity;
    if (this.conversation.interrupts.length > 0) return "paused";
    return { error: "failed", cancelled: "stopped" }[this.thread?.lastRun?.outcome ?? ""] ?? "idle";
  }

  get isBusy() {
    return this.#activity !== "";
  }

  /** Ends the reading, and not the run. */
  close() {
    this.#closing.abort();
  }

  /** Shows a thread that the store has. */
  async open() {
    this.#set("loading");
    await this.#guarded(async () => {
      this.thread = await this.#read();
      this.agentId = this.thread.agentId;
      await this.#catchUp();
    });
  }

  /**
   * Resolves when the run is over. Rejects, with the conversation as it was, if the thread has not taken the turn.
   * @param {Turn} turn
   * @param {() => void} onAccepted
   */
  async send({ messages = [], ...rest }, onAccepted) {
    const { conversation, threadId } = this;
    const before = [...conversation.messages.values()];
    const replaced = before.findIndex(({ id }) => id === messages[0]?.id);
    const history = [...(replaced < 0 ? before : before.slice(0, replaced)), ...messages];
    const input = { ...rest, threadId, runId: newId(), messages: history.filter(({ role }) => role !== "activity") };
    this.#set("sending");
    this.#listener.streamBegan(false);
    const frames = await this.#api.run(this.agentId, input, this.#closing.signal).catch((error) => {
      this.#set("");
      throw error;
    });
    onAccepted();
    conversation.replace(history);
    if (rest.state) conversation.state = rest.state;
    await this.#guarded(() => this.#follow(frames));

    // An answer that needs no run is not stored, and neither is the turn.
    const { ending } = conversation;
    const warnings = ending?.metadata?.warnings ?? [];
    const isIgnored = warnings.some((/** @type {any} */ { code, messageId }) => code === "message_ignored" && messageId === messages.at(-1)?.id);
    const isRefused = isIgnored || (ending?.type === "RUN_ERROR" && !(await this.#hasRun(input.runId)));
    if (isRefused) conversation.replace(before);
    if (isRefused && !this.thread) this.#set("");
    else await this.#guarded(() => this.#settle());
    if (isRefused) throw new Error(ending?.message ?? "The thread has moved on, and waits for an answer.");
  }

  /**
   * @param {string} runId
   * @returns {Promise<boolean>}
   */
  async #hasRun(runId) {
    try {
      this.thread = await this.#read();
      return this.thread.lastRun?.id === runId;
    } catch (error) {
      return !isMissing(error);
    }
  }

  /** @param {"" | "loading" | "sending" | "running" | "reconnecting"} activity */
  #set(activity) {
    this.#activity = activity;
    this.#changes++;
    if (!this.#closing.signal.aborted) this.#listener.changed();
  }

  /** @param {() => Promise<void>} work */
  async #guarded(work) {
    try {
      await work();
    } catch (error) {
      this.#set("");
      if (this.#closing.signal.aborted) return;
      if (isMissing(error)) this.#listener.deleted();
      else this.#listener.failed(describe(error));
    }
  }

  /** @returns {Promise<Thread>} */
  async #read() {
    const thread = await this.#api.thread(this.threadId);
    this.#closing.signal.throwIfAborted();
    return thread;
  }

  async #catchUp() {
    this.#set("loading");
    this.#listener.streamBegan(true);
    await this.#follow(undefined);
    await this.#settle();
  }

  /**
   * Reads to a terminal event.
   * @param {AsyncGenerator<Frame> | undefined} frames Absent to attach to the thread.
   */
  async #follow(frames) {
    const { signal } = this.#closing;
    this.conversation.ending = undefined;
    for (let lastEventId = ""; ; frames = undefined) {
      try {
        for await (const { event, id } of frames ?? (await this.#api.attach(this.threadId, lastEventId, signal))) {
          signal.throwIfAborted();
          lastEventId = id;
          this.conversation.apply(event);
          this.#listener.event(event);
          this.#set("running");
        }
      } catch (error) {
        const mayPass = error instanceof Refusal ? error.status >= 500 || error.status === 429 : error instanceof TypeError;
        if (!mayPass) throw error;
      }
      if (this.conversation.ending) return;
      this.#set("reconnecting");
      await pause(RECONNECT_MS);
    }
  }

  /** A stream tells only of its own run, so what is left to do comes from the thread. */
  async #settle() {
    const thread = (this.thread = await this.#read());
    if (this.#isBehind(thread)) return this.#catchUp();
    this.conversation.interrupts = thread.interrupts ?? [];
    this.conversation.awaitResults(thread.pendingToolCallIds ?? []);
    this.#set("");
    this.#listener.settled(thread);
  }

  /**
   * @param {Thread} thread
   * @returns {boolean}
   */
  #isBehind({ status, lastRun }) {
    return status === "running" || (lastRun?.id ?? this.conversation.runId) !== this.conversation.runId;
  }

  async #keepUp() {
    while (!this.#closing.signal.aborted) {
      await pause(POLL_MS);
      if (this.isBusy || document.hidden || !(this.thread || this.conversation.runId)) continue;
      const changes = this.#changes;
      const found = await this.#read().catch((error) => error);
      if (changes !== this.#changes || this.#closing.signal.aborted) continue;
      if (isMissing(found) && this.thread) this.#listener.deleted();
      if (found instanceof Error) continue;
      const isNews = this.#isBehind(found) || found.name !== this.thread?.name || found.status !== this.thread?.status;
      if (!isNews) continue;
      this.#set("loading");
      await this.#guarded(() => this.#settle());
    }
  }
}

/**
 * @param {unknown} error
 * @returns {boolean}
 */
function isMissing(error) {
  return error instanceof Refusal && error.status === 404;
}

/**
 * @param {number} milliseconds
 * @returns {Promise<void>}
 */
function pause(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}
