// TanStack AI's ChatClient.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { after, before, it } from "node:test";
import { ChatClient, fetchServerSentEvents } from "@tanstack/ai-client";
import { eventually } from "../e2e/support/process.js";
import { startBackend } from "./backend.js";

let backend;
before(async () => (backend = await startBackend()));
after(() => backend.stop());

function openChat(url, options) {
  const [threadId, errors] = [randomUUID(), []];
  const client = new ChatClient({ threadId, connection: fetchServerSentEvents(url, options), onError: (error) => errors.push(error.message) });
  const texts = () => client.getMessages().flatMap(({ parts }) => parts.filter(({ type }) => type === "text").map(({ content }) => content));
  return { client, threadId, errors, texts };
}

it("chats and regenerates", async () => {
  const { client, threadId, errors, texts } = openChat(backend.gateway.endpoint("echo"));
  await client.sendMessage("one");
  await client.sendMessage("two");
  await client.reload();
  const expected = ["one", "re: one", "two", "re: two"];
  assert.deepEqual([texts(), await backend.stored(threadId), errors], [expected, expected, []]);
});

for (const route of ["/v1/ag-ui/demo", "/ag-ui/demo/run"]) {
  it(`resolves an interrupt on ${route}`, async () => {
    const { client, errors, texts } = openChat(backend.gateway.url + route);
    await client.sendMessage("approve");
    const [interrupt] = client.getInterrupts();
    assert.deepEqual([interrupt.kind, interrupt.canResolve, Boolean(interrupt.responseSchema)], ["generic", true, true]);
    interrupt.resolveInterrupt({ approved: true });
    await eventually("the answer", () => errors.length > 0 || texts().at(-1) === "The demo refund was approved.");
    assert.deepEqual(errors, []);
  });
}

it("picks a detached run up where its connection broke", async () => {
  let breakConnection;
  /** Fails the first response's body on demand, as a lost network does. */
  async function fetchClient(url, init) {
    const response = await fetch(url, init);
    if (breakConnection) return response;
    const fragile = new TransformStream({ start: (body) => (breakConnection = () => body.error(new TypeError("network error"))) });
    return new Response(response.body.pipeThrough(fragile), response);
  }
  const { client, errors, texts } = openChat(`${backend.gateway.endpoint("puppet")}?detach=true`, { fetchClient });
  const sent = client.sendMessage("Count");
  const reply = (await backend.puppet.replyTo("Count")).say("One");
  await eventually("the first token", () => texts().at(-1) === "One");
  breakConnection();
  reply.say(" two").finish();
  await sent;
  assert.deepEqual([texts(), errors], [["Count", "One two"], []]);
});
