// A run's trace, as Rotel, an OpenTelemetry collector, reads it.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { it } from "node:test";
import { stripVTControlCharacters } from "node:util";
import { Chat } from "../support/client.js";
import { startGateway } from "../support/gateway.js";
import { Child, freePort } from "../support/process.js";
import { pythonProgram } from "../support/server.js";

const SECRET = "private-words";

const mcpResults = {
  "server/discover": { supportedVersions: ["2026-07-28"], capabilities: { tools: {} } },
  "tools/list": { tools: [{ name: "look", inputSchema: { type: "object" }, annotations: { readOnlyHint: true } }] },
  "tools/call": { content: [{ type: "text", text: SECRET }] },
};

/** A model that calls one tool, that tool's server, and a guard that passes everything. */
async function answer(request, response) {
  if (request.method !== "POST") return response.writeHead(405).end();
  const body = await json(request);
  const reply = (value) => response.setHeader("content-type", "application/json").end(JSON.stringify(value));
  if (request.url.startsWith("/guard")) return reply({ action: "NONE" });
  if (request.url === "/mcp") {
    const result = { resultType: "complete", ttlMs: 0, cacheScope: "private", ...mcpResults[body.method] };
    return reply({ jsonrpc: "2.0", id: body.id, result });
  }
  const call = { index: 0, id: "c1", function: { name: "look", arguments: JSON.stringify({ for: SECRET }) } };
  const delta = body.messages.at(-1).role === "tool" ? { content: SECRET } : { tool_calls: [call] };
  const chunk = { choices: [{ index: 0, delta, finish_reason: "stop" }], usage: { prompt_tokens: 7, completion_tokens: 3 } };
  response.setHeader("content-type", "text/event-stream").end(`data: ${JSON.stringify(chunk)}\n\ndata: [DONE]\n\n`);
}

async function startCollector() {
  const script = "import sys, sysconfig; print(sysconfig.get_path('platlib'), sys.base_prefix, sep='\\n')";
  const [packages, python] = String(execFileSync(pythonProgram("COLLECTOR_PYTHON"), ["-c", script])).split("\n");
  const [http, grpc] = [`127.0.0.1:${await freePort()}`, `127.0.0.1:${await freePort()}`];
  const listeners = ["--otlp-http-endpoint", http, "--otlp-grpc-endpoint", grpc];
  const output = ["--exporter", "blackhole", "--debug-log", "traces", "--debug-log-verbosity", "detailed"];
  const child = new Child(join(packages, "rotel/rotel-agent"), ["start", ...listeners, ...output], {
    env: { LD_LIBRARY_PATH: join(python, "lib"), PYTHONHOME: python },
  });
  await child.waitFor("it listened", () => fetch(`http://${http}/`).then(Boolean, () => false));
  return { url: `http://${http}`, child };
}

function spansIn(log) {
  return stripVTControlCharacters(log).split(/Span #\d+/).slice(1).map((text) => {
    const field = (name) => new RegExp(`${name} *: *(.*)`).exec(text)?.[1].trim();
    return { text, trace: field("Trace ID"), parent: field("Parent ID"), id: field("\\n +ID"), name: field("Name") };
  });
}

it("a run is one trace, with its turns, calls and guards as children and none of its text", async (t) => {
  const server = createServer(answer).listen(0, "127.0.0.1");
  const [collector] = await Promise.all([startCollector(), once(server, "listening")]);
  const url = `http://127.0.0.1:${server.address().port}`;
  const gateway = await startGateway(`
    tracing.otlp_endpoint = "${collector.url}"
    mcp.shop.url = "${url}/mcp"
    guards.polite = { url = "${url}/guard", on = ["input"] }
    agents.chat = { url = "${url}/v1", model = "small", mcp = ["shop"], guards = ["polite"] }`);
  t.after(() => Promise.all([gateway.stop(), collector.child.stop(), server.close()]));

  const chat = new Chat(gateway.endpoint());
  assert.equal((await chat.say(SECRET)).text, SECRET);
  const { body } = await gateway.request("GET", `/v1/threads/${chat.threadId}/runs`);
  await gateway.stop("SIGTERM");
  const spans = await collector.child.waitFor("it had the run's span", () => {
    const found = spansIn(collector.child.output);
    return found.some(({ text }) => text.includes("agui.run_id")) && found;
  });

  const run = spans.find(({ name }) => name === "invoke_agent chat");
  const children = spans.filter(({ parent }) => parent === run.id);
  assert.deepEqual(children.map(({ name }) => name).sort(), ["chat small", "chat small", "execute_tool look", "guard polite"]);
  assert.deepEqual(spans.map(({ trace }) => trace), Array(5).fill(body.runs[0].traceId));
  assert.match(children.find(({ name }) => name === "chat small").text, /gen_ai.usage.input_tokens\D+7/);
  assert.doesNotMatch(collector.child.output, new RegExp(SECRET));
});
