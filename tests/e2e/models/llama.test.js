// A real model behind the gateway. Run it with scripts/real-model.
import assert from "node:assert/strict";
import { after, before, describe, test } from "node:test";
import { startShop } from "../../tools/servers.js";
import { Chat, clients } from "../support/client.js";
import { gatewayCommand, startGateway } from "../support/gateway.js";
import { startServer } from "../support/server.js";
import { modelAgents, modelKinds, weatherTool } from "./kinds.js";

const { LLAMA_SERVER, LLAMA_MODEL, LLAMA_TEMPLATE } = process.env;
let llama;
let shop;
let gateway;

before(async () => {
  llama = await startServer({
    command: LLAMA_SERVER,
    args: (port) => [
      ...["--model", LLAMA_MODEL, "--alias", "smollm2", "--jinja", "--chat-template-file", LLAMA_TEMPLATE],
      ...["--host", "127.0.0.1", "--port", port, "--offline", "--no-ui"],
      ...["--threads", 1, "--parallel", 1, "--ctx-size", 1024, "--predict", 128, "--temp", 0],
    ],
    readyPath: "/health",
  });
  shop = await startShop();
  // So small a model can choose from only one tool.
  const oneTool = 'mcp = ["shop"]\ntool_rules = [{ tools = "get_weather", action = "ask" }, { tools = "*", action = "deny" }]';
  const variants = [["", ""], ["-brief", "max_tokens = 2"], ["-mcp", oneTool]];
  gateway = await startGateway(shop.table + variants.map((variant) => modelAgents(llama.url, "smollm2", ...variant)).join(""));
});
after(() => Promise.all([gateway?.stop(), llama?.stop(), shop?.stop()]));

for (const kind of modelKinds) {
  describe(kind, () => {
    test("streams text and counts its tokens", async (t) => {
      const run = await new Chat(gateway.endpoint(kind)).say("What is the capital of France? Answer in one sentence.");
      t.diagnostic(run.text);
      assert.match(run.text, /Paris/);
      assert.ok(run.all("TEXT_MESSAGE_CONTENT").length > 1);
      const [{ inputTokens, outputTokens }] = run.last.usage;
      assert.ok(inputTokens > 0 && outputTokens > 0);
    });

    for (const client of clients) {
      test(`makes a client tool round trip with client ${client.version}`, async (t) => {
        const chat = new Chat(gateway.endpoint(kind), { client });
        const tools = [weatherTool];
        const { calls } = await chat.say("What is the weather in Paris?", { tools });
        assert.deepEqual(calls.map(({ name, args }) => [name, JSON.parse(args)]), [["get_weather", { city: "Paris" }]]);

        const answer = await chat.answer(calls[0].id, "It is sunny and 23 degrees.", { tools });
        t.diagnostic(answer.text);
        assert.match(answer.text, /sunny|23/);
      });
    }

    test("calls a tool of a real MCP server, once that is approved", async (t) => {
      const chat = new Chat(gateway.endpoint(`${kind}-mcp`));
      const [approval] = (await chat.say("What is the weather in Paris?")).interrupts;
      const run = await chat.resolve(approval, { approved: true });
      t.diagnostic(run.text);
      assert.deepEqual(JSON.parse(run.results[0].content), { city: "Paris", degrees: 23 });
      assert.match(run.text, /23/);
    });

    test("shortens a message that is too long, and goes on", async () => {
      const chat = new Chat(gateway.endpoint(kind));
      const run = await chat.say("word ".repeat(2000));
      assert.equal(run.last.metadata.warnings[0].code, "message_shortened");
      assert.match((await chat.say("What is the capital of France? Answer in one sentence.")).text, /Paris/);
    });

    test("keeps a chat of 100 turns going in a context of 1,024 tokens", async (t) => {
      const chat = new Chat(gateway.endpoint(`${kind}-brief`));
      const starts = new Set();
      let [input, cached] = [0, 0];
      for (let turn = 1; turn <= 100; turn++) {
        const { text, last } = await chat.say(`Count on from ${turn}.`);
        assert.ok(text, `turn ${turn} has no answer`);
        for (const { code, messageId } of last.metadata?.warnings ?? []) {
          assert.equal(code, "history_shortened");
          starts.add(messageId);
        }
        input += last.usage[0].inputTokens;
        cached += last.usage[0].cachedInputTokens ?? 0;
      }
      t.diagnostic(`shortened ${starts.size} times; ${cached} of ${input} input tokens came from the cache`);
      assert.ok(starts.size >= 2 && starts.size <= 10);
    });
  });
}

test("check --probe finds the model", async () => {
  const { status, output } = await gatewayCommand(modelAgents(llama.url, "smollm2"), ["check", "--probe"]);
  assert.equal(status, 0, output);
});
