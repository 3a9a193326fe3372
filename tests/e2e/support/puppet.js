// A Chat Completions server whose answers the test writes piece by piece, so "in mid-run" needs no clock.
import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { eventually } from "./process.js";

class Reply {
  closed = false;
  #response;

  constructor(headers, body, response) {
    this.headers = headers;
    this.messages = body.messages;
    this.#response = response.on("close", () => (this.closed = true));
    response.writeHead(200, { "content-type": "text/event-stream" }).flushHeaders();
  }

  #write(choice) {
    this.#response.write(`data: ${JSON.stringify({ choices: [{ index: 0, ...choice }] })}\n\n`);
  }

  send(delta) {
    this.#write({ delta });
    return this;
  }

  say(content) {
    return this.send({ content });
  }

  /** A frame that is not a delta. */
  frame(members) {
    this.#response.write(`data: ${JSON.stringify({ choices: [], ...members })}\n\n`);
    return this;
  }

  finish(reason = "stop") {
    this.#write({ delta: {}, finish_reason: reason });
    this.#response.end("data: [DONE]\n\n");
  }
}

export async function startPuppet() {
  const unclaimed = [];
  const server = createServer(async (request, response) => {
    unclaimed.push(new Reply(request.headers, await json(request), response));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");

  return {
    /** The TOML table of an agent in front of this server. */
    agent: (id) => `
      [agents.${id}]
      kind = "openai-chat"
      url = "http://127.0.0.1:${server.address().port}/v1"
      model = "puppet"
    `,
    /** Waits for the request whose last message is `content`, or matches it. */
    replyTo: (content) =>
      eventually(`the upstream to be asked "${content}"`, () => {
        const fits = (last) => (content instanceof RegExp ? content.test(last) : last === content);
        const index = unclaimed.findIndex((reply) => fits(reply.messages.at(-1).content));
        return index >= 0 && unclaimed.splice(index, 1)[0];
      }),
    stop() {
      server.close();
      server.closeAllConnections();
    },
  };
}
