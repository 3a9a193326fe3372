// The caller of one detached run, who comes back with Last-Event-ID whenever the stream breaks.
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { currentClient } from "../e2e/support/client.js";
import { eventually } from "../e2e/support/process.js";

const isTerminal = (event) => event?.type === "RUN_FINISHED" || event?.type === "RUN_ERROR";

export class Reader {
  id = randomUUID();
  /** The events from each RUN_STARTED on. */
  streams = [];
  /** The longest wait for an event in milliseconds, once the answer has begun. */
  longestGap = 0;
  connections = 0;
  #lastEventId = "none";
  #heardAt;

  /** `say` makes the message from the thread's id. */
  constructor(user, agent, say) {
    const messages = [{ id: "u", role: "user", content: say(this.id) }];
    Object.assign(this, { user, agent, input: { threadId: this.id, runId: "r", protocolVersion: "1.0", messages } });
  }

  get last() {
    return this.streams.at(-1)?.at(-1);
  }

  hears(text) {
    return eventually(`the reader hears "${text}"`, () => JSON.stringify(this.streams).includes(text));
  }

  /** Reads to the terminal event, from whichever server `pick` gives each time. */
  async follow(pick) {
    while (!isTerminal(this.last)) {
      await this.#connect(pick()).catch(() => {});
      if (!isTerminal(this.last)) await sleep(50);
    }
    return this;
  }

  async #connect(server) {
    const options = { body: this.input, headers: { "last-event-id": this.#lastEventId } };
    const response = await this.user.request(server, "POST", `/v1/ag-ui/${this.agent}?detach=true`, options);
    if (response.status !== 200) return response.body.cancel();
    this.connections++;
    let unfinished = "";
    for await (const chunk of response.body.pipeThrough(new TextDecoderStream())) {
      const frames = (unfinished + chunk).split("\n\n");
      unfinished = frames.pop();
      frames.forEach((frame) => this.#take(frame));
    }
  }

  #take(frame) {
    const data = /^data: ?(.*)$/m.exec(frame)?.[1];
    if (!data) return;
    this.#lastEventId = /^id: ?(.*)$/m.exec(frame)?.[1] ?? this.#lastEventId;
    const event = JSON.parse(data);
    if (event.type === "RUN_STARTED") this.streams.push([]);
    this.streams.at(-1).push(event);
    if (this.#heardAt) this.longestGap = Math.max(this.longestGap, performance.now() - this.#heardAt);
    if (this.#heardAt || event.type === "TEXT_MESSAGE_CONTENT") this.#heardAt = performance.now();
  }

  /** What the real client holds after all these streams. It throws if the last is not valid. */
  async messages() {
    const streams = [...this.streams];
    const body = () => streams.shift().map((event) => `data: ${JSON.stringify(event)}\n\n`).join("");
    const fetch = async () => new Response(body(), { headers: { "content-type": "text/event-stream" } });
    const client = new currentClient.HttpAgent({ url: "http://127.0.0.1", fetch, threadId: this.id, initialMessages: this.input.messages });
    const quietly = { onRunFailed: () => ({ stopPropagation: true }) };
    while (streams.length > 0) await client.runAgent({ runId: "r" }, streams.length > 1 ? quietly : undefined);
    return client.messages;
  }
}

export const transcriptOf = (messages) =>
  messages.map(({ role, content, toolCalls = [] }) => `${role}: ${content ?? ""}${toolCalls.map((call) => call.function.name).join()}`);
