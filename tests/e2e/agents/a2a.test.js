// Real a2a-sdk servers, of both protocol versions, behind the gateway.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, describe, test } from "node:test";
import { fileURLToPath } from "node:url";
import { Chat, clients } from "../support/client.js";
import { gatewayCommand, startGateway } from "../support/gateway.js";
import { eventually } from "../support/process.js";
import { pythonProgram, startServer } from "../support/server.js";

const agents = [
  { name: "streaming", sdk: "current", path: "/streaming/", streams: true },
  { name: "blocking", sdk: "current", path: "/blocking", streams: false },
  { name: "compat", sdk: "current", path: "/compat/", streams: true },
  { name: "rest", sdk: "current", path: "/rest", streams: true },
  { name: "legacy", sdk: "legacy", path: "", streams: true },
  { name: "legacy-blocking", sdk: "legacy", path: "/blocking/", streams: false },
];
const servers = {};
let config;
let gateway;

async function startSdk(sdk, environment) {
  servers[sdk] = await startServer({
    command: pythonProgram(environment),
    args: (port) => ["-B", fileURLToPath(new URL(`a2a_servers/${sdk}.py`, import.meta.url)), port],
    env: { OTEL_INSTRUMENTATION_A2A_SDK_ENABLED: "false" },
  });
}

before(async () => {
  await Promise.all([startSdk("current", "AGENTS_PYTHON"), startSdk("legacy", "LEGACY_A2A_PYTHON")]);
  config = agents
    .map(({ name, sdk, path }) => `[agents.${name}]\nkind = "a2a"\nurl = "${servers[sdk].url}${path}"\n`)
    .join("");
  gateway = await startGateway(config);
});
after(() => Promise.all([gateway, ...Object.values(servers)].map((server) => server?.stop("SIGKILL"))));

/** The agent's own record of the conversation, once it has seen a cancel. */
const logAfterCancel = (chat) =>
  eventually("the cancel to reach the task", async () => /.*\(cancelled\)/.exec((await chat.say("log")).text)?.[0]);

test("an agent that is renamed and moved here brings its conversations along", async (context) => {
  const moving = await startGateway('[agents.old]\nkind = "demo"');
  context.after(() => moving.stop());
  const chat = new Chat(moving.endpoint("old"));
  await chat.say("I am allergic to nuts");
  const moved = `[agents.new]\naliases = ["old"]\nkind = "a2a"\nurl = "${servers.current.url}/streaming/"`;
  writeFileSync(join(moving.folder, "gateway.toml"), moved);
  await moving.restart();

  await chat.say("What can I eat?");
  assert.match((await chat.say("log")).text, /user: I am allergic to nuts.*assistant: .*What can I eat\?/s);
});

for (const { name, streams } of agents) {
  describe(name, () => {
    const open = (config) => new Chat(gateway.endpoint(name), config);

    test("answers, and keeps one context per thread", async () => {
      const chat = open();
      assert.equal((await chat.say("hello")).text, "Hello, wörld!");
      assert.equal((await chat.say("direct")).text, "A direct reply.");
      assert.equal((await chat.say("log")).text, "hello | direct | log");
      assert.equal((await open().say("log")).text, "log");
    });

    test("an answer told in statuses and again as an artifact appears once", async () => {
      const chat = open();
      await chat.say("status");
      assert.deepEqual(chat.transcript, ["user: status", "assistant: Told in statuses"]);
    });

    test("an answer that is only in statuses arrives, and a replaced artifact is gone", async () => {
      const chat = open();
      await chat.say("murmur");
      await chat.say("redraft");
      assert.deepEqual(chat.transcript, ["user: murmur", "assistant: Only in statuses", "user: redraft", "assistant: card ****"]);
    });

    test("files go in and data comes out", async () => {
      const image = { type: "image", source: { type: "data", mimeType: "image/png", value: "iVBORw0KGgo=" } };
      assert.equal((await open().say([{ type: "text", text: "parts" }, image])).text, "text, image/png");
      const [data] = (await open().say("data")).all("CUSTOM");
      assert.deepEqual([data.name, data.value.data], ["a2a.data", { city: "Oslo" }]);
    });

    for (const client of clients) {
      test(`a task that asks twice is resumed twice by client ${client.version}`, async () => {
        const chat = open({ client });
        const [first] = (await chat.say("book")).interrupts;
        assert.deepEqual([first.reason, first.message], ["input_required", "Which city?"]);
        const [second] = (await chat.resolve(first, "Springfield")).interrupts;
        assert.equal(second.message, "Which Springfield?");
        assert.notEqual(second.id, first.id);
        assert.equal((await chat.resolve(second, "Illinois")).text, "Booked for Illinois");
      });
    }

    test("a sign-in request is an interrupt, answered with data after a restart", async () => {
      const chat = open();
      const [interrupt] = (await chat.say("login")).interrupts;
      assert.equal(interrupt.reason, "auth_required");
      await gateway.restart();
      assert.equal((await chat.resolve(interrupt, { done: true })).text, "Booked for [{'done': True}]");
    });

    test("declining a question cancels the task", async () => {
      const chat = open();
      await chat.decline((await chat.say("book")).interrupts[0]);
      assert.match(await logAfterCancel(chat), /^book \| \(cancelled\)/);
    });

    test("a stop reaches the task", async () => {
      const chat = open();
      const stop = () => gateway.request("POST", `/v1/threads/${chat.threadId}/cancel`);
      let stopping;
      const onEvent = ({ type }) => type === "TEXT_MESSAGE_CONTENT" && (stopping ??= stop());
      const run = await chat.say("slow", { onEvent });
      assert.equal(run.last.outcome.type, "cancelled");
      assert.equal((await stopping).body.cancelled, true);
      await logAfterCancel(chat);
    });

    for (const script of streams ? ["fail", "raise"] : ["fail"]) {
      test(`"${script}" ends the run without the agent's own words`, async () => {
        const run = await open().say(script, { fails: true });
        assert.doesNotMatch(JSON.stringify(run.events), /db-7/);
      });
    }
  });
}

test("the card's tenant is named on each binding", async () => {
  for (const name of ["streaming", "blocking", "rest"]) {
    assert.equal((await new Chat(gateway.endpoint(name)).say("tenant")).text, "acme");
  }
});

test("check --probe reads every card", async () => {
  const { status, output } = await gatewayCommand(config, ["check", "--probe"]);
  assert.equal(status, 0, output);
});
