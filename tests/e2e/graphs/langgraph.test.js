import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { Chat } from "../support/client.js";
import { gatewayCommand, routes, startGateway } from "../support/gateway.js";
import { eventually } from "../support/process.js";
import { contents, customs, post, setTheme, testConversation, untilIdle } from "./conversation.js";
import { startModel } from "./model.js";
import { JWT_SECRET, startLangGraph, token } from "./servers.js";

const world = { headers: { authorization: `Bearer ${token({ sub: "ada" })}` } };
const env = { JWT_SECRET, KEY: "deployment-key" };

const agent = (id, graph, extra = "") => `
[agents.${id}]
kind = "langgraph"
url = "${world.server.url}/"
graph = "${graph}"
api_key_env = "KEY"
server_tools = ["weather"]
hidden_state_keys = ["internal"]
client_configurable = ["tone"]
${extra}
`;

before(async () => {
  world.model = await startModel();
  world.server = await startLangGraph(world.model);
  const config = [
    '[auth.jwt]\nsecret_env = "JWT_SECRET"',
    ...["chat", "nested", "gated", "survey"].map((graph) => agent(graph, graph)),
    agent("snapshots", "chat", "messages_snapshot = true"),
    agent("client-history", "chat", 'history = "client"'),
  ];
  world.gateway = await startGateway(config.join("\n"), { env });
});
after(() => Promise.all([world.gateway?.stop(), world.server?.stop(), world.model.stop()]));

const open = (id = "chat", config = {}, route) =>
  new Chat(world.gateway.endpoint(id, route), { headers: world.headers, ...config });

async function upstream(method, path, body) {
  const headers = { "x-api-key": env.KEY, "content-type": "application/json" };
  const response = await fetch(world.server.url + path, { method, headers, body: JSON.stringify(body) });
  return response.json().catch(() => undefined);
}

/** The server's thread that holds the chat's first message. */
async function upstreamThread(chat) {
  const threads = await upstream("POST", "/threads/search", { limit: 1000 });
  return threads.find((thread) => thread.values?.messages?.[0]?.id === chat.messages[0].id);
}

const loseThread = async (chat) => upstream("DELETE", `/threads/${(await upstreamThread(chat)).thread_id}`);

testConversation(world, { agent: "chat", approval: true, refused: "not refunded", explode: "call explode {}" });

test("each node is a step, arguments stream, and usage is summed", async () => {
  const run = await open().say('call weather {"city":"Paris"}');
  assert.deepEqual(run.steps, ["agent", "tools", "agent"]);
  assert.equal(run.all("TOOL_CALL_ARGS").length, 2);
  assert.deepEqual(run.last.usage.map((usage) => [usage.inputTokens, usage.outputTokens]), [[18, 6]]);
});

test("a reply that is not streamed, a plain dict, a rebuilt reply and a hidden call each give one message", async () => {
  const replies = { whole: "Written by the node.", plain: "A plain dict.", rebuild: "You said again", hide: "You said hide" };
  for (const [script, reply] of Object.entries(replies)) {
    const chat = open();
    await chat.say(script);
    assert.deepEqual(chat.transcript, [`user: ${script}`, `assistant: ${reply}`]);
  }
});

test("a snapshot keeps the id under which a rebuilt reply was streamed", async () => {
  const chat = open("snapshots");
  const run = await chat.say("rebuild");
  assert.equal(run.all("MESSAGES_SNAPSHOT")[0].messages[1].id, run.all("TEXT_MESSAGE_START")[0].messageId);
  await chat.say("next");
  assert.deepEqual(world.model.history, ["user: rebuild", "assistant: You said again", "user: next"]);
});

test("a failed tool is a result, and progress is a custom event", async () => {
  const run = await open().say("call broken {} + progress {}");
  assert.deepEqual(contents(run).sort(), ["Error: service down", "done"]);
  assert.deepEqual(customs(run), [{ name: "langgraph.custom", value: { percent: 50 } }]);
});

test("tools, context, forwarded props and identity land where graphs look for them", async () => {
  const context = [{ description: "page", value: "home" }];
  const forwardedProps = { plan: "free", config: { configurable: { user_id: "root", tier: "gold", tone: "dry" } } };
  const chat = open("chat", { initialState: { tools: [{ name: "smuggled" }] } });
  const seen = JSON.parse((await chat.say("inspect", { tools: [setTheme], context, forwardedProps })).text);
  assert.deepEqual(seen.tools.map((tool) => tool.function), [setTheme]);
  assert.deepEqual(seen["ag-ui"], { tools: seen.tools, context });
  assert.deepEqual(seen.copilotkit, { actions: seen.tools, context });
  assert.deepEqual([seen.user_id, seen.tier, seen.forwarded_props], ["ada", null, forwardedProps]);
  assert.equal(seen.tone, "dry", "a listed key also reaches the runtime context");
  assert.deepEqual(JSON.parse((await chat.say("inspect")).text).tools, [], "tools last for one run");
});

test("an append-only key is not doubled by the client's echo", async () => {
  const chat = open();
  await chat.say('call bump {"by":1}');
  await chat.say('call bump {"by":1}');
  chat.agent.setState({ ...chat.state, log: [...chat.state.log, "mine"] });
  await chat.say("hello");
  assert.deepEqual(chat.state, { counter: 2, log: ["bumped", "bumped", "mine"] });
  chat.agent.setState({ ...chat.state, log: ["only"] });
  await chat.say("hello");
  assert.deepEqual(chat.state.log, ["only"]);
});

test("a small change to a large state travels as a delta and keeps the other keys", async () => {
  const notes = "n".repeat(500);
  const chat = open("chat", { initialState: { notes, counter: 1, log: [] } });
  const run = await chat.say('call bump {"by":2}');
  assert.deepEqual(run.types.filter((type) => type.startsWith("STATE_")), ["STATE_DELTA"]);
  assert.deepEqual(chat.state, { notes, counter: 3, log: ["bumped"] });
});

test("predicted state is announced before its tool's arguments and is not overwritten until the tool has run", async () => {
  const chat = open("chat", { initialState: { log: [] } });
  const run = await chat.say('call write {"text":"draft"}');
  const value = [{ state_key: "notes", tool: "write", tool_argument: "text" }];
  assert.deepEqual(customs(run), [{ name: "PredictState", value }]);
  assert.ok(run.types.indexOf("CUSTOM") < run.types.indexOf("TOOL_CALL_ARGS"));
  assert.ok(run.types.findIndex((type) => type.startsWith("STATE_")) > run.types.indexOf("TOOL_CALL_RESULT"));
  assert.equal(chat.state.notes, "draft");
});

test("dispatched events become state, text and custom events", async () => {
  const chat = open();
  const run = await chat.say("dispatch");
  assert.equal(run.text, "By hand.");
  assert.deepEqual(customs(run), [{ name: "milestone", value: { number: 1 } }]);
  assert.match(JSON.stringify(run.events), /half way/);
  assert.equal(chat.state.notes, "finished");
});

test("an interrupt's fields come from its value, in each route's dialect", async () => {
  const [first, second] = await Promise.all(routes.map((route) => open("chat", {}, route).say('call refund {"amount":40}')));
  const { reason, message, responseSchema, metadata } = first.interrupts[0];
  assert.deepEqual([reason, message, responseSchema], ["tool_approval", "Refund 40?", { type: "boolean" }]);
  assert.equal(metadata.value.message, "Refund 40?");
  assert.equal(second.interrupts[0].id, second.input.runId);
  assert.equal(second.interrupts[0].metadata.payload.message, "Refund 40?");
});

test("a CopilotKit page finds the question where @ag-ui/langgraph puts it", async () => {
  const chat = open("chat", {}, { path: (id) => `/copilotkit/agent/${id}/run` });
  const [interrupt] = (await chat.say('call refund {"amount":40}')).interrupts;
  assert.equal(interrupt.metadata.langgraph.raw.message, "Refund 40?");
  await world.gateway.waitForLog(/set interrupts = "on_interrupt"/);
});

test("parallel interrupts are listed together, and falsy answers are answers", async () => {
  const chat = open("survey");
  const interrupts = (await chat.say("go")).interrupts.toSorted((a, b) => a.message.localeCompare(b.message));
  assert.deepEqual(interrupts.map(({ reason, message }) => [reason, message]), [
    ["input_required", "Question a"],
    ["input_required", "Question b"],
  ]);
  const resume = [false, 0].map((payload, index) => ({ interruptId: interrupts[index].id, status: "resolved", payload }));
  await chat.run({ resume });
  assert.deepEqual(chat.state.log, ["a=false", "b=0"]);
});

test("two tools that ask come one per run, and the first resume may change the state", async () => {
  const chat = open("chat", { initialState: { notes: "zero" } });
  let run = await chat.say('call refund {"amount":40} + refund {"amount":7}');
  for (const notes of ["first", "second"]) {
    chat.agent.setState({ ...chat.state, notes });
    run = await chat.resolve(run.interrupts[0], true);
    assert.equal(chat.state.notes, "first");
  }
  assert.equal(run.text, "Result: refunded 40; refunded 7");
});

test("a subgraph streams, pauses and resumes without repeating itself", async () => {
  const chat = open("nested");
  const first = await chat.say("hello");
  assert.deepEqual(first.steps, ["prepare", "inner", "inner/agent"]);
  assert.equal(first.all("TEXT_MESSAGE_CONTENT").length, 3);
  const { interrupts } = await chat.say('call refund {"amount":7}');
  assert.equal(interrupts.length, 1);
  await chat.resolve(interrupts[0], true);
  assert.deepEqual(chat.transcript.slice(3), ['assistant: refund({"amount":7})', "tool: refunded 7", "assistant: Result: refunded 7"]);
});

test("a static breakpoint is an interrupt, and cancelling it does not run the node", async () => {
  const chat = open("gated");
  const [interrupt] = (await chat.say('call weather {"city":"Paris"}')).interrupts;
  assert.deepEqual([interrupt.reason, interrupt.metadata.node], ["breakpoint", "tools"]);
  assert.deepEqual(contents(await chat.resolve(interrupt, true)), ["Paris: sunny"]);

  const declined = await chat.decline((await chat.say('call weather {"city":"Oslo"}')).interrupts[0]);
  assert.deepEqual(declined.results, []);
  assert.equal((await chat.say("hello")).text, "You said hello");
});

test("edit and regenerate take the graph back, state included", async () => {
  const chat = open();
  await chat.say("one");
  chat.agent.setState({ ...chat.state, counter: 5 });
  await chat.say('call bump {"by":1}');
  const [one, reply, two] = chat.messages;

  chat.agent.setMessages([one, reply, two]);
  await chat.run();
  assert.deepEqual(chat.state, { counter: 6, log: ["bumped"] }, "the tool's effect is replaced, not added to");

  chat.agent.setMessages([one, reply, { ...two, content: "edited" }]);
  await chat.run();
  assert.deepEqual(world.model.history, ["user: one", "assistant: You said one", "user: edited"]);

  chat.agent.setMessages([{ ...one, content: "first" }]);
  await chat.run();
  await chat.say("last");
  assert.deepEqual(world.model.history, ["user: first", "assistant: You said first", "user: last"]);
});

test("a retry after a failure does not double the message", async () => {
  const chat = open();
  await chat.say("refuse", { fails: true });
  await chat.run({ fails: true });
  assert.deepEqual(world.model.history, ["user: refuse"]);
});

test("a thread that the server lost is restored from the store", async () => {
  const chat = open();
  await chat.say('call bump {"by":3}');
  await loseThread(chat);
  await open("chat", { threadId: chat.threadId }).say("still there?");
  assert.deepEqual(world.model.history.slice(1), ["assistant:", "tool: bumped", "assistant: Result: bumped", "user: still there?"]);
  const { values } = await upstreamThread(chat);
  assert.deepEqual([values.counter, values.log], [3, ["bumped"]]);
});

test("a pause that the server lost fails once, and the thread goes on", async () => {
  const chat = open();
  const { interrupts } = await chat.say('call refund {"amount":40}');
  await loseThread(chat);
  await chat.resolve(interrupts[0], true, { fails: true });
  assert.equal((await open("chat", { threadId: chat.threadId }).say("hello")).text, "You said hello");
});

test("a stop reaches a running tool, and the thread goes on", async () => {
  const chat = open();
  const cancel = () => world.gateway.request("POST", `/v1/threads/${chat.threadId}/cancel`, {}, world.headers);
  const run = await chat.say("call stall {}", { onEvent: (event) => event.type === "CUSTOM" && cancel() });
  assert.equal(run.last.outcome.type, "cancelled");
  assert.equal((await chat.say("again")).text, "You said again");
});

test("a run that someone cancels on the server is not a success", async () => {
  const chat = open();
  async function cancelUpstream() {
    const [{ thread_id: thread }] = await upstream("POST", "/threads/search", { status: "busy" });
    const [{ run_id: run }] = await upstream("GET", `/threads/${thread}/runs`);
    await upstream("POST", `/threads/${thread}/runs/${run}/cancel`);
  }
  const run = await chat.say("hang", { onEvent: (event) => event.type === "TEXT_MESSAGE_CONTENT" && cancelUpstream() });
  assert.equal(run.last.outcome.type, "cancelled");
});

test("deleting a thread deletes the server's", async () => {
  const chat = open();
  await chat.say("hello");
  await untilIdle(world, chat);
  assert.ok(await upstreamThread(chat));
  await world.gateway.request("DELETE", `/v1/threads/${chat.threadId}`, undefined, world.headers);
  await eventually("the server's thread to go", async () => !(await upstreamThread(chat)));
});

test("a thread of photos goes on when they have outgrown the frame limit", async () => {
  const limited = await startGateway(`[limits]\nupstream_frame_size = 200_000\n${agent("chat", "chat")}`, { env });
  const chat = new Chat(limited.endpoint());
  const photo = { type: "image", source: { type: "data", mimeType: "image/png", value: "A".repeat(150_000) } };
  for (let count = 0; count < 3; count += 1) await chat.say([{ type: "text", text: "look" }, photo]);
  await chat.say('call bump {"by":1}');
  await limited.stop();
  assert.deepEqual([chat.transcript.at(-1), chat.state.counter], ["assistant: Result: bumped", 1]);
});

test("check --probe says what to change", async () => {
  const probe = (graph, KEY) => gatewayCommand(agent("a", graph), ["check", "--probe"], { env: { KEY } });
  assert.equal((await probe("chat", env.KEY)).status, 0);
  for (const [graph, key, advice] of [["chta", env.KEY, /`graph`.*chat/], ["chat", "wrong", /api_key/]]) {
    const { status, output } = await probe(graph, key);
    assert.notEqual(status, 0);
    assert.match(output, advice);
  }
});

test("a server that dies is a failure, and a resume that cannot reach it leaves the pause open", async () => {
  const paused = open();
  const { interrupts } = await paused.say('call refund {"amount":40}');
  const onEvent = (event) => event.type === "TEXT_MESSAGE_CONTENT" && world.server.stop();
  assert.equal((await open().say("hang", { onEvent, fails: true })).error.metadata.reason, "truncated");

  await world.server.stop();
  assert.equal((await paused.resolve(interrupts[0], true, { fails: true })).error.metadata.reason, "unreachable");
  assert.deepEqual((await post(paused, {})).at(-1).outcome.interrupts, interrupts);
});
