import assert from "node:assert/strict";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { test } from "node:test";
import { LangGraphAgent } from "../drop-in/node_modules/@ag-ui/langgraph/dist/index.mjs";
import { Chat } from "../e2e/support/client.js";
import { startGateway } from "../e2e/support/gateway.js";
import { pageAt, startPython, stored, testMatrix, useWorld } from "./matrix.js";
import { lines } from "./page.js";

const world = useWorld(
  (env) => startPython("DEEPAGENTS_PYTHON", "deepagents", ["langgraph", "dev", "--no-browser", "--no-reload", "--n-jobs-per-worker", "10"], env, "/ok"),
  (url) => `[agents.deep]\nkind = "langgraph"\nurl = "${url}"\ngraph = "agent"`,
);

function decide(page, { approved, editedArgs }) {
  const edit = { type: "edit", edited_action: { name: "refund", args: editedArgs } };
  return page.resume({ decisions: [editedArgs ? edit : { type: approved ? "approve" : "reject" }] });
}

testMatrix(world, {
  name: "deepagents",
  agent: "deep",
  direct: (deploymentUrl) => (threadId) => new LangGraphAgent({ deploymentUrl, graphId: "agent", threadId, enableLegacyOnInterruptEvent: false }),
  decide,
  differences: {
    decline: {
      why: "no event can mark a result as failed, so the gateway says it in the text",
      gateway: ({ messages }) => ({ messages: messages.map((line) => line.replace(/^tool: /, "tool: Error: ")) }),
    },
    stop: {
      why: "the adapter drops the words that the user has read, and the gateway keeps them",
      gateway: ({ messages }) => ({ messages: messages.toSpliced(1, 0, "assistant: Working") }),
    },
    regenerate: {
      why: "the adapter keeps the old answer beside the new one, and the gateway replaces it",
      gateway: ({ messages }) => ({ messages: messages.toSpliced(3, 1) }),
    },
  },
});

for (const [how, errand] of Object.entries({ "at once": 'weather {"city":"Oslo"}', "after a pause": 'refund {"amount":40}' })) {
  test(`a subagent's call that runs ${how} is the subagent's, and the main graph never hears of it`, async () => {
    const page = pageAt(world, "deep");
    await page.say(`call task ${JSON.stringify({ description: `call ${errand}`, subagent_type: "clerk" })}`);
    if (page.interrupts.length) await decide(page, { approved: true });

    const speakers = ["user", "assistant calls", "subagent's assistant calls", "subagent's tool", "subagent's assistant", "tool", "assistant"];
    const speakersOf = (messages) => lines(messages).map((line) => /^.*?(?=:|(?<=calls) )/.exec(line)[0]).sort();
    assert.deepEqual(speakersOf(page.agent.messages), speakers.toSorted());
    assert.deepEqual(lines(await stored(world, page)).sort(), lines(page.agent.messages).sort());
    const [task] = page.agent.messages.flatMap(({ toolCalls = [] }) => toolCalls);
    const started = page.events.filter(({ type }) => type === "SUBAGENT_STARTED");
    assert.deepEqual(started.map(({ name, parentToolCallId }) => [name, parentToolCallId]), page.endings.map(() => ["clerk", task.id]));

    await page.say("thanks");
    await page.regenerate();
    assert.deepEqual(world.model.history.map((line) => line.split(":")[0]), ["user", "assistant", "tool", "assistant", "user"]);
  });
}

test("a detached run goes on when its connection to the server is cut", async () => {
  let cuts = 0;
  const proxy = createServer((gateway) => {
    const server = connect(world.server.port, "127.0.0.1");
    gateway.pipe(server);
    server.on("data", (bytes) => {
      const at = cuts ? -1 : bytes.indexOf('"content":"two "');
      if (at < 0) return void gateway.write(bytes);
      cuts += 1;
      gateway.end(bytes.subarray(0, at));
      server.destroy();
    });
    for (const [socket, other] of [[gateway, server], [server, gateway]]) socket.on("error", () => {}).on("close", () => other.end());
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  const gateway = await startGateway(world.config.replace(world.server.url, `http://127.0.0.1:${proxy.address().port}`));
  const run = await new Chat(`${gateway.endpoint("deep")}?detach=true`).say("one two three").finally(() => gateway.stop());
  proxy.close();
  assert.deepEqual([run.text, cuts], ["You said one two three", 1]);
});
