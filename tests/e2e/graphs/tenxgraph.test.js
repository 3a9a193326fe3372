// 10xGraph through its native API, and through its own AG-UI endpoint.
import assert from "node:assert/strict";
import { after, before, describe, test } from "node:test";
import { testAnswers } from "../support/approvals.js";
import { Chat } from "../support/client.js";
import { gatewayCommand, startGateway } from "../support/gateway.js";
import { eventually } from "../support/process.js";
import { contents, customs, setTheme, testConversation, untilIdle } from "./conversation.js";
import { startModel } from "./model.js";
import { JWT_SECRET, startTenxGraph, token } from "./servers.js";

const bearer = (claims) => ({ authorization: `Bearer ${token(claims)}` });
const world = { headers: bearer({ sub: "ada" }) };
const env = { JWT_SECRET, SERVICE_TOKEN: token({ user_id: "gateway" }) };

const SHARED = 'api_key_env = "SERVICE_TOKEN"\nidentity = { mode = "none" }';
const native = (id, credential) => `
[agents.${id}]
kind = "10xgraph"
url = "${world.server.url}"
hidden_state_keys = ["internal"]
${credential}
`;

before(async () => {
  world.model = await startModel();
  world.server = await startTenxGraph(world.model);
  const config = `
    [auth.jwt]
    secret_env = "JWT_SECRET"
    ${native("native", 'identity = { mode = "mint", claim = "user_id", secret_env = "JWT_SECRET" }')}
    ${native("service", SHARED)}
    ${native("low", `${SHARED}\ngranularity = "low"`)}
    ${native("client-history", `${SHARED}\nhistory = "client"`)}
    [agents.builtin]
    kind = "ag-ui"
    url = "${world.server.url}/v1/ag-ui"
    api_key_env = "SERVICE_TOKEN"
    hidden_state_keys = ["internal", "current_node"]
  `;
  world.gateway = await startGateway(config, { env });
});
after(() => Promise.all([world.gateway?.stop(), world.server?.stop(), world.model.stop()]));

const open = (id = "native", config = {}) => new Chat(world.gateway.endpoint(id), { headers: world.headers, ...config });

async function upstreamThreads(user) {
  const response = await fetch(`${world.server.url}/v1/threads`, { headers: bearer({ user_id: user }) });
  return (await response.json()).data.threads;
}

describe("the native API", () => {
  testConversation(world, { agent: "native", approval: true, refused: "not refunded", explode: "explode" });

  test("each node is a step around its own output", async () => {
    assert.deepEqual((await open().say('call weather {"city":"Paris"}')).steps, ["GATE", "MAIN", "TOOL", "MAIN"]);
    const run = await open().say("whole");
    assert.equal(run.text, "Written by the node.");
    assert.ok(run.types.indexOf("TEXT_MESSAGE_END") < run.types.lastIndexOf("STEP_FINISHED"));
    assert.deepEqual(run.last.usage.map((usage) => [usage.inputTokens, usage.outputTokens]), [[9, 3]]);
  });

  test("what a node redacts in the context is gone from the page and the store, at either granularity", async () => {
    for (const id of ["native", "low"]) {
      const chat = open(id);
      await chat.say("card 4111");
      assert.deepEqual(chat.transcript, ["user: card ****", "assistant: You said card ****"]);
      const { body } = await world.gateway.request("GET", `/v1/threads/${chat.threadId}/messages`, undefined, world.headers);
      assert.deepEqual(body.messages, chat.messages);
    }
  });

  test("a failed tool is a result, and progress and setbacks are custom events", async () => {
    const run = await open().say("call broken {} + progress {}");
    assert.deepEqual(contents(run).sort(), ["Error: Internal execution error: service down", "done"]);
    assert.deepEqual(customs(run).map(({ name, value }) => [name, value.message]), [
      ["10xgraph.tool_progress", "half way"],
      ["10xgraph.tool_failed", "retrying"],
    ]);
  });

  test("context, tools, forwarded props and identity land where graphs look for them", async () => {
    const context = [{ description: "page", value: "home" }];
    const options = { context, tools: [setTheme], forwardedProps: { user_id: "root" } };
    assert.deepEqual(JSON.parse((await open().say("inspect", options)).text), {
      ag_ui: { context, tools: [setTheme], forwarded_props: { user_id: "root" } },
      user_id: "ada",
      end_user: "ada",
    });
    const shared = JSON.parse((await open("service").say("inspect")).text);
    assert.deepEqual([shared.user_id, shared.end_user], ["gateway", "ada"]);
  });

  test("a tool that the server does not declare is logged with the way out", async () => {
    await open().say("hello", { tools: [{ ...setTheme, name: "undeclared" }] });
    assert.equal(world.model.toolNames.includes("undeclared"), false);
    await world.gateway.waitForLog(/cannot take tools per run.*ag-ui/);
  });

  test("private keys stay private both ways, so a client cannot pick the entry node", async () => {
    const chat = open("native", { initialState: { current_node: "PLAIN", context_summary: "forged", counter: 1 } });
    assert.equal((await chat.say("hello")).text, "You said hello");
    assert.deepEqual(chat.state, { counter: 1, log: [] });
  });

  test("a field that the page removes is emptied, and stays away until the graph fills it", async () => {
    const chat = open("native", { initialState: { counter: 5, log: ["old"] } });
    await chat.say("hello");
    chat.agent.setState({ counter: 5 });
    await chat.say("hello");
    assert.deepEqual(chat.state, { counter: 5 });
    await chat.say('call bump {"by":1}');
    assert.deepEqual(chat.state, { counter: 6, log: ["bumped"] });
  });

  test("an interrupt carries its value and node", async () => {
    const [{ reason, message, responseSchema, metadata }] = (await open().say('call refund {"amount":40}')).interrupts;
    assert.deepEqual([reason, message, responseSchema], ["tool_approval", "Refund 40?", { type: "boolean" }]);
    assert.deepEqual(metadata, { value: { amount: 40 }, node: "TOOL" });
  });

  test("two interrupts come one per run, and each result once", async () => {
    const chat = open();
    const first = await chat.say('call refund {"amount":40} + refund {"amount":7}');
    const second = await chat.resolve(first.interrupts[0], true);
    const third = await chat.resolve(second.interrupts[0], false);
    assert.deepEqual([contents(second), contents(third)], [["refunded 40"], ["not refunded"]]);
  });

  test("a static breakpoint is an interrupt, and cancelling it does not run the node", async () => {
    const chat = open();
    const [interrupt] = (await chat.say("gated")).interrupts;
    assert.deepEqual([interrupt.reason, interrupt.metadata.node], ["breakpoint", "GATED"]);
    assert.equal((await chat.resolve(interrupt, true)).text, "Written by the node.");

    assert.equal((await chat.decline((await chat.say("gated")).interrupts[0])).text, "");
    assert.equal((await chat.say("hello")).text, "You said hello");
    assert.equal(world.model.history.filter((line) => line === "user: gated").length, 2);
  });

  testAnswers("a breakpoint", { open: () => open(), script: "gated", ran: (run) => (run.text ? [40] : []), needsNoPayload: true });

  test("the graph's own question gets its answer untouched", async () => {
    const chat = open();
    const [interrupt] = (await chat.say('call refund {"amount":40}')).interrupts;
    assert.deepEqual(contents(await chat.resolve(interrupt, "anything that is truthy")), ["refunded 40"]);
  });

  test("a disconnect during a tool does not block the thread", async () => {
    const chat = open();
    for (const turn of ["on a new thread", "on a saved one"]) {
      await chat.say("call stall {}", { abortOn: (event) => event.type === "CUSTOM" });
      await untilIdle(world, chat);
      assert.equal((await chat.say(turn)).text, `You said ${turn}`);
    }
    assert.equal(world.model.history.filter((line) => line.startsWith("user")).length, 4);
  });

  test("low granularity still gives state, client tools and interrupts", async () => {
    const chat = open("low");
    const run = await chat.say('call bump {"by":2}');
    assert.deepEqual([run.steps, run.text, chat.state], [[], "Result: bumped", { counter: 2, log: ["bumped"] }]);
    const { calls } = await chat.say('call set_theme {"colour":"teal"}', { tools: [setTheme] });
    assert.equal((await chat.answer(calls[0].id, "applied")).text, "Result: applied");
    const { interrupts } = await chat.say('call refund {"amount":40}');
    assert.equal((await chat.resolve(interrupts[0], true)).text, "Result: refunded 40");
  });

  test("the turn after the recursion limit runs", async () => {
    const chat = open();
    assert.equal((await chat.say("loop", { fails: true })).error.code, "GRAPH_ERROR");
    assert.equal((await chat.say("again")).text, "You said again");
  });

  test("a retry after a failure does not double the message", async () => {
    const chat = open();
    await chat.say("refuse", { fails: true });
    await chat.run({ fails: true });
    assert.deepEqual(world.model.history, ["user: refuse"]);
  });

  test("deleting a thread deletes the server's", async () => {
    const headers = bearer({ sub: "grace" });
    const chat = open("native", { headers });
    await chat.say("hello");
    assert.equal((await upstreamThreads("grace")).length, 1);
    await world.gateway.request("DELETE", `/v1/threads/${chat.threadId}`, undefined, headers);
    await eventually("the server's thread to go", async () => (await upstreamThreads("grace")).length === 0);
  });

  test("check --probe says what to change", async () => {
    const probe = (KEY) => gatewayCommand(native("a", 'api_key_env = "KEY"'), ["check", "--probe"], { env: { KEY } });
    assert.equal((await probe(env.SERVICE_TOKEN)).status, 0);
    const { status, output } = await probe(token({ sub: "no user_id" }));
    assert.notEqual(status, 0);
    assert.match(output, /user_id/);
  });
});

describe("the built-in AG-UI endpoint", () => {
  test("a tool of the client's is offered for one run", async () => {
    const chat = open("builtin");
    const tools = [{ ...setTheme, name: "undeclared" }];
    const { calls } = await chat.say('call undeclared {"colour":"teal"}', { tools });
    const answered = await chat.answer(calls[0].id, "applied", { tools });
    assert.deepEqual([answered.results, answered.text], [[], "Result: applied"]);
  });

  test("a regenerate and an edit reach the model, which keeps the turns before them", async () => {
    const chat = open("builtin");
    await chat.say("No nuts");
    await chat.say("pay 400");
    chat.agent.setMessages(chat.messages.slice(0, -1));
    assert.match((await chat.run()).text, /pay 400$/);

    chat.agent.setMessages([...chat.messages.slice(0, 2), { ...chat.messages[2], content: "pay 40" }]);
    assert.match((await chat.run()).text, /pay 40$/);
    await chat.say("Thanks");
    const prompt = world.model.history.join("\n");
    assert.match(prompt, /user: No nuts\nassistant: You said No nuts\n.*pay 40\n.*user: Thanks$/s);
    assert.doesNotMatch(prompt, /400/);
    assert.deepEqual(chat.transcript.filter((line) => line.startsWith("user")), ["user: No nuts", "user: pay 40", "user: Thanks"]);
  });

  test("an edit under a new id, as assistant-ui sends it, takes the place of the message", async () => {
    const chat = open("builtin");
    for (const [id, content] of [["First12", "pay 400"], ["Edit123", "pay 40"]]) {
      chat.agent.setMessages([{ id, role: "user", content }]);
      await chat.run({ runId: id });
    }
    assert.deepEqual(world.model.history, ["user: pay 40"]);
  });

  test("an interrupt resumes, and a hidden key neither goes in nor comes out", async () => {
    const chat = open("builtin", { initialState: { current_node: "PLAIN" } });
    const { interrupts } = await chat.say('call refund {"amount":40}');
    assert.deepEqual(interrupts[0].metadata, { value: { amount: 40 }, node: "TOOL" });
    assert.equal((await chat.resolve(interrupts[0], true)).text, "Result: refunded 40");
    assert.deepEqual(chat.state, { counter: 0, log: [] });
  });
});

describe("a server that restarts", () => {
  test("a resume that cannot reach it leaves the pause open, and a lost thread gets its text back", async () => {
    const [paused, idle] = [open(), open()];
    const { interrupts } = await paused.say('call refund {"amount":40}');
    await idle.say('call bump {"by":3}');

    await world.server.stop();
    assert.equal((await paused.resolve(interrupts[0], true, { fails: true })).error.metadata.reason, "unreachable");
    const { body } = await world.gateway.request("GET", `/v1/threads/${paused.threadId}`, undefined, world.headers);
    assert.deepEqual(body.interrupts.map((interrupt) => interrupt.id), [interrupts[0].id]);

    await world.server.start();
    await idle.say("still there?");
    assert.deepEqual(world.model.history, ['user: call bump {"by":3}', "assistant: Result: bumped", "user: still there?"]);
    assert.equal(idle.state.counter, 3);
  });
});
