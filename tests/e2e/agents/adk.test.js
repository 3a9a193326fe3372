// A real `adk api_server` behind the gateway.
import assert from "node:assert/strict";
import { once } from "node:events";
import { mkdirSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { fileURLToPath } from "node:url";
import { testAnswers } from "../support/approvals.js";
import { Chat, clients } from "../support/client.js";
import { gatewayCommand, startGateway } from "../support/gateway.js";
import { eventually, tempFolder } from "../support/process.js";
import { pythonProgram, startServer } from "../support/server.js";
import { secondTab } from "../support/tabs.js";

const env = { ADK_TOKEN: "adk-token", WRONG_TOKEN: "wrong", ANA_KEY: "a".repeat(32), BO_KEY: "b".repeat(32), CY_KEY: "c".repeat(32) };
const subjects = { ANA_KEY: "shop/ana", BO_KEY: "shop/bo", CY_KEY: "cy" };
const signedIn = (key) => ({ headers: { authorization: `Bearer ${key}` } });
const issuer = createServer((request, response) =>
  response.setHeader("content-type", "application/json").end('{"access_token": "granted", "token_type": "Bearer"}'),
);
let adk;
let gateway;

const agent = (name, app, keys = 'api_key_env = "ADK_TOKEN"') =>
  `[agents.${name}]\nkind = "adk"\nurl = "${adk.url}"\ngraph = "${app}"\n${keys}\n`;
const open = (config, name = "assistant") => new Chat(gateway.endpoint(name), { ...signedIn(env.ANA_KEY), ...config });

before(async () => {
  await once(issuer.listen(0, "127.0.0.1"), "listening");
  const OAUTH_ISSUER = `http://127.0.0.1:${issuer.address().port}`;
  const home = tempFolder();
  mkdirSync(join(home, ".adk"));
  writeFileSync(join(home, ".adk/config.json"), '{"telemetry": false}');
  adk = await startServer({
    command: pythonProgram("AGENTS_PYTHON", "adk"),
    args: (port) => [
      ...["api_server", "--host", "127.0.0.1", "--port", port, "--no-reload", "--no_use_local_storage"],
      fileURLToPath(new URL("adk_apps", import.meta.url)),
    ],
    readyPath: "/health",
    env: { HOME: home, NO_GCE_CHECK: "true", ADK_API_TOKEN: env.ADK_TOKEN, OAUTH_ISSUER },
  });
  const users = Object.entries(subjects).map(([key, subject]) => `[[auth.api_keys]]\nsubject = "${subject}"\nkey_env = "${key}"\n`);
  const apps = ["assistant", "team", "flow", "delegating"].map((app) => agent(app, app));
  gateway = await startGateway([...users, ...apps].join(""), { env });
});
after(() => Promise.all([gateway?.stop(), adk?.stop("SIGKILL"), issuer.close()]));

test("text arrives once, and the session holds each turn once", async () => {
  const chat = open();
  const run = await chat.say("hello");
  assert.deepEqual(run.all("TEXT_MESSAGE_CONTENT").map(({ delta }) => delta), ["Hello", ", wörld", "!"]);
  assert.deepEqual(run.last.usage.map(({ inputTokens, outputTokens }) => [inputTokens, outputTokens]), [[10, 3]]);
  const image = { type: "image", source: { type: "data", mimeType: "image/png", value: "iVBORw0KGgo=" } };
  assert.equal((await chat.say([image, { type: "text", text: "log" }])).text, "hello | image/png | log");
});

test("with default settings, people who are not signed in never share a note", async (t) => {
  const plain = await startGateway(agent("assistant", "assistant"), { env });
  t.after(() => plain.stop());
  const visitor = async () => signedIn((await plain.request("POST", "/v1/visitors")).body.token);
  const homeOf = async (config) => JSON.parse((await new Chat(plain.endpoint(), config).say("state")).results[0].content)["user:home"];
  const [first, second] = [await visitor(), await visitor()];
  for (const config of [first, {}]) await new Chat(plain.endpoint(), config).say("weather");
  assert.deepEqual([await homeOf(first), await homeOf(second), await homeOf({})], ["Oslo", null, null]);
});

test("thoughts are reasoning", async () => {
  const chat = open();
  await chat.say("think");
  assert.deepEqual(chat.transcript, ["user: think", "reasoning: Six sevens.", "assistant: Forty-two"]);
});

test("a tool call shows with its result and its state, without what all users share", async () => {
  const chat = open();
  await chat.say("weather");
  assert.deepEqual(chat.transcript.slice(1), [
    'assistant: Checking. get_weather({"city":"Oslo"})',
    'tool: {"celsius":21}',
    'assistant: The tool said [{"celsius": 21}]',
  ]);
  assert.deepEqual(chat.state, { city: "Oslo", "user:home": "Oslo" });
});

test("each owner is a user of its own, and a client cannot write shared state", async () => {
  await open().say("weather");
  const initialState = { theme: "dark", "app:plan": "free", "user:home": "Lima" };
  const seenBy = async (key) => JSON.parse((await open({ ...signedIn(key), initialState }).say("state")).results[0].content);
  assert.deepEqual(await seenBy(env.ANA_KEY), { theme: "dark", "user:home": "Oslo", "app:plan": null });
  assert.deepEqual(await seenBy(env.BO_KEY), { theme: "dark", "user:home": null, "app:plan": null });
});

test("the page and the session agree on the state, through a stale tab, a regenerate and a removal", async () => {
  const seen = async (run) => JSON.parse((await run).results[0].content).theme;
  const chat = open({ initialState: { theme: "dark", size: 1 } });
  assert.equal(await seen(chat.say("state")), "dark");
  const stale = secondTab(open, chat);
  chat.agent.setState({ theme: "light", size: 1 });
  assert.equal(await seen(chat.say("state")), "light");
  assert.equal(await seen(stale.say("state")), "light");

  stale.agent.setState({ theme: "blue", size: 1, city: "Lima" });
  await stale.say("weather");
  assert.equal(stale.state.city, "Oslo");
  const asked = stale.messages.findLastIndex(({ role }) => role === "user");
  stale.agent.setMessages([...stale.messages.slice(0, asked), { ...stale.messages[asked], content: "state" }]);
  assert.equal(await seen(stale.run()), "blue");
  assert.deepEqual([stale.state.theme, stale.state.city], ["blue", "Lima"]);

  stale.agent.setState({ size: 1 });
  assert.equal(await seen(stale.say("state")), null);
  assert.deepEqual(stale.state, { size: 1 });
});

test("sub-agents are steps, in turn or at once", async () => {
  const transfer = await open().say("transfer");
  assert.deepEqual([transfer.steps, transfer.text], [["assistant", "specialist"], "Specialist here."]);

  const team = open({}, "team");
  assert.deepEqual((await team.say("go")).steps.sort(), ["left", "right"]);
  assert.deepEqual(team.transcript.slice(1).sort(), ["assistant: left0 left1 left2 left3 ", "assistant: right0 right1 right2 right3 "]);
  assert.deepEqual(Object.keys(team.state).sort(), ["left", "right"]);
});

test("an agent with a task gives its result to the one that asked, at once or after a question", async () => {
  const chat = open({}, "delegating");
  const run = await chat.say("count the stock");
  assert.deepEqual(run.results.at(-1), { id: run.calls[0].id, content: '{"result":"12 in stock"}' });
  assert.equal(run.text, 'The tool said [{"result": "12 in stock"}]');

  const asked = await chat.say("ask me first");
  assert.deepEqual([asked.text, asked.last.outcome], ["Which shelf?", { type: "success" }]);
  assert.equal((await chat.say("the top one")).text, run.text);
});

test("a workflow's output is its last message and the run's result", async () => {
  const chat = open({}, "flow");
  assert.equal((await chat.say("words")).last.result, "The total is 12.");
  assert.deepEqual((await chat.say("data")).last.result, { total: 12 });
  assert.deepEqual(chat.transcript.filter((line) => line.startsWith("assistant")), [
    "assistant: Counting words",
    "assistant: The total is 12.",
    "assistant: Counting data",
    'assistant: {"total":12}',
  ]);
});

test("what a callback redacts in the final event is gone from the page and the store", async () => {
  const chat = open();
  await chat.say("card");
  assert.deepEqual(chat.transcript, ["user: card", "assistant: card ****"]);
  const { body } = await gateway.request("GET", `/v1/threads/${chat.threadId}/messages`, undefined, signedIn(env.ANA_KEY).headers);
  assert.deepEqual(body.messages, chat.messages);
});

test("edit and regenerate take the session back, state included", async () => {
  const chat = open();
  await chat.say("hello");
  await chat.say("weather");
  const [one, reply, two] = chat.messages;

  chat.agent.setMessages([one, reply, { ...two, content: "log" }]);
  assert.equal((await chat.run()).text, "hello | log");
  assert.equal(chat.state.city, null);

  chat.agent.setMessages(chat.messages.slice(0, 3));
  assert.equal((await chat.run()).text, "hello | log");

  chat.agent.setMessages([{ ...one, content: "first" }]);
  await chat.run();
  assert.equal((await chat.say("log")).text, "first | log");
});

for (const client of clients) {
  test(`a confirmation is an interrupt that client ${client.version} resumes after a restart`, async () => {
    const chat = open({ client });
    const paused = await chat.say("refund");
    assert.deepEqual([paused.calls.map(({ name }) => name), paused.results], [["refund"], []]);
    assert.equal(paused.interrupts[0].toolCallId, paused.calls[0].id);

    await gateway.restart();
    const resumed = await chat.resolve(paused.interrupts[0], true);
    assert.deepEqual([resumed.calls, resumed.results], [[], [{ id: paused.calls[0].id, content: '{"refunded":40}' }]]);
  });
}

testAnswers("a confirmation", { open, script: "refund", needsNoPayload: true });

test("cancelling a confirmation keeps the tool from running", async () => {
  const chat = open();
  const run = await chat.decline((await chat.say("refund")).interrupts[0]);
  assert.match(run.results[0].content, /rejected/);
});

test("a question is an interrupt", async () => {
  const chat = open();
  const { interrupts, calls } = await chat.say("ask");
  assert.deepEqual([interrupts[0].reason, interrupts[0].message, calls], ["input_required", "Which city?", []]);
  assert.equal((await chat.resolve(interrupts[0], "Oslo")).text, 'The tool said [{"result": "Oslo"}]');
});

test("a sign-in is an interrupt that shows where to go and nothing secret", async () => {
  const chat = open();
  const paused = await chat.say("calendar");
  const [interrupt] = paused.interrupts;
  assert.deepEqual([interrupt.reason, interrupt.toolCallId, paused.results], ["auth_required", paused.calls[0].id, []]);
  assert.doesNotMatch(JSON.stringify(paused.events), /app-secret/);

  const state = new URL(interrupt.metadata.value.authUri).searchParams.get("state");
  const redirectUri = "https://app.example.com/back";
  const resumed = await chat.resolve(interrupt, { redirectUri, authResponseUri: `${redirectUri}?code=1&state=${state}` });
  assert.equal(resumed.results[0].content, '{"token":"granted"}');
  assert.doesNotMatch(JSON.stringify(resumed.events), /app-secret/);
});

test("a long-running tool is the client's if it declares it, and otherwise an interrupt", async () => {
  const tools = [{ name: "pick_colour", description: "Asks for a colour", parameters: { type: "object" } }];
  const declaring = open();
  const pending = await declaring.say("colour", { tools });
  assert.deepEqual(pending.last.outcome.pendingToolCallIds, [pending.calls[0].id]);
  assert.equal((await declaring.answer(pending.calls[0].id, "red", { tools })).text, 'The tool said [{"result": "red"}]');

  const other = open();
  const { interrupts, calls } = await other.say("colour");
  assert.equal(interrupts[0].toolCallId, calls[0].id);
  const answered = await other.resolve(interrupts[0], { colour: "red" });
  assert.equal(answered.text, 'The tool said [{"colour": "red"}]');
  assert.deepEqual(answered.results, [{ id: calls[0].id, content: '{"colour":"red"}' }]);
});

test("a client call that is never answered does not hold up the next message", async () => {
  const tools = [{ name: "pick_colour", description: "Asks for a colour", parameters: { type: "object" } }];
  const chat = open();
  await chat.say("colour", { tools });
  assert.equal((await chat.say("log", { tools })).text, `colour | Result of pick_colour: {"error":"The tool was not run."} | log`);
});

test("a retry runs the model again without doubling the message", async () => {
  const chat = open();
  await chat.say("blocked", { fails: true });
  assert.equal((await chat.run({ fails: true })).error.metadata.reason, "content_filter");
  assert.equal((await chat.say("log")).text, "blocked | log");
});

test("blocked and failed answers are errors", async () => {
  assert.equal((await open().say("blocked", { fails: true })).error.metadata.reason, "content_filter");
  const raised = await open().say("raise", { fails: true });
  assert.deepEqual([raised.text, raised.error.code], ["Half", "GRAPH_ERROR"]);
  assert.doesNotMatch(JSON.stringify(raised.events), /db-7/);
});

test("an answer cut by the token limit is kept", async () => {
  assert.equal((await open().say("long")).text, "Cut sho");
});

test("a stop aborts the invocation, and deleting the thread deletes the session", async () => {
  const { headers } = signedIn(env.CY_KEY);
  const sessions = async (path = "") =>
    (await fetch(`${adk.url}/apps/assistant/users/key:cy/sessions${path}`, signedIn(env.ADK_TOKEN))).json();
  const chat = open({ headers });
  let stopping;
  const stop = () => gateway.request("POST", `/v1/threads/${chat.threadId}/cancel`, undefined, headers);
  const run = await chat.say("slow", { onEvent: ({ type }) => type === "TEXT_MESSAGE_CONTENT" && (stopping ??= stop()) });
  assert.equal(run.last.outcome.type, "cancelled");
  await stopping;

  const [{ id }] = await sessions();
  const aborted = async () => (await sessions(`/${id}`)).events.some(({ errorCode }) => errorCode === "INVOCATION_ABORTED");
  await eventually("the invocation to be aborted", aborted);

  await gateway.request("DELETE", `/v1/threads/${chat.threadId}`, undefined, headers);
  await eventually("the session to be deleted", async () => (await sessions()).length === 0);
});

test("check --probe says what to change", async () => {
  const probe = (config) => gatewayCommand(config, ["check", "--probe"], { env });
  assert.equal((await probe(agent("a", "assistant"))).status, 0);
  assert.match((await probe(agent("a", "missing"))).output, /assistant, delegating, flow, team/);
  assert.match((await probe(agent("a", "assistant", 'api_key_env = "WRONG_TOKEN"'))).output, /api_key_env/);
});

test("a session that the server has lost is made again from the stored thread", async () => {
  const chat = open();
  await chat.say("hello");
  await adk.stop("SIGKILL");
  await adk.start();
  assert.equal((await chat.say("log")).text, "hello | log");
});
