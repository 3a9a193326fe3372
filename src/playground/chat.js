// The chat screen: one thread, its message box and its inspector.

import { describe, isRefusal, operatorsThreadPath, patiently, threadPath } from "./api.js";
import { Composer } from "./composer.js";
import { newId } from "./conversation.js";
import { byId, followingEnd, say } from "./dom.js";
import { EventLog, clearEvents, showFigures } from "./inspector.js";
import { Markdown } from "./markdown.js";
import { Media } from "./media.js";
import { showNotices } from "./notices.js";
import { Outbox } from "./outbox.js";
import { navigate, setPlace } from "./place.js";
import { Prompts } from "./prompts.js";
import { ThreadRecord } from "./record.js";
import { NothingRan, Session } from "./session.js";
import { titleOf } from "./threads.js";
import { RunList } from "./timeline.js";
import { Transcript, sizeOf } from "./transcript.js";
import { TurnSettings } from "./turn-settings.js";

/** @typedef {import("./composer.js").Draft} Draft */
/** @typedef {import("./conversation.js").Message} Message */
/** @typedef {import("./outbox.js").Parcel} Parcel */
/** @typedef {import("./session.js").Turn} Turn */

const agentPicker = byId("agent", HTMLSelectElement);
const stopButton = byId("stop", HTMLButtonElement);
const suggestions = byId("suggestions", HTMLDivElement);
const scroller = byId("scroller", HTMLDivElement);
const list = byId("transcript", HTMLOListElement);

export class Chat {
  #record = new ThreadRecord();
  #warnings = this.#record.warnings();
  #problem = "";
  #isDrawPending = false;
  #settings = new TurnSettings(() => this.report(""));
  #runs = new RunList(byId("runs", HTMLElement));
  #api;
  #listing;
  #threads;
  #session;
  #composer;
  #outbox;
  #prompts;
  #transcript;

  /**
   * @param {import("./api.js").Api} api
   * @param {import("./api.js").Listing} listing
   * @param {import("./threads.js").ThreadList} threads
   * @param {import("./accounts.js").Accounts} accounts
   */
  constructor(api, listing, threads, accounts) {
    this.#api = api;
    this.#listing = listing;
    this.#threads = threads;
    this.#prompts = new Prompts(accounts, (turn) => this.#act(turn));
    const media = new Media(api);
    this.#session = this.#newSession(newId());
    this.#outbox = new Outbox(api, (parcel, fate) => {
      if (fate === "absent" || fate === "no thread") this.#giveBack(parcel, fate === "no thread", "The gateway does not have the message.");
      this.#drawSoon();
    });
    this.#composer = new Composer(media, {
      confirm: ({ edits }) => !edits || this.#maySetAside(edits),
      send: (attempt, draft) => this.#say(attempt, draft),
      changed: () => this.report(""),
      failed: (problem) => this.report(problem),
    });
    this.#transcript = new Transcript(list, { markdown: new Markdown(api, scroller), media }, {
      edit: (question) => this.#composer.edit(question),
      regenerate: (answer) => this.#regenerate(answer),
      rate: ({ id }, feedback) => api.call("PUT", `${threadPath(this.#session.threadId)}/messages/${encodeURIComponent(id)}/feedback`, feedback),
      goOnFrom: ({ key }) => this.#composer.goOnFrom(key),
    });
    this.#onClick(byId("rename", HTMLElement), () => this.#rename());
    this.#onClick(byId("delete", HTMLElement), () => this.#delete());
    this.#onClick(byId("dismiss", HTMLElement), () => this.focus());
    this.#onClick(stopButton, () => {
      this.focus();
      return api.call("POST", `${threadPath(this.#session.threadId)}/cancel`);
    });
    for (const suggestion of suggestions.children) {
      const text = suggestion.textContent;
      this.#onClick(suggestion, () => this.#say({ runId: newId(), message: { id: newId(), role: "user", content: text } }, { text, attachments: [] }));
    }
    this.#outbox.review();
  }

  /**
   * @param {string | null} threadId `null` for a new thread.
   * @param {boolean} takesDraftAlong
   */
  show(threadId, takesDraftAlong = false) {
    this.close();
    const session = (this.#session = this.#newSession(threadId ?? newId()));
    this.#setRecord(new ThreadRecord());
    this.#problem = "";
    this.#transcript.clear();
    clearEvents();
    this.#threads.mark(session.threadId);
    this.#composer.turnTo(threadId ?? "", takesDraftAlong);
    if (threadId) session.open(() => this.#reviewIfAnothers(session));
    this.#draw();
    this.focus();
  }

  close() {
    this.#session.close();
    this.#threads.mark("");
  }

  focus() {
    this.#composer.focus();
  }

  /** @param {string} problem Stays until the user does something, or dismisses it. */
  report(problem) {
    this.#problem = problem;
    this.#drawSoon();
  }

  /**
   * An operator reads another caller's thread on the operators' route. The owner's route would refuse, and note that.
   * @param {Session} session
   */
  async #reviewIfAnothers(session) {
    const { operator, caller } = this.#listing;
    if (!operator) return;
    if (!this.#threads.has(session.threadId)) await this.#threads.refresh();
    // With no sign-in, the operator's list has everybody's threads.
    if (caller !== "anonymous" && this.#threads.has(session.threadId)) return;
    const thread = await this.#api.get(operatorsThreadPath(session.threadId)).catch((error) => (isRefusal(error, 404) ? { caller } : Promise.reject(error)));
    if (thread.caller !== caller && session === this.#session) navigate({ view: "thread", id: session.threadId }, "replace");
  }

  /**
   * @param {string} threadId
   * @returns {Session}
   */
  #newSession(threadId) {
    let log = new EventLog(false);
    const session = new Session(this.#api, threadId, agentPicker.value, {
      changed: () => this.#drawSoon(),
      failed: (problem) => this.report(problem),
      streamBegan: (isReplay) => (log = new EventLog(isReplay)),
      event: (event) => {
        log.add(event);
        if (event.type === "RUN_STARTED") this.#threads.refresh();
      },
      settled: (thread) => {
        log.endAs(thread.lastRun);
        showFigures(thread.lastRun?.figures);
        this.#threads.update(thread);
        if (this.#composer.dropIfRun(thread.lastRun?.id)) this.#adopt(session);
        this.#outbox.review();
        this.#readRecord(session);
      },
      deleted: () => this.#leaveDeleted(threadId),
    });
    return session;
  }

  /** @param {string} threadId */
  #leaveDeleted(threadId) {
    this.#threads.remove(threadId);
    setPlace({});
    this.show(null, true);
    this.report("That thread has been deleted, or never was.");
    this.#outbox.review();
  }

  /** @param {Session} session */
  async #readRecord(session) {
    const { thread } = session;
    const path = threadPath(session.threadId);
    const isWanted = () => session === this.#session && session.thread === thread;
    const read = async () => (isWanted() ? ThreadRecord.read(this.#api, path, this.#api.get(`${path}/runs`, { limit: "100" })) : undefined);
    // The next poll tells of a thread that has gone, and of a token that has expired.
    const record = await patiently(read).catch(() => undefined);
    if (record && isWanted()) this.#setRecord(record);
  }

  /** @param {ThreadRecord} record */
  #setRecord(record) {
    [this.#record, this.#warnings] = [record, record.warnings()];
    this.#runs.show(record.runs, record.runs[0]?.id);
    this.#drawSoon();
  }

  #drawSoon() {
    if (!this.#isDrawPending) requestAnimationFrame(() => this.#draw());
    this.#isDrawPending = true;
  }

  #draw() {
    this.#isDrawPending = false;
    const { status, conversation, thread, isBusy, agentId } = this.#session;
    const agent = this.#listing.agents.find(({ id }) => id === agentId);
    const { draft, key } = this.#composer;
    const version = this.#record.versions.find(({ key }) => key === draft.version);
    if (agent) agentPicker.value = agent.id;
    byId("title", HTMLElement).textContent = thread ? titleOf(thread) : "New thread";
    byId("endpoint", HTMLElement).textContent = agent ? `POST /v1/ag-ui/${agent.id}` : "";
    byId("agent-name", HTMLElement).textContent = agent?.name ?? "";
    byId("agent-description", HTMLElement).textContent = agent?.description ?? "";
    byId("thread-actions", HTMLElement).hidden = !thread;
    const badge = byId("status", HTMLElement);
    if (badge.dataset.status !== status) badge.textContent = badge.dataset.status = status;
    suggestions.hidden = agent?.capabilities.identity.type !== "demo";
    stopButton.hidden = status !== "running";
    say(byId("problem", HTMLElement), this.#problem);
    this.#composer.allow({ canSend: Boolean(agent), canAttach: Boolean(agent?.capabilities.multimodal.input.file), willQueue: status === "running" });
    this.#settings.show(key, conversation.state);
    list.classList.toggle("can-rewind", Boolean(agent?.capabilities.custom.rewind) && !isBusy && status !== "paused" && !version);
    followingEnd(scroller, () => {
      const entries = [...conversation.messages.values()].map((message) => (
        { message, details: this.#record.detailsOf(message.id), warnings: this.#warnings.get(message.id) }
      ));
      this.#transcript.show(version?.all ?? entries, version ? [] : this.#record.versions);
      const inOutbox = this.#outbox.show(this.#session);
      byId("welcome", HTMLElement).hidden = entries.length + inOutbox > 0 || isBusy;
      this.#prompts.show(this.#session);
      showNotices(this.#session, this.#record, inOutbox, { retry: () => this.#retry(), withdraw: (id) => this.#withdraw(id) });
    });
  }

  /**
   * @param {Omit<Turn, "tools" | "state">} turn
   * @param {import("./session.js").OnAccepted} onAccepted
   */
  async #send(turn, onAccepted = () => {}) {
    const [session, edit, { key }] = [this.#session, this.#settings.edit, this.#composer];
    this.report("");
    this.focus();
    const sending = session.send({ ...turn, ...this.#settings.read() }, (how) => {
      onAccepted(how);
      this.#adopt(session);
    });
    this.#settings.setEdit(key, undefined);
    this.#draw();
    scroller.scrollTop = scroller.scrollHeight;
    try {
      await sending;
    } catch (error) {
      if (edit !== undefined) this.#settings.setEdit(session === this.#session ? this.#composer.key : key, edit);
      throw error;
    }
  }

  /**
   * Puts a thread that the store now has into the address.
   * @param {Session} session
   */
  #adopt(session) {
    this.#threads.refresh();
    if (session !== this.#session || document.body.dataset.view !== "chat") return;
    setPlace({ thread: session.threadId });
    this.#composer.turnTo(session.threadId, true);
    this.#threads.mark(session.threadId);
    this.#drawSoon();
  }

  /**
   * Sends a new message or an edit.
   * @param {{ runId: string, message: Message }} attempt
   * @param {Draft} draft
   */
  async #say({ runId, message }, draft) {
    const session = this.#session;
    /** @type {Parcel} */
    const parcel = { threadId: session.threadId, opensThread: !this.#composer.key, runId, message, draft, stage: "sending" };
    this.#outbox.add(parcel);
    try {
      const version = this.#record.versions.find(({ key }) => key === draft.version)?.all.map((stored) => stored.message);
      if (draft.version && !version) throw new Error("That version is not at hand.");
      await this.#send({ runId, messages: [message], version }, (stage) => this.#outbox.advance(parcel, stage));
      if (parcel.stage === "ran") this.#outbox.remove((other) => other === parcel);
    } catch (error) {
      this.#outbox.remove((other) => other === parcel);
      this.#giveBack(parcel, false, describe(error));
    }
    this.#drawSoon();
  }

  /**
   * @param {Parcel} parcel
   * @param {boolean} hasNoThread
   * @param {string} why
   */
  #giveBack({ threadId, opensThread, draft }, hasNoThread, why) {
    const isOpen = threadId === this.#session.threadId;
    const key = isOpen ? this.#composer.key : opensThread || hasNoThread ? "" : threadId;
    this.#composer.restore(key, isOpen || key ? draft : { text: draft.text, attachments: draft.attachments });
    const where = key === this.#composer.key ? "" : key ? " It is back in the box of its thread." : " It is back in the box of a new thread.";
    this.report(`Not sent. ${why}${where}`);
  }

  /**
   * Sends a turn that has no draft.
   * @param {Pick<Turn, "messages" | "resume">} turn
   * @param {() => void} [ifNothingRan]
   */
  async #act(turn, ifNothingRan) {
    const session = this.#session;
    try {
      await this.#send({ ...turn, runId: newId() });
    } catch (error) {
      if (session !== this.#session) return;
      if (error instanceof NothingRan && ifNothingRan) ifNothingRan();
      else this.report(`Not sent. ${describe(error)}`);
    }
  }

  /**
   * Asks first where more than one plain answer would leave the conversation.
   * @param {string} questionId
   * @returns {boolean}
   */
  #maySetAside(questionId) {
    const messages = [...this.#session.conversation.messages.values()];
    const later = messages.slice(messages.findIndex(({ id }) => id === questionId) + 1);
    const hasTools = later.some(({ role }) => role === "tool");
    if (!hasTools && !later.some(({ role }) => role === "user")) return true;
    const effects = hasTools ? " What the tools have done is not undone, and the agent may call them again." : "";
    return confirm(`This sets aside ${sizeOf(later)}.${effects} You can go back to them.`);
  }

  /** @param {Message} [answer] By default the last. */
  #regenerate(answer) {
    const messages = [...this.#session.conversation.messages.values()];
    const question = messages.slice(0, answer && messages.indexOf(answer)).findLast(({ role }) => role === "user");
    if (question && this.#maySetAside(question.id)) this.#act({ messages: [question] });
  }

  /** Goes on from the last result where it can, so that no tool runs again. */
  #retry() {
    const last = [...this.#session.conversation.messages.values()].findLast(({ role }) => role === "user" || role === "tool");
    if (last) this.#act({ messages: [last] }, last.role === "tool" ? () => this.#regenerate() : undefined);
  }

  /** @param {string} approvalId */
  #withdraw(approvalId) {
    this.#api.call("DELETE", `v1/approvals/${encodeURIComponent(approvalId)}`).catch((error) => this.report(describe(error)));
  }

  async #rename() {
    const { thread } = this.#session;
    const name = thread && prompt("Name of the thread", titleOf(thread));
    if (!thread || name === null || name === undefined) return;
    this.#threads.update(Object.assign(thread, await this.#api.call("PATCH", threadPath(thread.id), { name })));
    this.#draw();
  }

  async #delete() {
    const { thread } = this.#session;
    if (!thread || !confirm(`Delete "${titleOf(thread)}"?`)) return;
    await this.#api.call("DELETE", threadPath(thread.id));
    this.#outbox.remove(({ threadId }) => threadId === thread.id);
    this.#threads.remove(thread.id);
    if (this.#session.threadId === thread.id) navigate({});
  }

  /**
   * @param {Element} node
   * @param {() => unknown} action
   */
  #onClick(node, action) {
    node.addEventListener("click", () => {
      this.report("");
      Promise.resolve(action()).catch((error) => this.report(describe(error)));
    });
  }
}
