// One open thread: it sends turns, reads streams across broken connections, and notices what other tabs do.

import { Refusal, describe, isRefusal, leavesDoubt, mayPass, patiently, pause, threadPath } from "./api.js";
import { Conversation } from "./conversation.js";

/** @typedef {import("./api.js").Api} Api */
/** @typedef {import("./api.js").Frame} Frame */
/** @typedef {import("./api.js").Thread} Thread */
/** @typedef {import("./conversation.js").AgUiEvent} AgUiEvent */
/** @typedef {import("./conversation.js").Message} Message */
/** @typedef {{ interruptId: string, status: "resolved" | "cancelled", payload?: unknown }} ResumeEntry */
/**
 * @typedef {object} Turn
 * @property {string} runId
 * @property {Message[]} [messages] One with the id of an earlier one takes its place, and sets aside all that followed.
 * @property {Message[]} [version] An earlier version of the conversation, to go on from.
 * @property {ResumeEntry[]} [resume]
 * @property {unknown} [tools]
 * @property {unknown} [state]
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
/** @typedef {"" | "loading" | "sending" | "running" | "reconnecting"} Activity */
/** @typedef {(how: "ran" | "queued") => void} OnAccepted */

const POLL_MS = 1500;
const MOVED_ON = "The thread has moved on.";

/** The gateway has answered a turn, and has stored no run for it. */
export class NothingRan extends Error {}

export class Session {
  conversation = new Conversation();
  /**
   * As the store last described it.
   * @type {Thread | undefined}
   */
  thread;
  /** @type {Activity} */
  #activity = "";
  /** Tells a poll that its answer is out of date. */
  #changes = 0;
  /** Whether the store may have the thread, though it has not said so yet. */
  #mayExist = false;
  /** False until a stored thread's messages have come. */
  #hasMessages = true;
  /**
   * Turns are handed over in the order in which they were sent.
   * @type {Promise<unknown>}
   */
  #handing = Promise.resolve();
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

  /**
   * Shows a thread that the store has.
   * @param {() => Promise<void>} check Comes first, and may close the session.
   */
  async open(check) {
    this.#hasMessages = false;
    this.#set("loading");
    await this.#guarded(async () => {
      await this.#patiently(check);
      this.thread = await this.#patiently(() => this.#read());
      this.agentId = this.thread.agentId;
      await this.#catchUp();
    });
  }

  /**
   * Resolves when the run is over or queued. Rejects, with the conversation as it was, if the thread has not taken the turn.
   * @param {Turn} turn
   * @param {OnAccepted} onAccepted
   */
  async send(turn, onAccepted) {
    const handed = this.#handing.then(() => this.#hand(turn, onAccepted));
    this.#handing = handed.catch(() => {});
    await (await handed).ended;
  }

  /**
   * @param {Turn} turn
   * @param {OnAccepted} onAccepted
   * @returns {Promise<{ ended?: Promise<void> }>}
   */
  async #hand(turn, onAccepted) {
    while (!this.#hasMessages && this.isBusy && !this.#closing.signal.aborted) await pause(50);
    if (!this.#hasMessages) throw new Error("The thread had not been loaded.");
    const first = turn.messages?.[0];
    const onlyAdds = first?.role === "user" && !this.conversation.messages.has(first.id) && !turn.version;
    if (this.isBusy && !onlyAdds) throw new Error("Wait for the run to end, or stop it.");
    if (this.isBusy) return this.#queue(turn, onAccepted).then(() => ({}));

    this.#set("sending");
    const reading = new AbortController();
    try {
      // A request would make a deleted thread anew, and an answer or an edit would apply to turns that were never shown.
      const now = this.thread && (await this.#api.get(threadPath(this.threadId)));
      if (now && this.#isBehind(now) && (!onlyAdds || turn.state !== undefined)) throw new Error(MOVED_ON);
      // Where a page's history counts, one that is out of date would set the missing turns aside.
      if (now && this.#isBehind(now) && now.status !== "running") return await this.#settle().then(() => this.#hand(turn, onAccepted));
      if (now && onlyAdds && now.interrupts.length > 0) throw new Error("The agent waits for an answer to its question.");
      if (now && onlyAdds && (now.status === "running" || now.queuedRunIds.length > 0)) {
        await this.#queue(turn, onAccepted);
        return { ended: this.#guarded(() => this.#settle()) };
      }
      if (!this.#closing.signal.aborted) this.#listener.streamBegan(false);
      const frames = await this.#post(turn, {}, reading.signal);
      onAccepted("ran");
      this.#set("running");
      return { ended: this.#run(turn, frames).finally(() => reading.abort()) };
    } catch (error) {
      this.#set("");
      this.#poll();
      throw error;
    }
  }

  /**
   * Closing the session does not cut the request off, since then nobody would know whether it had arrived.
   * @param {Turn} turn
   * @param {Record<string, string>} query
   * @param {AbortSignal} signal
   * @returns {Promise<AsyncGenerator<Frame> | undefined>} Nothing if the gateway has the turn, and its answer was lost.
   */
  async #post(turn, query, signal) {
    const { runId, resume, tools, state, version } = turn;
    // An earlier version's activities come back only if they are named.
    const messages = this.#historyWith(turn).filter(({ role }) => version || role !== "activity");
    const flags = { branch: version ? "true" : "", clearState: state === undefined ? "" : "true" };
    this.#mayExist = true;
    try {
      return await this.#api.run(this.agentId, { ...query, ...flags }, { threadId: this.threadId, runId, messages, resume, tools, state }, signal);
    } catch (error) {
      const mayHaveRun = leavesDoubt(error) || (error instanceof Refusal && error.code === "RUN_ID_USED");
      if (!mayHaveRun || !(await this.#isStored(turn))) throw error;
    }
  }

  /**
   * @param {Turn} turn
   * @returns {Promise<boolean>}
   */
  async #isStored({ runId }) {
    return ["ran", "queued"].includes(await this.#api.fateOf(this.threadId, runId));
  }

  /**
   * @param {Turn} turn
   * @returns {Message[]}
   */
  #historyWith({ messages = [], version }) {
    const before = version ?? [...this.conversation.messages.values()];
    const replaced = before.findIndex(({ id }) => id === messages[0]?.id);
    return [...(replaced < 0 ? before : before.slice(0, replaced)), ...messages];
  }

  /**
   * The stream is not kept open, since a browser has few connections. The run is picked up when it begins.
   * @param {Turn} turn
   * @param {OnAccepted} onAccepted
   */
  async #queue(turn, onAccepted) {
    const reading = new AbortController();
    try {
      const frames = await this.#post(turn, { busy: "queue" }, reading.signal);
      if (!frames || (await this.#isStored(turn))) return onAccepted("queued");
      for await (const { event } of frames) if (event.type === "RUN_ERROR") throw new NothingRan(event.message);
      throw new NothingRan(MOVED_ON);
    } finally {
      reading.abort();
    }
  }

  /**
   * @param {Turn} turn
   * @param {AsyncGenerator<Frame> | undefined} frames
   */
  async #run(turn, frames) {
    const { conversation } = this;
    const before = { messages: [...conversation.messages.values()], state: conversation.state };
    conversation.replace(this.#historyWith(turn));
    if (turn.state !== undefined) conversation.state = turn.state;
    await this.#guarded(() => this.#follow(frames));

    const { ending } = conversation;
    const isStored = await this.#isStored(turn).catch(() => true);
    if (!isStored) {
      conversation.replace(before.messages);
      Object.assign(conversation, { state: before.state, runId: this.thread?.lastRun?.id ?? "" });
    }
    if (isStored || this.thread) await this.#guarded(() => this.#settle());
    else this.#set("");
    if (!isStored) throw new NothingRan(ending?.message ?? MOVED_ON);
  }

  /** @param {Activity} activity */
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
      if (!this.#closing.signal.aborted) this.#fail(error);
    }
  }

  /** @param {unknown} error */
  #fail(error) {
    if (isRefusal(error, 404)) this.#listener.deleted();
    else this.#listener.failed(describe(error));
    // Each further try would be refused too, and be put on record.
    if (isRefusal(error, 403)) this.close();
  }

  /**
   * @template T
   * @param {() => Promise<T>} read
   * @returns {Promise<T>}
   */
  #patiently(read) {
    return patiently(read, () => {
      this.#closing.signal.throwIfAborted();
      this.#set("reconnecting");
    });
  }

  /** @returns {Promise<Thread>} */
  async #read() {
    this.#closing.signal.throwIfAborted();
    const thread = await this.#api.get(threadPath(this.threadId));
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
    const closed = new Promise((resolve) => signal.addEventListener("abort", resolve, { once: true }));
    this.conversation.ending = undefined;
    let lastEventId = "";
    const read = async () => {
      for await (const { event, id } of frames ?? (await this.#api.attach(this.threadId, lastEventId, signal))) {
        signal.throwIfAborted();
        lastEventId = id;
        this.conversation.apply(event);
        this.#hasMessages ||= event.type !== "RUN_STARTED";
        this.#listener.event(event);
        this.#set("running");
      }
    };
    for (; ; frames = undefined) {
      signal.throwIfAborted();
      await Promise.race([closed, read()]).catch((error) => mayPass(error) || Promise.reject(error));
      if (this.conversation.ending) return;
      this.#set("reconnecting");
      await pause();
    }
  }

  /** A stream tells only of its own run, so what is left to do comes from the thread. */
  async #settle() {
    const thread = (this.thread = await this.#patiently(() => this.#read()));
    this.agentId = thread.agentId;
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
      await pause(this.thread?.queuedRunIds?.length && this.status === "idle" ? POLL_MS / 3 : POLL_MS);
      if (!document.hidden) await this.#poll();
    }
  }

  async #poll() {
    if (this.isBusy || !(this.thread || this.#mayExist)) return;
    const changes = this.#changes;
    const found = await this.#read().catch((error) => error);
    if (changes !== this.#changes || this.#closing.signal.aborted) return;
    if (isRefusal(found, 401, 403) || (isRefusal(found, 404) && this.thread)) this.#fail(found);
    if (found instanceof Error) return;
    const gist = (/** @type {Thread | undefined} */ thread) => JSON.stringify([thread?.name, thread?.status, thread?.approvals, thread?.queuedRunIds]);
    if (!this.#isBehind(found) && gist(found) === gist(this.thread)) return;
    this.#set("loading");
    await this.#guarded(() => this.#settle());
  }
}
