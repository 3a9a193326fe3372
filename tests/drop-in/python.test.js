// LangGraph's Python server.
import assert from "node:assert/strict";
import { test } from "node:test";
import { Chat } from "../e2e/support/client.js";
import { pageTool, testBothServers } from "./both.js";
import { compare } from "./compare.js";
import { useWorld } from "./world.js";

const world = useWorld("python");

testBothServers(world);

test("CopilotKit's middleware shows the model neither the caller's name nor the forwarded props", async () => {
  for (const tools of [[], [pageTool("set_colour")]]) {
    await new Chat(world.gateway.endpoint("chat")).say("hello", { tools, forwardedProps: { plan: "gold" } });
    assert.doesNotMatch(JSON.stringify(world.model.request), /user_id|anonymous|gold/);
  }
});

test("reasoning", async () => {
  await compare(world, "plain", { play: (page) => page.say("think") });
});

test("an image", async () => {
  const image = { type: "image", source: { type: "data", mimeType: "image/png", value: "iVBORw0KGgo=" } };
  await compare(world, "plain", {
    async play(page) {
      await page.say([{ type: "text", text: "look" }, image]);
      assert.equal(world.model.request.messages[0].content[1].image_url.url, "data:image/png;base64,iVBORw0KGgo=");
    },
  });
});

test("one message calls a tool of the graph's and one of the page's, and the graph goes on before the page answers", async () => {
  const chat = new Chat(world.gateway.endpoint("chat"));
  const tools = [pageTool("set_colour")];
  const { calls, last } = await chat.say('call weather {"city":"Oslo"} + set_colour {}', { tools });
  assert.deepEqual(last.outcome.pendingToolCallIds, [calls[1].id]);
  // Through the adapter the result goes to the end of the messages, where CopilotKit's middleware drops it.
  await chat.answer(calls[1].id, "painted", { tools });
  assert.ok(world.model.history.slice(2, 4).includes("tool: painted"), world.model.history.join("\n"));
});

test("such a call that the page never answers is closed where the model expects its result", async () => {
  const chat = new Chat(world.gateway.endpoint("chat"));
  const tools = [pageTool("set_colour")];
  await chat.say('call weather {"city":"Oslo"} + set_colour {}', { tools });
  assert.equal((await chat.say("never mind", { tools })).text, "You said never mind");
  assert.deepEqual(world.model.history.map((line) => line.split(":")[0]), ["user", "assistant", "tool", "tool", "assistant", "user"]);
  assert.ok(world.model.history.includes("tool: The tool was not run."));
});

test("progress arrives step by step while a node works", async () => {
  await compare(world, "progress", {
    async play(page) {
      await page.say("garden");
      assert.deepEqual([...new Set(page.states.map(({ steps }) => steps?.length).filter(Boolean))], [1, 2, 3]);
    },
  });
});

test("predicted state, and a call of the page's tool that a node writes as a plain dict", async () => {
  const page = await compare(world, "editor", {
    tools: [pageTool("confirm")],
    async play(page) {
      await page.say('call write_document {"text":"Once upon a time"}');
      await page.runTool("confirm", "accepted");
    },
  });
  assert.equal(page.outcome.predictions.length, 1);
  assert.equal(page.outcome.messages.at(-1), "assistant: Result: accepted");
});

test("shared state goes both ways", async () => {
  const items = ["a", "b", "c"].map((name) => ({ name, price: 2 }));
  await compare(world, "basket", {
    state: { owner: "Ada" },
    async play(page) {
      await page.say("a");
      page.agent.setState({ ...page.agent.state, owner: "Bo" });
      await page.say("b");
      await page.say("c");
    },
    differences: {
      state: { why: "the adapter sends the page's whole state through the reducers, which doubles a list", gateway: (state) => ({ ...state, items }) },
    },
  });
});

test("subgraphs pause in turn, and their router's model calls are not part of the thread", async () => {
  const page = await compare(world, "trip", {
    async play(page) {
      await page.say("book it all");
      await page.answer("early");
      await page.answer("quiet");
    },
  });
  assert.deepEqual(page.outcome.messages.slice(1), ["assistant: Booked the early flight.", "assistant: Booked the quiet hotel."]);
  const { body } = await world.gateway.request("GET", `/v1/threads/${page.agent.threadId}`);
  assert.deepEqual(body.pendingToolCallIds, []);
});

test("a node replaces one streamed reply and removes another", async () => {
  const page = await compare(world, "moderated", {
    async play(page) {
      await page.say("card 4111");
      await page.say("something rude");
    },
  });
  assert.deepEqual([page.outcome.messages[1], page.outcome.messages[3]], ["assistant: You said card ****", "assistant: I cannot say that."]);
});

test("the PII middleware redacts a tool's result", async () => {
  const page = await compare(world, "redacting", { play: (page) => page.say("call contact {}") });
  assert.equal(page.outcome.messages[2], "tool: Write to [REDACTED_EMAIL]");
});

test("the summarisation middleware", async () => {
  const turns = ["one", "two", "three", "four"];
  await compare(world, "summarising", {
    async play(page) {
      for (const turn of turns) await page.say(turn);
      assert.ok(!world.model.history.includes("user: one"), "the graph has summarised nothing");
    },
    differences: {
      messages: {
        why: "the adapter shows the summary in place of the old turns, and the gateway keeps the user's transcript whole",
        gateway: () => turns.flatMap((turn) => [`user: ${turn}`, `assistant: You said ${turn}`]),
      },
    },
  });
});

test("what a graph dispatches is shown with no key", async () => {
  const run = await new Chat(world.gateway.endpoint("private-outcomes")).say("refund");
  assert.equal(run.text, "Checking.");
});

test("a graph's private keys neither go out nor come in", async () => {
  const chat = new Chat(world.gateway.endpoint("private-outcomes"), { initialState: { cap: 9000, order: "a" } });
  const paused = await chat.say("refund");
  assert.deepEqual(chat.state, { order: "a", paid: 0 });
  chat.agent.setState({ order: "b", paid: 7, cap: 9000, risk_note: "fine" });
  const resumed = await chat.resolve(paused.interrupts[0], 500);
  assert.deepEqual(chat.state, { order: "b", paid: 100 });
  const stored = await world.gateway.request("GET", `/v1/threads/${chat.threadId}`);
  assert.doesNotMatch(JSON.stringify([paused.events, resumed.events, stored.body]), /suspect/);
});

test("a page cannot reset the count of the middleware that limits calls", async () => {
  const chat = new Chat(world.gateway.endpoint("limited-outcomes"));
  const results = [];
  for (let turn = 0; turn < 3; turn += 1) {
    const asked = await chat.say('call refund {"amount":40}');
    assert.deepEqual(chat.state, {});
    chat.agent.setState({ thread_tool_call_count: { __all__: -9 }, run_tool_call_count: {} });
    const resumed = asked.interrupts.length ? await chat.resolve(asked.interrupts[0], true) : asked;
    results.push(...resumed.results.map(({ content }) => content));
    chat.agent.setState({});
  }
  assert.deepEqual(results.filter((result) => result.includes("refunded")), ["refunded 40"]);
});

test("a decision that the middleware does not allow is refused", async () => {
  const chat = new Chat(world.gateway.endpoint("limited-outcomes"));
  const [interrupt] = (await chat.say('call refund {"amount":40}')).interrupts;
  const refused = await chat.resolve(interrupt, { approved: true, editedArgs: { amount: 4 } }, { fails: true });
  assert.equal(refused.error.metadata.reason, "unsupported_answer");
  assert.equal((await chat.resolve(interrupt, true)).text, "Result: refunded 40");
});
