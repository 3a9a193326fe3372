// assistant-ui's own AG-UI runtime, rendered without a screen.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { after, before, it } from "node:test";
import { HttpAgent } from "@ag-ui/client";
import { AssistantRuntimeProvider } from "@assistant-ui/react";
import * as agUi from "@assistant-ui/react-ag-ui";
import { createElement } from "react";
import { create } from "react-test-renderer";
import { eventually } from "../e2e/support/process.js";
import { startBackend } from "./backend.js";

let backend;
before(async () => (backend = await startBackend()));
after(() => backend.stop());

async function openApp(test, agentId) {
  const app = { threadId: randomUUID(), errors: [], runsEnded: 0 };
  const agent = new HttpAgent({ url: backend.gateway.endpoint(agentId), threadId: app.threadId });
  agent.subscribe({ onRunFinalized: () => void app.runsEnded++ });
  function Hooks() {
    app.interrupts = agUi.useAgUiInterrupts();
    app.answer = agUi.useAgUiSubmitInterruptResponses();
    app.steerAway = agUi.useAgUiSteerAway();
    app.state = agUi.useAgUiState();
    app.setState = agUi.useAgUiSetState();
    return null;
  }
  function Page() {
    const runtime = agUi.useAgUiRuntime({ agent, onError: (error) => app.errors.push(error.message) });
    app.thread = runtime.thread;
    return createElement(AssistantRuntimeProvider, { runtime }, createElement(Hooks));
  }
  const page = create(createElement(Page));
  test.after(() => page.unmount());
  await eventually("the page to render", () => app.steerAway);

  app.messages = () => app.thread.getState().messages;
  app.texts = () => app.messages().flatMap(({ content }) => content.filter(({ type }) => type === "text").map(({ text }) => text));
  /** Does something that starts a run, and waits for its end. */
  app.run = async (action) => {
    const runsEnded = app.runsEnded;
    await action();
    await eventually("the run to end", () => app.runsEnded > runsEnded && !app.thread.getState().isRunning);
    assert.deepEqual(app.errors, []);
  };
  app.say = (text) => app.run(() => app.thread.append(text));
  app.edit = (index, text) =>
    app.run(() => app.thread.append({ parentId: app.messages()[index - 1]?.id ?? null, role: "user", content: [{ type: "text", text }] }));
  app.showPreviousBranch = (index) => app.thread.getMessageByIndex(index).switchToBranch({ position: "previous" });
  return app;
}

async function assertEverywhere(app, texts) {
  assert.deepEqual(backend.lastPrompt(), texts.slice(0, -1), "what the model got");
  assert.deepEqual(app.texts(), texts, "what the page shows");
  assert.deepEqual(await backend.stored(app.threadId), texts, "what is stored");
}

it("edits a message, and goes back to the branch that it left", async (test) => {
  const app = await openApp(test, "echo");
  await app.say("one");
  await app.say("two");
  await app.edit(2, "three");
  await assertEverywhere(app, ["one", "re: one", "three", "re: three"]);

  app.showPreviousBranch(2);
  await eventually("the first branch", () => app.texts().includes("two"));
  await app.say("four");
  await assertEverywhere(app, ["one", "re: one", "two", "re: two", "four", "re: four"]);
});

it("edits the first message", async (test) => {
  const app = await openApp(test, "echo");
  await app.say("one");
  await app.edit(0, "other");
  await assertEverywhere(app, ["other", "re: other"]);
});

it("regenerates, and goes on from the answer before", async (test) => {
  const app = await openApp(test, "echo");
  await app.say("one");
  const [, { id: firstAnswer }] = (await backend.gateway.request("GET", `/v1/threads/${app.threadId}/messages`)).body.messages;
  await app.run(() => app.thread.getMessageByIndex(1).reload());
  await assertEverywhere(app, ["one", "re: one"]);

  app.showPreviousBranch(1);
  await eventually("the first answer", () => app.messages()[1].id === firstAnswer);
  await app.say("two");
  await assertEverywhere(app, ["one", "re: one", "two", "re: two"]);
  const { body } = await backend.gateway.request("GET", `/v1/threads/${app.threadId}/messages`);
  assert.equal(body.messages[1].id, firstAnswer);
});

it("answers an interrupt", async (test) => {
  const app = await openApp(test, "demo");
  await app.say("approve");
  const [{ id }] = await eventually("the interrupt", () => app.interrupts.length > 0 && app.interrupts);
  await app.run(() => app.answer([{ interruptId: id, status: "resolved", payload: { approved: true } }]));
  assert.equal(app.texts().at(-1), "The demo refund was approved.");
});

it("steers away from an interrupt, and gets its new message answered", async (test) => {
  const app = await openApp(test, "demo");
  await app.say("approve");
  await eventually("the interrupt", () => app.interrupts.length > 0);
  await app.run(() => app.steerAway("state"));
  const stored = (await backend.stored(app.threadId)).filter(Boolean);
  assert.deepEqual(stored.slice(-3, -1), ["The demo refund was not approved.", "state"]);
  assert.deepEqual(app.texts().slice(-3), stored.slice(-3));
  assert.deepEqual(app.state, { counter: 1 });
});

it("removes a key from the state", async (test) => {
  const app = await openApp(test, "branching");
  app.setState({ a: 1, b: 2 });
  await app.say("one");
  app.setState({ a: 1 });
  await app.say("two");
  const { body } = await backend.gateway.request("GET", `/v1/threads/${app.threadId}`);
  assert.deepEqual([app.state, body.state], [{ a: 1 }, { a: 1 }]);
});
