// Threads that a real LangGraph server had before the gateway.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { Chat } from "../support/client.js";
import { gatewayCommand, startGateway } from "../support/gateway.js";
import { tempFolder } from "../support/process.js";
import { startModel } from "./model.js";
import { JWT_SECRET, startLangGraph, token } from "./servers.js";

const env = { JWT_SECRET, KEY: "deployment-key" };
const headersOf = (sub) => ({ authorization: `Bearer ${token({ sub })}` });
let model, server, gateway;

const config = (extra) => `
[auth.jwt]
secret_env = "JWT_SECRET"
[agents.chat]
kind = "langgraph"
url = "${server.url}"
graph = "chat"
api_key_env = "KEY"
hidden_state_keys = ["internal"]
${extra}
`;

before(async () => {
  model = await startModel();
  server = await startLangGraph(model);
  gateway = await startGateway(config('pass_thread_ids = true\nhistory = "branch"'), { env });
});
after(() => Promise.all([gateway?.stop(), server?.stop(), model.stop()]));

async function send(method, path, body) {
  const headers = { "x-api-key": env.KEY, "content-type": "application/json" };
  return (await fetch(server.url + path, { method, headers, body: JSON.stringify(body) })).text();
}

const upstream = async (...request) => JSON.parse(await send(...request));

/** A thread that has had these turns, straight on the server. */
async function existingThread(turns, metadata = { user_id: "ada" }) {
  const { thread_id: id } = await upstream("POST", "/threads", { metadata });
  for (const content of turns) {
    const input = { messages: [{ type: "human", content }] };
    await send("POST", `/threads/${id}/runs/stream`, { assistant_id: "chat", input, stream_mode: ["messages-tuple"] });
  }
  return id;
}

const textsOf = (messages) => messages.map(({ content }) => content).filter(Boolean);
const onServer = async (id) => textsOf((await upstream("GET", `/threads/${id}/state`)).values.messages);
const read = (via, user, path) => via.request("GET", path, undefined, headersOf(user));

test("an earlier turn shows once a message is sent, and stays after a regenerate", async () => {
  const threadId = await existingThread(["before"]);
  const chat = new Chat(gateway.endpoint(), { threadId, headers: headersOf("ada") });
  await chat.say("after");
  const all = ["before", "You said before", "after", "You said after"];
  assert.deepEqual(textsOf(chat.messages), all);

  chat.agent.setMessages(chat.messages.slice(0, -1));
  await chat.run();
  assert.deepEqual([textsOf(chat.messages), await onServer(threadId)], [all, all]);
  assert.equal((await read(gateway, "eve", `/v1/threads/${threadId}`)).status, 403);
});

test("a page that connects gets the calls, the state and the open pause, which it can answer", async () => {
  const threadId = await existingThread(['call bump {"by":2}', 'call refund {"amount":40}']);
  const options = { threadId, headers: headersOf("ada") };
  const page = new Chat(`${gateway.url}/copilotkit/agent/chat/connect`, options);
  const [interrupt] = (await page.run()).interrupts;
  assert.deepEqual([page.state, interrupt.message], [{ counter: 2, log: ["bumped"] }, "Refund 40?"]);
  assert.deepEqual(page.transcript.slice(1, 3), ['assistant: bump({"by":2})', "tool: bumped"]);

  const chat = new Chat(gateway.endpoint(), { ...options, initialMessages: page.messages, initialState: page.state });
  assert.equal((await chat.resolve(interrupt, true)).text, "Result: refunded 40");
  assert.deepEqual(textsOf(chat.messages), await onServer(threadId));
  assert.deepEqual(chat.state.log, ["bumped"]);
});

test("a thread whose metadata names its user goes to nobody else", async () => {
  for (const [turns, metadata] of [[["mine"], { user_id: "ada" }], [["mine"], { owner: "ada" }], [[], { user_id: "ada" }]]) {
    const threadId = await existingThread(turns, metadata);
    const run = { threadId, runId: randomUUID(), messages: [{ id: randomUUID(), role: "user", content: "hello" }] };
    assert.equal((await read(gateway, "bob", `/v1/threads/${threadId}`)).status, 403);
    assert.equal((await gateway.request("POST", "/v1/ag-ui", run, headersOf("bob"))).status, 403);
    assert.equal((await new Chat(gateway.endpoint(), { threadId, headers: headersOf("ada") }).say("hello")).text, "You said hello");
  }
});

test("a conversation whose metadata names nobody goes to nobody, unless the agent adopts those", async (t) => {
  const threadId = await existingThread(["whose?"], {});
  const run = { threadId, runId: randomUUID(), messages: [{ id: randomUUID(), role: "user", content: "hello" }] };
  assert.equal((await read(gateway, "bob", `/v1/threads/${threadId}/messages`)).status, 403);
  assert.equal((await gateway.request("POST", "/v1/ag-ui", run, headersOf("bob"))).status, 403);

  const blank = new Chat(gateway.endpoint(), { threadId: await existingThread([], {}), headers: headersOf("bob") });
  assert.equal((await blank.say("hello")).text, "You said hello");

  const adopting = await startGateway(config("pass_thread_ids = true\nadopt_unowned_threads = true"), { env });
  t.after(() => adopting.stop());
  const { messages } = (await read(adopting, "ada", `/v1/threads/${threadId}/messages`)).body;
  assert.deepEqual(textsOf(messages), ["whose?", "You said whose?"]);
});

test("with no credential, a graph is told of a different user in each thread", async (t) => {
  const plain = await startGateway(config("").replace(/\[auth\.jwt\]\n.*/, ""), { env });
  t.after(() => plain.stop());
  const userOf = async (chat) => JSON.parse((await chat.say("inspect")).text).user_id;
  const [one, other] = [new Chat(plain.endpoint()), new Chat(plain.endpoint())];
  const first = await userOf(one);
  assert.equal(await userOf(one), first);
  assert.notEqual(await userOf(other), first);
});

test("an adopted turn can be edited, and the turns before it stay", async () => {
  const threadId = await existingThread(["one", "two"]);
  const { messages } = (await read(gateway, "ada", `/v1/threads/${threadId}/messages`)).body;
  const initialMessages = [...messages.slice(0, 2), { ...messages[2], content: "three" }];
  await new Chat(gateway.endpoint(), { threadId, headers: headersOf("ada"), initialMessages }).run();
  assert.deepEqual(await onServer(threadId), ["one", "You said one", "three", "You said three"]);
});

test("import brings each thread to its owner, once, and the threads go on", async (t) => {
  const [key, store] = [`owner-${randomUUID()}`, `sqlite://${join(tempFolder(), "imported.db")}`];
  const [ada, bob] = await Promise.all([existingThread(["from Ada"], { [key]: "ada" }), existingThread(["from Bob"], { [key]: "bob" })]);
  const importAll = () => gatewayCommand(config(""), ["import", "--owner-key", key, "--store", store], { env });

  const first = await importAll();
  assert.equal(first.status, 0, first.output);
  assert.match(first.output, /^\d+ threads: .*2 imported/m);
  assert.match(first.output, /\d+ without an owner/);
  assert.match((await importAll()).output, /done: 0 imported/);
  assert.match((await gatewayCommand(config(""), ["import"], { env })).output, /--owner-key/);

  const served = await startGateway(config(""), { env, args: ["--store", store] });
  t.after(() => served.stop());
  const { threads } = (await read(served, "ada", "/v1/threads")).body;
  assert.deepEqual(threads.map(({ id, preview }) => [id, preview]), [[ada, "from Ada"]]);
  assert.equal((await read(served, "ada", `/v1/threads/${bob}`)).status, 403);
  await new Chat(served.endpoint(), { threadId: bob, headers: headersOf("bob") }).say("more");
  assert.deepEqual(await onServer(bob), ["from Bob", "You said from Bob", "more", "You said more"]);
});
