// Answers that hold more than text and calls, as both generations of the real client take them.
import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { after, before, describe, test } from "node:test";
import { Chat, clients } from "../support/client.js";
import { startGateway } from "../support/gateway.js";
import { modelAgents, weatherTool } from "./kinds.js";

const PNG = "iVBORw0KGgoAAAANSUhEUg==";
const URL = "https://example.com/oslo";
const replies = [];
const server = createServer((request, response) => {
  const frames = replies.shift().map((frame) => `data: ${JSON.stringify(frame)}\n\n`);
  request.resume().on("end", () => response.writeHead(200, { "content-type": "text/event-stream" }).end(frames.join("")));
});
let gateway;

before(async () => {
  await once(server.listen(0, "127.0.0.1"), "listening");
  gateway = await startGateway(modelAgents(`http://127.0.0.1:${server.address().port}`, "m"));
});
after(() => Promise.all([gateway?.stop(), server.close()]));

const deltas = (...list) => [...list.map((delta) => ({ choices: [{ delta }] })), { choices: [{ finish_reason: "stop" }] }];
const blocks = (stop_reason, ...list) => [
  ...list.flatMap((content_block) => [{ type: "content_block_start", content_block }, { type: "content_block_stop" }]),
  { type: "message_delta", delta: { stop_reason } },
  { type: "message_stop" },
];
const search = (id) => ({ type: "server_tool_use", id, name: "web_search", input: { query: "q" } });
const found = (id) => ({ type: "web_search_tool_result", tool_use_id: id, content: [] });

/** What a new tab shows after it has reloaded the thread. */
async function reloaded(kind, client, chat) {
  const tab = new Chat(gateway.endpoint(kind), { client, threadId: chat.threadId });
  await tab.run();
  return tab.transcript;
}

for (const client of clients) {
  describe(`client ${client.version}`, () => {
    test("shows sources and an image, through a later turn and a reload", async () => {
      const images = [{ image_url: { url: `data:image/png;base64,${PNG}` } }];
      replies.push(deltas({ content: "Oslo.", annotations: [{ url: URL }] }, { images }), deltas({ content: "Yes." }));
      const chat = new Chat(gateway.endpoint("openai-chat"), { client });
      await chat.say("Where?");
      await chat.say("Really?");
      const [image, { sources }] = chat.messages.filter(({ role }) => role === "activity").map(({ content }) => content);
      assert.deepEqual([image.source.value, sources], [PNG, [{ url: URL }]]);
      assert.deepEqual(await reloaded("openai-chat", client, chat), chat.transcript);
    });

    test("ends with reasoning where text turns out to have been that", async () => {
      replies.push(deltas({ content: "Three and four" }, { content: "</think>" }, { content: "Seven." }));
      const chat = new Chat(gateway.endpoint("openai-chat"), { client });
      await chat.say("Sum?");
      assert.deepEqual(chat.transcript, ["user: Sum?", "reasoning: Three and four", "assistant: Seven."]);
    });

    test("sees a result for a paused search and for a deferred one", async () => {
      const own = { type: "tool_use", id: "own", name: weatherTool.name, input: { city: "Oslo" } };
      replies.push(
        blocks("pause_turn", search("paused")),
        blocks("tool_use", found("paused"), search("deferred"), own),
        blocks("end_turn", found("deferred"), { type: "text", text: "Sunny." }),
      );
      const chat = new Chat(gateway.endpoint("anthropic"), { client });
      await chat.say("Weather?", { tools: [weatherTool] });
      await chat.answer("own", "23 degrees", { tools: [weatherTool] });
      const calls = chat.messages.flatMap(({ toolCalls = [] }) => toolCalls.map(({ id }) => id));
      const answered = chat.messages.flatMap(({ toolCallId }) => toolCallId ?? []);
      assert.deepEqual([calls, answered], [["paused", "own", "deferred"], calls]);
    });
  });
}
