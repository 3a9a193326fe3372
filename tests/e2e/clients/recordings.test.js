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

/** Plays the recording that the user's message names. */
const player = createServer(async (request, response) => {
  const { messages } = await json(request);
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
