// A signed-in caller who reads streams one event at a time. `server` is nginx or a replica.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { tokenFor } from "../e2e/support/tokens.js";

export class User {
  static async signIn(subject = randomUUID(), ...scopes) {
    return Object.assign(new User(), { headers: { authorization: `Bearer ${await tokenFor(subject, ...scopes)}` } });
  }

  request(server, method, path, { body, headers, signal } = {}) {
    headers = { ...this.headers, "content-type": "application/json", ...headers };
    return fetch(server.url + path, { method, headers, body: JSON.stringify(body), signal });
  }

  async get(server, path) {
    const response = await this.request(server, "GET", path);
    assert.equal(response.status, 200, path);
    return response.json();
  }

  /** Sends only the new turn, so any history comes from the store. */
  post(server, threadId, content, { agent = "puppet", query = "", signal } = {}) {
    const messages = [{ id: randomUUID(), role: "user", content }];
    const body = { threadId, runId: randomUUID(), protocolVersion: "1.0", messages };
    return this.request(server, "POST", `/v1/ag-ui/${agent}${query}`, { body, signal });
  }

  async run(...args) {
    return Stream.of(await this.post(...args));
  }

  async attach(server, threadId, headers) {
    return Stream.of(await this.request(server, "GET", `/v1/threads/${threadId}/events?protocolVersion=1.0`, { headers }));
  }

  async transcript(server, threadId) {
    const { messages } = await this.get(server, `/v1/threads/${threadId}/messages`);
    return messages.map(({ role, content }) => `${role}: ${content}`);
  }

  async status(server, threadId) {
    return (await this.get(server, `/v1/threads/${threadId}`)).status;
  }
}

export class Stream {
  events = [];
  comments = 0;
  lastEventId;
  #lines;

  static async of(response) {
    if (response.status !== 200) assert.fail(`HTTP ${response.status}: ${await response.text()}`);
    return new Stream(response);
  }

  constructor(response) {
    this.headers = response.headers;
    // Locks the body now: Node cancels an unlocked one when its response is garbage-collected.
    this.#lines = lines(response.body.pipeThrough(new TextDecoderStream()));
  }

  get text() {
    return this.events.map((event) => (event.type === "TEXT_MESSAGE_CONTENT" ? event.delta : "")).join("");
  }

  /** The outcome's type, or RUN_ERROR. */
  get ending() {
    const last = this.events.at(-1);
    return last?.outcome?.type ?? last?.type;
  }

  /** Reads one frame. False at the end of the body. */
  async #read() {
    for (;;) {
      const { value: line, done } = await this.#lines.next();
      if (done || line === "") return !done;
      if (line.startsWith("data:")) this.events.push(JSON.parse(line.slice("data:".length)));
      else if (line.startsWith("id:")) this.lastEventId = line.slice("id:".length).trim();
      else if (line.startsWith(":")) this.comments++;
    }
  }

  async untilText(text) {
    while (this.text !== text) assert.ok(await this.#read(), `the stream ended with "${this.text}", not "${text}"`);
  }

  /** Reads up to the first event that `matches`, and returns it. */
  async until(matches) {
    while (!this.events.some(matches)) assert.ok(await this.#read(), "the stream ended without the event");
    return this.events.find(matches);
  }

  async toEnd() {
    while (await this.#read());
    return this;
  }
}

async function* lines(text) {
  let unfinished = "";
  for await (const chunk of text) {
    const complete = (unfinished + chunk).split(/\r?\n/);
    unfinished = complete.pop();
    yield* complete;
  }
}
