// A server of revision 2026-07-28, on the official Python SDK.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { fileURLToPath } from "node:url";
import { modelAgents, modelKinds } from "../e2e/models/kinds.js";
import { Chat, clients } from "../e2e/support/client.js";
import { startGateway } from "../e2e/support/gateway.js";
import { eventually, tempFolder } from "../e2e/support/process.js";
import { startServer } from "../e2e/support/server.js";
import { jwt, tokenFor } from "../e2e/support/tokens.js";
import { rule, startModel } from "./model.js";
import { startShop } from "./servers.js";

let shop, model, aimock, gateway, headers;
const chatWith = (agent = "chat", config) => new Chat(gateway.endpoint(agent), { headers, ...config });

function startAimock() {
  const calls = (kind) => [{ name: "get_weather", arguments: { city: kind } }, { name: "refund", arguments: { order: kind } }];
  const fixtures = modelKinds.flatMap((kind) => [
    { match: { userMessage: kind, hasToolResult: false }, response: { toolCalls: calls(kind) } },
    { match: { userMessage: kind, hasToolResult: true }, response: { content: "All done." } },
  ]);
  const file = join(tempFolder(), "fixtures.json");
  writeFileSync(file, JSON.stringify({ fixtures }));
  return startServer({
    command: fileURLToPath(new URL("../e2e/node_modules/.bin/llmock", import.meta.url)),
    args: (port) => ["-h", "127.0.0.1", "-p", port, "-f", file, "--strict"],
    readyPath: "/health",
  });
}

before(async () => {
  [shop, model, aimock] = await Promise.all([startShop(), startModel(), startAimock()]);
  const config = `
    ${jwt.config}
    ${shop.table}
    identity = { mode = "header" }
    ${model.agent("chat", 'mcp = ["shop"]')}
    ${rule("chat", ["book", "ship"], 'action = "allow"')}
    ${modelAgents(aimock.url, "mock", "", 'mcp = ["shop"]')}
  `;
  gateway = await startGateway(config, { env: jwt.env });
  headers = { authorization: `Bearer ${await tokenFor("alice")}` };
});
after(() => Promise.all([gateway?.stop(), shop?.stop(), model?.stop(), aimock?.stop()]));

for (const kind of modelKinds) {
  test(`${kind}: one call runs at once and the other after its approval`, async () => {
    const chat = chatWith(kind);
    const paused = await chat.say(kind);
    assert.deepEqual(paused.results.map(({ content }) => JSON.parse(content)), [{ city: kind, degrees: 23 }]);
    assert.deepEqual(await shop.did(kind), [`weather ${kind}`]);

    const resumed = await chat.resolve(paused.interrupts[0], { approved: true });
    assert.deepEqual([resumed.results[0].content, resumed.text], [`refunded ${kind}`, "All done."]);
    assert.deepEqual(await shop.did(kind), [`weather ${kind}`, `refund ${kind}`]);
  });
}

for (const client of clients) {
  test(`client ${client.version} ends with the thread that is stored`, async () => {
    const chat = chatWith("chat", { client });
    await chat.say("whoami {}");
    await chat.say("thanks");
    assert.deepEqual(chat.transcript.slice(1, 4), ["assistant: whoami({})", "tool: alice", "assistant: got: alice"]);
    const { body } = await gateway.request("GET", `/v1/threads/${chat.threadId}/messages`, undefined, headers);
    assert.deepEqual(body.messages.map(({ id }) => id), chat.messages.map(({ id }) => id));
  });
}

test("an image reaches the model and the page", async () => {
  const run = await chatWith().say("photo {}");
  assert.equal(run.results[0].content[0].source.mimeType, "image/png");
  assert.match(JSON.stringify(model.requests.at(-1).messages), /data:image\/png;base64,iVBOR/);
});

test("arguments that the server refuses are the model's to mend", async () => {
  const run = await chatWith().say('get_weather {"town":"Oslo"}');
  assert.match(run.text, /^got: .*city/s);
});

test("progress reaches the page, and a stop reaches the tool", async () => {
  const chat = chatWith();
  const stop = () => gateway.request("POST", `/v1/threads/${chat.threadId}/cancel`, {}, headers);
  const run = await chat.say('ship {"order":"o-1"}', { onEvent: ({ name }) => name === "tool_progress" && stop() });
  assert.deepEqual(run.all("CUSTOM")[0].value, { progress: 1, total: 2, message: "packed", toolCallId: run.calls[0].id });
  await eventually("the tool to be cancelled", async () => (await shop.did("cancelled o-1")).length === 1);
});

test("a tool that appears is offered", async () => {
  const chat = chatWith();
  await chat.say("unlock {}");
  assert.equal((await chat.say("treasure {}")).text, "got: gold");
});

test("a question is answered after the gateway has been killed", async () => {
  const chat = chatWith();
  const [question] = (await chat.say('book {"flight":"f-1"}')).interrupts;
  assert.deepEqual([question.message, question.responseSchema.required], ["Which seat?", ["seat"]]);
  await gateway.restart("SIGKILL");
  assert.equal((await chat.resolve(question, { seat: "4A" })).text, "got: booked 4A on f-1");
  assert.deepEqual(await shop.did("f-1"), ["book f-1 4A"]);
});

test("a question is answered after the server has lost its state", async () => {
  const chat = chatWith();
  const [question] = (await chat.say('book {"flight":"f-2"}')).interrupts;
  await shop.stop();
  await shop.start();
  assert.equal((await chat.resolve(question, { seat: "9C" })).text, "got: booked 9C on f-2");
});

test("a question that is cancelled books nothing", async () => {
  const chat = chatWith();
  const [question] = (await chat.say('book {"flight":"f-3"}')).interrupts;
  assert.match((await chat.decline(question)).text, /^got: Error/);
  assert.deepEqual(await shop.did("f-3"), []);
});
