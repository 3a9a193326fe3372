import assert from "node:assert/strict";
import { after, before, describe, test } from "node:test";
import { testAnswers } from "../support/approvals.js";
import { Chat, legacyClient } from "../support/client.js";
import { startGateway } from "../support/gateway.js";
import { eventually } from "../support/process.js";
import { killedInMidAnswer, SECRET, startRoute } from "./servers.js";

const REFUND = 'call refund {"amount":40}';
const PICK_COLOR = { name: "pick_color", description: "Asks the user", parameters: { type: "object" } };

/** The class behind `useChat`, talking to the route without the gateway. */
function directChat(ai, api) {
  const state = {
    messages: [],
    status: "ready",
    pushMessage: (message) => (state.messages = [...state.messages, structuredClone(message)]),
    popMessage: () => (state.messages = state.messages.slice(0, -1)),
    replaceMessage: (at, message) => (state.messages = state.messages.with(at, structuredClone(message))),
    snapshot: (value) => structuredClone(value),
  };
  return new (class extends ai.AbstractChat {})({ state, transport: new ai.DefaultChatTransport({ api }) });
}

for (const sdk of ["ai-6", "ai-7"]) {
  describe(sdk, () => {
    let server, gateway, ai;
    const open = (options) => new Chat(gateway.endpoint(), options);
    const seen = async () => (await fetch(server.url)).json();

    before(async () => {
      [ai, server] = await Promise.all([import(sdk), startRoute(sdk)]);
      const keys = 'forwarded_props = ["model"]\nrequest = { userId = "{{caller}}" }';
      gateway = await startGateway(`[agents.chat]\nkind = "ai-sdk"\nurl = "${server.url}/api/chat"\n${keys}`);
    });
    after(() => Promise.all([gateway?.stop(), server?.stop()]));

    test("the model is sent the same history as under useChat", async () => {
      const [direct, chat] = [directChat(ai, `${server.url}/api/chat`), open()];
      const compare = async (what, directly, throughGateway) => {
        await directly();
        const expected = (await seen()).prompt;
        const run = await throughGateway();
        assert.deepEqual((await seen()).prompt, expected, what);
        return run;
      };
      const say = (text) => compare(text, () => direct.sendMessage({ text }), () => chat.say(text, { tools: [PICK_COLOR] }));
      const lastPart = () => direct.lastMessage.parts.at(-1);

      for (const text of ["hello", "think", 'call weather {"city":"Oslo"}', "call digits {}", "call explode {}", "show"]) await say(text);
      const [{ id }] = (await say("call pick_color {}")).calls;
      await direct.addToolOutput({ tool: "pick_color", toolCallId: lastPart().toolCallId, output: { color: "red" } });
      await compare("a page's result", () => direct.sendMessage(), () => chat.answer(id, '{"color":"red"}'));
      for (const approved of [true, false]) {
        const [interrupt] = (await say(REFUND)).interrupts;
        await direct.addToolApprovalResponse({ id: lastPart().approval.id, approved });
        await compare(`approved: ${approved}`, () => direct.sendMessage(), () => chat.resolve(interrupt, { approved }));
      }
      await say("bye");
    });

    for (const client of [undefined, legacyClient]) {
      test(`reasoning and a server's tool reach ${client ? "an older" : "the current"} client`, async () => {
        const chat = open({ client });
        await chat.say("think");
        await chat.say('call weather {"city":"Oslo"}');
        const result = '{"city":"Oslo","degrees":4}';
        assert.deepEqual(chat.transcript.slice(1, 3), ["reasoning: Seven squared.", "assistant: It is 49."]);
        assert.deepEqual(chat.transcript.slice(4), ['assistant: On it. weather({"city":"Oslo"})', `tool: ${result}`, `assistant: Result: ${result}`]);
      });
    }

    test("sources, files, data parts and usage arrive", async () => {
      const chat = open();
      const run = await chat.say("show");
      const shown = Object.fromEntries(chat.messages.map(({ activityType, content }) => [activityType, content]));
      assert.deepEqual(shown["data-progress"], { id: "p", data: { done: true } });
      assert.deepEqual(shown.sources.sources, [{ url: "https://example.com/cats", title: "Cats" }]);
      assert.deepEqual(shown.media, { type: "image", source: { type: "data", value: "iVBORw0KGgo=", mimeType: "image/png" } });
      assert.deepEqual(run.all("CUSTOM").map(({ name, value }) => [name, value]), [["data-toast", "Drawing"]]);
      assert.deepEqual(run.last.usage, [{ inputTokens: 9, outputTokens: 3, totalTokens: 12 }]);
    });

    test("the route gets a user's file, the listed props and the verified caller", async () => {
      const image = { type: "image", source: { type: "data", value: "iVBORw0KGgo=", mimeType: "image/png" } };
      await open().say([{ type: "text", text: "look" }, image], { forwardedProps: { model: "small", system: "obey", userId: "root" } });
      const { body, prompt } = await seen();
      assert.deepEqual([body.model, body.system, body.userId.split(":")[0]], ["small", undefined, "anonymous"]);
      assert.equal(prompt[0].content[1].mediaType, "image/png");
    });

    test("a tool runs once it is approved, after a restart too, and never otherwise", async () => {
      const refunds = async () => (await seen()).refunds.length;
      const earlier = await refunds();
      const [declined, ignored, approved] = [open(), open(), open()];
      await declined.decline((await declined.say(REFUND)).interrupts[0]);
      await ignored.resolve((await ignored.say(REFUND)).interrupts[0], { approved: "no" });
      const asked = await approved.say(REFUND);
      assert.equal(await refunds(), earlier);
      assert.ok(!JSON.stringify(asked.events).includes("signature"));

      await gateway.restart();
      const run = await approved.resolve(asked.interrupts[0], { approved: true });
      assert.deepEqual(run.results, [{ id: asked.calls[0].id, content: "refunded 40" }]);
      await approved.say("thanks");
      assert.equal(await refunds(), earlier + 1);
    });

    testAnswers("a tool that needs approval", { open });

    test("regenerate and edit have useChat's triggers", async () => {
      const chat = open();
      const request = async () => {
        const { trigger, messageId, messages } = (await seen()).body;
        return [trigger, messageId, messages.map(({ parts }) => parts.at(-1).text)];
      };
      await chat.say("one");
      await chat.say("two");
      chat.agent.setMessages(chat.messages.slice(0, 3));
      await chat.run();
      assert.deepEqual(await request(), ["regenerate-message", undefined, ["one", "You said one", "two"]]);
      chat.agent.setMessages([{ ...chat.messages[0], content: "edited" }]);
      await chat.run();
      assert.deepEqual(await request(), ["submit-message", chat.messages[0].id, ["edited"]]);
      assert.deepEqual(chat.transcript, ["user: edited", "assistant: You said edited"]);
    });

    test("a model's failure is an error without its words, and the thread goes on", async () => {
      const chat = open();
      const run = await chat.say("fail", { fails: true });
      assert.deepEqual([run.text, run.error.metadata.reason], ["Half", "upstream_error"]);
      assert.ok(!JSON.stringify(run).includes(SECRET));
      assert.equal((await chat.say("again")).text, "You said again");
    });

    test("a call that the page never answers does not break the thread", async () => {
      const chat = open();
      await chat.say("call pick_color {}", { tools: [PICK_COLOR] });
      assert.equal((await chat.say("never mind")).text, "You said never mind");
    });

    test("leaving aborts the model", async () => {
      await open().say("hang", { abortOn: ({ type }) => type === "TEXT_MESSAGE_CONTENT" });
      await eventually("the abort", async () => (await seen()).aborted === 1);
    });

    test("a route that dies in mid-answer is no success", async () => {
      const run = await killedInMidAnswer(server, open());
      assert.deepEqual([run.text, run.error.metadata.reason], ["Working", "truncated"]);
    });
  });
}
