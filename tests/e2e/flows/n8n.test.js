// The n8n preset against real n8n. scripts/real-flows installs that and runs this.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { SECRET, startModel } from "../graphs/model.js";
import { Chat } from "../support/client.js";
import { gatewayCommand, startGateway } from "../support/gateway.js";
import { Child, eventually, freePort, tempFolder } from "../support/process.js";
import { startServer } from "../support/server.js";

const NODE = join(process.env.FLOWS_NODE, "bin/node");
const N8N = join(process.env.FLOWS_SERVER, "n8n");
const QUIET = {
  N8N_DIAGNOSTICS_ENABLED: "false",
  N8N_VERSION_NOTIFICATIONS_ENABLED: "false",
  N8N_DYNAMIC_BANNERS_ENABLED: "false",
  N8N_TEMPLATES_ENABLED: "false",
  N8N_LICENSE_AUTO_RENEW_ENABLED: "false",
  N8N_DISABLED_MODULES: "community-packages,mcp-registry",
};

const node = (name, type, typeVersion, parameters, more) => ({ id: name, name, type, typeVersion, parameters, position: [0, 0], ...more });
const langchain = (name, type, ...rest) => node(name, `@n8n/n8n-nodes-langchain.${type}`, ...rest);
const link = (type, to) => ({ [type]: [[{ node: to, type, index: 0 }]] });
const trigger = (id, responseMode) => langchain("Chat", "chatTrigger", 1.3, { public: true, options: { responseMode } }, { webhookId: id });

const WORKFLOWS = [
  {
    id: "streaming",
    nodes: [
      trigger("streaming", "streaming"),
      langchain("Agent", "agent", 3, { options: {} }),
      langchain("Model", "lmChatOpenAi", 1, { model: "scripted", options: { maxRetries: 0 } }, { credentials: { openAiApi: { id: "model", name: "model" } } }),
      langchain("Memory", "memoryBufferWindow", 1.3, {}),
      langchain("Calculator", "toolCalculator", 1, {}),
    ],
    connections: {
      Chat: link("main", "Agent"),
      Model: link("ai_languageModel", "Agent"),
      Memory: link("ai_memory", "Agent"),
      Calculator: link("ai_tool", "Agent"),
    },
  },
  ...["output", "elsewhere"].map((name) => ({
    id: name,
    nodes: [
      trigger(name, "lastNode"),
      node("Set", "n8n-nodes-base.set", 3.4, {
        assignments: { assignments: [{ id: "a", name, type: "string", value: "={{ $json.metadata.user }} said {{ $json.chatInput }}" }] },
      }),
    ],
    connections: { Chat: link("main", "Set") },
  })),
];

let model, server, gateway;
const agent = (id) => `[agents.${id}]\npreset = "n8n"\nurl = "${server.url}/webhook/${id}/chat"\n`;
const open = (id = "streaming") => new Chat(gateway.endpoint(id));

before(async () => {
  model = await startModel();
  const cwd = tempFolder();
  const env = { ...QUIET, N8N_USER_FOLDER: cwd, N8N_LISTEN_ADDRESS: "127.0.0.1", N8N_RUNNERS_BROKER_PORT: await freePort() };
  env.PATH = `${process.env.FLOWS_NODE}/bin:${process.env.PATH}`;
  const n8n = async (...args) => {
    const child = new Child(NODE, [N8N, ...args], { cwd, env });
    assert.equal(await child.exited(), 0, child.output);
  };
  const load = (what, list) => {
    writeFileSync(join(cwd, "input.json"), JSON.stringify(list));
    return n8n(`import:${what}`, "--input=input.json");
  };
  await load("credentials", [{ id: "model", name: "model", type: "openAiApi", data: { apiKey: "none", url: model.url } }]);
  await load("workflow", WORKFLOWS.map((workflow) => ({ name: workflow.id, settings: { executionOrder: "v1" }, ...workflow })));
  for (const { id } of WORKFLOWS) await n8n("publish:workflow", `--id=${id}`);
  const args = (port) => [`N8N_PORT=${port}`, NODE, N8N, "start"];
  server = await startServer({ command: "env", args, readyPath: "/healthz/readiness", cwd, env });
  for (const { id } of WORKFLOWS) await eventually(`the workflow ${id}`, async () => (await fetch(`${server.url}/webhook/${id}/chat`)).ok);
  gateway = await startGateway([...WORKFLOWS.map(({ id }) => id), "unknown"].map(agent).join(""));
});
after(() => Promise.all([gateway?.stop(), server?.stop(), model.stop()]));

test("an agent's answer streams, in a step, and n8n remembers each thread by itself", async () => {
  const chat = open();
  const run = await chat.say('a "b" {{ 1 + 1 }} é');
  assert.equal(run.text, 'You said a "b" {{ 1 + 1 }} é');
  assert.ok(run.all("TEXT_MESSAGE_CONTENT").length > 1);
  assert.deepEqual(run.steps, ["Agent"]);
  await open().say("other");
  await chat.say("two");
  assert.deepEqual(model.history, [...chat.transcript.slice(0, 2), "user: two"]);
});

test("the answer that follows a tool arrives", async () => {
  assert.match((await open().say('call Calculator {"input":"6*7"}')).text, /^Result: .*42/);
});

test("a node's failure is an error without its words", async () => {
  const run = await open().say("refuse", { fails: true });
  assert.equal(run.error.metadata.reason, "upstream_error");
  assert.ok(!JSON.stringify(run).includes(SECRET));
});

test("a workflow that answers at its end gives one message", async () => {
  assert.equal((await open("output").say("hello")).text, "anonymous said hello");
});

test("an answer under another name and an unknown workflow are errors", async () => {
  assert.equal((await open("elsewhere").say("hello", { fails: true })).error.metadata.reason, "malformed");
  assert.equal((await open("unknown").say("hello", { fails: true })).error.metadata.reason, "upstream_not_found");
});

test("try names the preset's rules, and the probe passes", async () => {
  assert.match((await gatewayCommand(agent("streaming"), ["try"])).output, /"type":"item".*\n {2}rule +n8n on\[0\]/);
  const probe = await gatewayCommand(agent("streaming"), ["check", "--probe"]);
  assert.equal(probe.status, 0, probe.output);
});

test("n8n's death in mid-answer is no success", async () => {
  const onEvent = ({ type }) => type === "TEXT_MESSAGE_CONTENT" && server.stop();
  assert.equal((await open().say("hang", { onEvent, fails: true })).error.metadata.reason, "truncated");
});
