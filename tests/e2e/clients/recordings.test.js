// Every recorded stream of an AG-UI server, through the gateway to both client generations.
import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { after, before, test } from "node:test";
import { Chat, clients, currentClient } from "../support/client.js";
import { startGateway } from "../support/gateway.js";

const fixture = (name) => readFileSync(new URL(`../../fixtures/ag-ui/${name}`, import.meta.url), "utf8");

let received;

/** Plays the recording that the user's message names. */
const player = createServer(async (request, response) => {
  received = await json(request);
  const { messages } = received;
  response.writeHead(200, { "content-type": "text/event-stream" }).end(fixture(`${messages[0].content}.response.sse`));
});
let gateway;

before(async () => {
  await once(player.listen(0, "127.0.0.1"), "listening");
  gateway = await startGateway(`[agents.player]\nkind = "ag-ui"\nurl = "http://127.0.0.1:${player.address().port}"`);
});
after(() => Promise.all([gateway?.stop(), player.close().closeAllConnections()]));

for (const line of fixture("expected.txt").trim().split("\n")) {
  const [name] = line.split(":");
  test(name, async () => {
    for (const client of clients) {
      const fails = line.endsWith("upstream_error") || (line.endsWith("cancelled") && client !== currentClient);
      const chat = new Chat(gateway.endpoint(), { client });
      await chat.say(name, { fails });
      assert.deepEqual((await gateway.request("GET", `/v1/threads/${chat.threadId}/messages`)).body.messages, chat.messages);
    }
  });
}

test("only an on_interrupt event can be answered by command, as clients without resume do", async () => {
  for (const [name, reaches] of [["langgraph-on-interrupt", true], ["agentc-interrupt", false]]) {
    const chat = new Chat(gateway.endpoint());
    await chat.say(name);
    const forwardedProps = { command: { resume: "yes", goto: "pay" } };
    const body = JSON.stringify({ threadId: chat.threadId, runId: "answer", messages: [], forwardedProps });
    await (await fetch(chat.agent.url, { method: "POST", headers: { "content-type": "application/json" }, body })).text();
    assert.deepEqual(received.forwardedProps, reaches ? { command: { resume: "yes" } } : {});
  }
});
