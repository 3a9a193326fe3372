// Both run routes with both client generations, in front of the demo agent and of aimock as a chat model.
import assert from "node:assert/strict";
import { after, before, describe, test } from "node:test";
import { fileURLToPath } from "node:url";
import { Chat, clients, currentClient } from "../support/client.js";
import { routes, startGateway } from "../support/gateway.js";
import { eventually } from "../support/process.js";
import { startServer } from "../support/server.js";

const here = (path) => fileURLToPath(new URL(path, import.meta.url));
const roles = (chat) => chat.messages.map((message) => message.role);
const said = (chat) => chat.messages.filter(({ role }) => role === "user").map((message) => message.content);
const tools = [
  {
    name: "set_theme",
    description: "Sets the page's colour",
    parameters: { type: "object", properties: { colour: { type: "string" } }, required: ["colour"] },
  },
];

let model;
let gateway;

before(async () => {
  model = await startServer({
    command: here("../node_modules/.bin/llmock"),
    args: (port) => ["-h", "127.0.0.1", "-p", port, "-f", here("model-fixtures.json"), "--strict"],
    readyPath: "/health",
  });
  gateway = await startGateway(`
    [server]
    default_agent = "demo"

    [agents.demo]
    kind = "demo"

    [agents.model]
    kind = "openai-chat"
    url = "${model.url}/v1"
    model = "scripted"
  `);
});
after(() => Promise.all([gateway?.stop(), model?.stop()]));

/** The messages of the latest request that reached the model. */
async function modelSaw() {
  const journal = await (await fetch(`${model.url}/__aimock/journal`)).json();
  return journal.at(-1).body.messages;
}

async function storedMessages(chat) {
  return (await gateway.request("GET", `/v1/threads/${chat.threadId}/messages`)).body.messages;
}

function testAnyAgent(open, { route, client }) {
  test("turns build on each other, and the store holds what the client holds", async () => {
    const chat = open();
    await chat.say("hello");
    await chat.say("again");
    assert.deepEqual(roles(chat), ["user", "assistant", "user", "assistant"]);
    assert.deepEqual(await storedMessages(chat), chat.messages);
  });

  test("reasoning comes before the answer and may be sent back", async () => {
    const chat = open();
    const run = await chat.say("think");
    assert.ok(run.reasoning && run.text);
    await chat.say("hello");
    assert.deepEqual(roles(chat), ["user", "reasoning", "assistant", "user", "assistant"]);
  });

  test("a client tool makes the round trip", async () => {
    const chat = open();
    const run = await chat.say("tool", { tools });
    const [call] = run.calls;
    assert.equal(call.name, "set_theme");
    assert.equal(typeof JSON.parse(call.args).colour, "string");
    assert.deepEqual(run.last.outcome?.pendingToolCallIds, client === currentClient ? [call.id] : undefined);

    assert.match((await chat.answer(call.id, "teal", { tools })).text, /teal/);
    assert.deepEqual(roles(chat), ["user", "assistant", "tool", "assistant"]);
  });

  test("a stop is never a success, keeps the text so far and frees the thread", async () => {
    const chat = open();
    const cancel = () => gateway.request("POST", `/v1/threads/${chat.threadId}/cancel`);
    const onEvent = (event) => event.type === "TEXT_MESSAGE_START" && cancel();
    if (client === currentClient) {
      const run = await chat.say("slow", { onEvent });
      assert.equal(run.last.outcome.type, "cancelled");
      assert.equal((await storedMessages(chat))[1].content, run.text);
    } else if (route === routes[0]) {
      assert.equal((await chat.say("slow", { onEvent, fails: true })).error.code, "abort");
    } else {
      // This route's contract always has the cancelled outcome, which clients before 1.0 do not know.
      await assert.rejects(chat.say("slow", { onEvent }), /"outcome"/);
    }
    await chat.say("hello");
  });

  test("a disconnect frees the thread", async () => {
    const chat = open();
    await chat.say("slow", { abortOn: (event) => event.type === "TEXT_MESSAGE_CONTENT" });
    await eventually("the run to end", async () => {
      return (await gateway.request("GET", `/v1/threads/${chat.threadId}`)).body.status !== "running";
    });
    await chat.say("hello");
    assert.deepEqual(said(chat), ["slow", "hello"]);
  });

  test("a failure keeps its text, ends with RUN_ERROR and leaves the thread usable", async () => {
    const chat = open();
    const run = await chat.say("fail", { fails: true });
    assert.ok(run.text);
    assert.match(run.error.code, /^(GRAPH|AG_UI)_ERROR$/);
    await chat.say("hello");
  });

  test("a stale tab ends with every turn in the stored order", async () => {
    const fresh = open();
    await fresh.say("one");
    const stale = open({ threadId: fresh.threadId, initialMessages: fresh.messages });
    await fresh.say("two");
    await stale.say("three");
    assert.deepEqual(said(stale), ["one", "two", "three"]);
    assert.deepEqual(stale.messages, await storedMessages(stale));
  });

  test("an edit replaces the later turns", async () => {
    const chat = open();
    await chat.say("one");
    await chat.say("two");
    chat.agent.setMessages([{ ...chat.messages[0], content: "edited" }]);
    await chat.run();
    assert.deepEqual(roles(chat), ["user", "assistant"]);
    assert.deepEqual(await storedMessages(chat), chat.messages);
  });

  test("a new tab with nothing to say gets the thread", async () => {
    const chat = open();
    await chat.say("think");
    const tab = open({ threadId: chat.threadId });
    await tab.run();
    assert.deepEqual(tab.messages, chat.messages);
  });
}

function testDemo(open, { route }) {
  test("state goes both ways", async () => {
    const chat = open({ initialState: { counter: 4, theme: "dark" } });
    await chat.say("state");
    await chat.say("state");
    assert.deepEqual(chat.state, { counter: 6, theme: "dark" });
  });

  test("an interrupt is resolved or cancelled", async () => {
    const chat = open();
    const asked = await chat.say("approve");
    assert.equal(asked.interrupts[0].id === asked.input.runId, route === routes[1]);
    assert.doesNotMatch((await chat.resolve(asked.interrupts[0], { approved: true })).text, /not approved/i);
    assert.match((await chat.decline((await chat.say("approve")).interrupts[0])).text, /not approved/i);
  });
}

function testModel(open) {
  test("the model gets each turn once, with the context", async () => {
    const chat = open();
    await chat.say("one");
    await chat.say("two", { context: [{ description: "open order", value: "A-17" }] });
    const messages = await modelSaw();
    assert.deepEqual(messages.filter(({ role }) => role === "assistant").map((message) => message.content), ["Hello ✓"]);
    assert.match(JSON.stringify(messages), /open order.*A-17/);
  });

  test("a half-made tool call is withdrawn", async () => {
    const chat = open();
    const run = await chat.say("half", { tools, fails: true });
    assert.equal(run.calls.length, 1);
    assert.deepEqual(chat.messages.flatMap((message) => message.toolCalls ?? []), []);
    await chat.say("hello", { tools });
  });

  test("a refusal by the provider keeps its text to itself", async () => {
    const run = await open().say("limit", { fails: true });
    assert.equal(run.error.metadata.reason, "rate_limited");
    assert.doesNotMatch(JSON.stringify(run.events), /acct-17/);
  });
}

for (const route of routes) {
  for (const client of clients) {
    for (const [agent, testOwn] of [["demo", testDemo], ["model", testModel]]) {
      describe(`${agent} on ${route.name} with client ${client.version}`, () => {
        const open = (config) => new Chat(gateway.endpoint(agent, route), { client, ...config });
        testAnyAgent(open, { route, client });
        testOwn(open, { route, client });
      });
    }
  }
}
