// A slow Chat Completions server. To `TOOL ID` it says a few words and calls that tool; to the result it tells a story.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

const words = (stem, count) => Array.from({ length: count }, (_, index) => `${stem}${index} `);
export const OPENING = words("look", 8);
export const STORY = words("word", 24);

export async function startModel() {
  const model = {
    /** How many requests there have been about each id. */
    asked: new Map(),
    /** The ids whose stories stand still halfway. */
    held: new Set(),
    /** The ids about which a reply is being sent. */
    open: new Set(),
    stop: () => server.close().closeAllConnections(),
  };
  const server = createServer(async (request, response) => {
    const { messages } = await json(request).catch(() => ({}));
    if (!messages) return;
    const [tool, id] = messages.findLast(({ role }) => role === "user").content.split(/\s/);
    model.asked.set(id, (model.asked.get(id) ?? 0) + 1);
    model.open.add(id);
    response.on("close", () => model.open.delete(id));

    const head = { id: randomUUID(), object: "chat.completion.chunk", created: 1, model: "m" };
    const send = (delta, finish_reason) =>
      response.write(`data: ${JSON.stringify({ ...head, choices: [{ index: 0, delta: { role: "assistant", ...delta }, finish_reason }] })}\n\n`);
    const hasResult = messages.at(-1).role === "tool";
    response.writeHead(200, { "content-type": "text/event-stream" });
    for (const content of hasResult ? STORY : OPENING) {
      send({ content });
      do await sleep(100);
      while (content === "word11 " && model.held.has(id) && !response.closed);
    }
    const call = { name: tool, arguments: JSON.stringify({ [tool === "weather" ? "city" : "order"]: id }) };
    if (!hasResult) send({ tool_calls: [{ index: 0, id: randomUUID(), type: "function", function: call }] });
    send({}, hasResult ? "stop" : "tool_calls");
    response.end("data: [DONE]\n\n");
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  model.url = `http://127.0.0.1:${server.address().port}/v1`;
  return model;
}
