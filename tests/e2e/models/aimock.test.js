// The three model APIs as aimock, an independent implementation, speaks them.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, describe, test } from "node:test";
import { fileURLToPath } from "node:url";
import { Chat } from "../support/client.js";
import { startGateway } from "../support/gateway.js";
import { tempFolder } from "../support/process.js";
import { startServer } from "../support/server.js";
import { modelAgents, modelKinds, weatherTool } from "./kinds.js";

const weatherIn = (city) => ({ name: "get_weather", arguments: { city } });
const fixtures = [
  { match: { userMessage: "ponder" }, response: { reasoning: "Six sevens are forty-two.", content: "Forty-two." } },
  { match: { userMessage: "compare" }, response: { toolCalls: [weatherIn("Oslo"), weatherIn("Lima")] } },
];
let aimock;
let gateway;

before(async () => {
  const file = join(tempFolder(), "fixtures.json");
  writeFileSync(file, JSON.stringify({ fixtures }));
  aimock = await startServer({
    command: fileURLToPath(new URL("../node_modules/.bin/llmock", import.meta.url)),
    args: (port) => ["-h", "127.0.0.1", "-p", port, "-f", file, "--strict"],
    readyPath: "/health",
  });
  gateway = await startGateway(modelAgents(aimock.url, "mock"));
});
after(() => Promise.all([gateway?.stop(), aimock?.stop()]));

for (const kind of modelKinds) {
  describe(kind, () => {
    test("reasoning and text are separate messages, turn after turn", async () => {
      const chat = new Chat(gateway.endpoint(kind));
      await chat.say("ponder");
      await chat.say("ponder");
      const turn = ["user: ponder", "reasoning: Six sevens are forty-two.", "assistant: Forty-two."];
      assert.deepEqual(chat.transcript, [...turn, ...turn]);
    });

    test("parallel calls are left to the client", async () => {
      const run = await new Chat(gateway.endpoint(kind)).say("compare", { tools: [weatherTool] });
      assert.deepEqual(run.calls.map(({ args }) => JSON.parse(args).city), ["Oslo", "Lima"]);
      assert.deepEqual(run.last.outcome.pendingToolCallIds, run.calls.map(({ id }) => id));
    });
  });
}
