// What has to hold on the Python and on the JavaScript server.
import assert from "node:assert/strict";
import { test } from "node:test";
import { testAnswers } from "../e2e/support/approvals.js";
import { Chat } from "../e2e/support/client.js";
import { compare } from "./compare.js";

export const pageTool = (name) => ({ name, description: `The page's ${name}`, parameters: { type: "object", properties: {} } });

export function testBothServers(world) {
  const open = (graph) => new Chat(world.gateway.endpoint(`${graph}-outcomes`));

  test("chat, with a tool of the graph's and a tool of the page's", async () => {
    const page = await compare(world, "chat", {
      tools: [pageTool("set_colour")],
      async play(page) {
        await page.say('call weather {"city":"Oslo"}');
        await page.say('call set_colour {"colour":"teal"}');
        await page.runTool("set_colour", "painted");
        await page.say("thanks");
      },
    });
    assert.deepEqual(page.outcome.messages.slice(-3), ["assistant: Result: painted", "user: thanks", "assistant: You said thanks"]);
  });

  test("regenerate", async () => {
    await compare(world, "chat", {
      async play(page) {
        await page.say("hello");
        await page.regenerate();
      },
      differences: {
        messages: { why: "the adapter goes on from the old answer, and the gateway replaces it", gateway: (both) => both.slice(0, -1) },
      },
    });
  });

  for (const [form, outcomes] of Object.entries({ "an on_interrupt event": false, "an interrupt outcome": true })) {
    test(`a pause as ${form} shows its value beside the state, and takes the answer`, async () => {
      const page = await compare(world, "planner", {
        outcomes,
        async play(page) {
          await page.say("plan a trip");
          assert.deepEqual(page.agent.state.steps, ["pack", "fly"]);
          await page.answer("only pack");
        },
      });
      assert.deepEqual(page.questions, [{ steps: ["pack", "fly"] }]);
    });
  }

  test("the approval middleware approves, edits and rejects", async () => {
    const edited = { name: "refund", args: { amount: 4 } };
    const decisions = [{ type: "approve" }, { type: "edit", edited_action: edited, editedAction: edited }, { type: "reject", message: "No." }];
    const page = await compare(world, "approval", {
      outcomes: true,
      async play(page) {
        for (const decision of decisions) {
          await page.say('call refund {"amount":40}');
          await page.answer({ decisions: [decision] });
        }
      },
      differences: {
        messages: {
          why: "no event can mark a result as failed, so the gateway says it in the text",
          gateway: (messages) => messages.map((message) => message.replace(/^tool: (.*No\.)$/, "tool: Error: $1")),
        },
      },
    });
    assert.match(page.outcome.messages.join("\n"), /refunded 40\n[^]*refunded 4\n/);
  });

  for (const graph of ["approval", "approval-per-call"]) testAnswers(graph, { open: () => open(graph), edits: true, tellsReason: true });
  testAnswers("a breakpoint", {
    open: () => open("gated"),
    script: 'call weather {"city":"Oslo"}',
    ran: (run) => run.results.map(() => 40),
    needsNoPayload: true,
  });

  test("cancelling an approval rejects each of its calls, and a plain yes approves", async () => {
    const chat = open("approval");
    const [interrupt] = (await chat.say('call refund {"amount":40} + refund {"amount":7}')).interrupts;
    assert.match(interrupt.message, /refund/);
    const declined = await chat.decline(interrupt);
    assert.equal(declined.results.length, 2);
    assert.doesNotMatch(JSON.stringify(declined.results), /refunded/);

    const { interrupts } = await chat.say('call refund {"amount":5}');
    assert.equal((await chat.resolve(interrupts[0], { approved: true })).text, "Result: refunded 5");
  });

  test("what the PII middleware redacts is gone from the page, the store and the thread list", async () => {
    const page = await compare(world, "redacting", {
      async play(page) {
        await page.say("mail bob@example.com");
        await page.say("reveal");
      },
    });
    assert.equal(page.outcome.messages.length, 4);
    const thread = await world.gateway.request("GET", `/v1/threads/${page.agent.threadId}`);
    assert.doesNotMatch(JSON.stringify([page.agent.messages, thread.body]), /@example/);
  });

  test("a PDF reaches the model", async () => {
    const source = { type: "data", mimeType: "application/pdf", value: "JVBERi0xLjQK" };
    await open("chat").say([{ type: "text", text: "read" }, { type: "document", source, metadata: { filename: "a.pdf" } }]);
    const { file } = world.model.request.messages.at(-1).content[1];
    assert.deepEqual(file, { file_data: "data:application/pdf;base64,JVBERi0xLjQK", filename: "a.pdf" });
  });

  test("a breakpoint is passed, and a stop frees the thread at once", async () => {
    const chat = open("gated");
    const { interrupts } = await chat.say('call weather {"city":"Oslo"}');
    assert.equal((await chat.resolve(interrupts[0], true)).results.length, 1);

    const stop = () => world.gateway.request("POST", `/v1/threads/${chat.threadId}/cancel`);
    await chat.say("hang", { onEvent: ({ type }) => type === "TEXT_MESSAGE_CONTENT" && stop() });
    assert.equal(chat.transcript.at(-1), "assistant: Working");
    assert.equal((await chat.say("again")).text, "You said again");
    assert.doesNotMatch(world.gateway.log, /could not be cancelled/);
  });
}
