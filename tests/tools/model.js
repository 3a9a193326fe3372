// A Chat Completions server that does as it is told. Each line `name {arguments}` of the user's is a call, and results
// are repeated as `got: one | other`.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";

const textOf = ({ content }) => (Array.isArray(content) ? content.map((part) => part.text ?? part.type).join(" ") : content);

function answer(messages) {
  const results = messages.slice(messages.findLastIndex(({ role }) => role === "assistant") + 1);
  if (results[0].role === "tool" && results.at(-1).role === "tool") return { content: `got: ${results.map(textOf).join(" | ")}` };
  const [text] = textOf(messages.at(-1)).split("\n\n# Caller data");
  if (text.includes("Write a title")) return { content: "A fine title" };
  const calls = [...text.matchAll(/^([\w-]+) (\{.*)$/gm)].map(([, name, args], index) => ({ index, id: randomUUID(), function: { name, arguments: args } }));
  return calls.length > 0 ? { tool_calls: calls } : { content: `re: ${text}` };
}

export async function startModel() {
  const model = {
    requests: [],
    /** Requests for which this is true get their answer, but never its end. */
    hangsOn: () => false,
    /** Requests for which this is true get a 500. */
    failsOn: () => false,
  };
  const server = createServer(async (request, response) => {
    const body = await json(request);
    model.requests.push(body);
    if (model.failsOn(body)) return response.writeHead(500).end();
    const write = (choice) => response.write(`data: ${JSON.stringify({ choices: [{ index: 0, ...choice }] })}\n\n`);
    response.writeHead(200, { "content-type": "text/event-stream" });
    write({ delta: answer(body.messages) });
    if (model.hangsOn(body)) return;
    write({ delta: {}, finish_reason: "stop" });
    response.end("data: [DONE]\n\n");
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return Object.assign(model, {
    agent: (id, keys) => `[agents.${id}]\nurl = "http://127.0.0.1:${server.address().port}/v1"\nmodel = "m"\n${keys}`,
    stop: () => server.close().closeAllConnections(),
  });
}

export const rule = (agent, tools, keys) => `[[agents.${agent}.tool_rules]]\ntools = ${JSON.stringify(tools)}\n${keys}`;
