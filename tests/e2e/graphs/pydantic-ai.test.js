import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { testAnswers } from "../support/approvals.js";
import { Chat } from "../support/client.js";
import { gatewayCommand, startGateway } from "../support/gateway.js";
import { contents, customs, post, testConversation } from "./conversation.js";
import { startModel } from "./model.js";
import { startPydanticAi } from "./servers.js";

const world = {};
const approval = { approved: true };

const agent = (id, path, extra = "") => `
[agents.${id}]
kind = "ag-ui"
url = "${world.server.url}${path}"
server_tools = ["weather"]
${extra}
`;

before(async () => {
  world.model = await startModel();
  world.server = await startPydanticAi(world.model);
  const agents = [agent("current", "/agent"), agent("legacy", "/legacy"), agent("client-history", "/agent", 'history = "client"')];
  world.gateway = await startGateway(agents.join(""));
});
after(() => Promise.all([world.gateway?.stop(), world.server?.stop(), world.model.stop()]));

const open = (id = "current", config = {}) => new Chat(world.gateway.endpoint(id), config);
const lastRequest = async () => (await fetch(`${world.server.url}/last-request`)).json();

testConversation(world, { agent: "current", approval, refused: "Cancelled by user.", explode: "call explode {}" });

testAnswers("a tool that requires approval", { open, edits: true, tellsReason: true });

test("custom events pass", async () => {
  assert.deepEqual(customs(await open().say("call progress {}")), [{ name: "progress", value: { percent: 50 } }]);
});

test("the retired thinking events become reasoning", async () => {
  const chat = open("legacy");
  await chat.say("think");
  assert.deepEqual(chat.transcript, ["user: think", "reasoning: Seven squared.", "assistant: It is 49."]);
});

test("several approvals are answered in one run", async () => {
  const chat = open();
  const { interrupts } = await chat.say('call refund {"amount":40} + refund {"amount":7}');
  const resume = interrupts.map(({ id }, index) => ({ interruptId: id, status: "resolved", payload: { approved: !index } }));
  const results = contents(await chat.run({ resume }));
  assert.deepEqual(results.filter((result) => result.startsWith("refunded")), ["refunded 40"]);
  assert.equal(results.length, 2);
});

test("the server gets ids of the gateway's, the context, and unknown fields, but no control props", async () => {
  const chat = open();
  const context = [{ description: "page", value: "home" }];
  const messages = [{ id: "u1", role: "user", content: "hello", mood: "calm" }];
  await post(chat, { messages, context, forwardedProps: { plan: "free", model: "costly" }, tenantHint: 7 });
  const request = await lastRequest();
  assert.notEqual(request.threadId, chat.threadId);
  assert.deepEqual([request.messages, request.context, request.tenantHint], [messages, context, 7]);
  assert.deepEqual(request.forwardedProps, { plan: "free" });
});

test("an edit replaces the history that the server gets", async () => {
  const chat = open();
  await chat.say("one");
  chat.agent.setMessages([{ ...chat.messages[0], content: "edited" }]);
  await chat.run();
  assert.deepEqual(world.model.history, ["user: edited"]);
});

test("check --probe runs nothing and finds a wrong path", async () => {
  world.model.request = undefined;
  assert.equal((await gatewayCommand(agent("a", "/agent"), ["check", "--probe"])).status, 0);
  assert.equal(world.model.request, undefined);
  const { status, output } = await gatewayCommand(agent("a", "/elsewhere"), ["check", "--probe"]);
  assert.notEqual(status, 0);
  assert.match(output, /`url`/);
});

test("a resume that could not reach the server works once it is back", async () => {
  const chat = open();
  const { interrupts } = await chat.say('call refund {"amount":40}');
  await world.server.stop();
  assert.equal((await chat.resolve(interrupts[0], approval, { fails: true })).error.metadata.reason, "unreachable");
  await world.server.start();
  assert.deepEqual(contents(await chat.resolve(interrupts[0], approval)), ["refunded 40"]);
});
