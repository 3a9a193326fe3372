// The Flowise preset against real Flowise. scripts/real-flows installs that and runs this.
import assert from "node:assert/strict";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { SECRET, startModel } from "../graphs/model.js";
import { Chat } from "../support/client.js";
import { startGateway } from "../support/gateway.js";
import { eventually, tempFolder } from "../support/process.js";
import { startServer } from "../support/server.js";

const NODE = join(process.env.FLOWS_NODE, "bin/node");
const ACCOUNT = { name: "Test", email: "test@example.com", credential: "A-password-1" };

function agentFlow(modelUrl) {
  const node = (name, label, inputs) => ({ id: `${name}_0`, type: "agentFlow", data: { id: `${name}_0`, name, label, inputs, inputParams: [], category: "Agent Flows" } });
  const llmModelConfig = { modelName: "scripted", streaming: true, basepath: modelUrl, llmModel: "chatOpenAICustom" };
  return {
    nodes: [
      node("startAgentflow", "Start", { startInputType: "chatInput" }),
      node("llmAgentflow", "Answer", { llmModel: "chatOpenAICustom", llmModelConfig, llmEnableMemory: true, llmMemoryType: "allMessages", llmReturnResponseAs: "assistantMessage" }),
    ],
    edges: [{ id: "edge", source: "startAgentflow_0", sourceHandle: "startAgentflow_0-output-startAgentflow", target: "llmAgentflow_0", targetHandle: "llmAgentflow_0" }],
  };
}

let model, server, gateway, flow, cookie;
const open = () => new Chat(gateway.endpoint());

async function api(path, body) {
  const headers = { "content-type": "application/json", "x-request-from": "internal", cookie };
  const response = await fetch(`${server.url}/api/v1/${path}`, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body) });
  assert.ok(response.ok, `${path}: ${await response.clone().text()}`);
  cookie = response.headers.getSetCookie().map((line) => line.split(";")[0]).join("; ") || cookie;
  return response.json();
}

before(async () => {
  model = await startModel();
  const cwd = tempFolder();
  const env = { HOME: cwd, HOST: "127.0.0.1", LOG_PATH: cwd, OFFLINE: "true", DISABLE_FLOWISE_TELEMETRY: "true", OPENAI_API_KEY: "none" };
  // The list of models would otherwise be fetched, and a flow may not call loopback.
  env.MODEL_LIST_CONFIG_JSON = join(process.env.FLOWS_SERVER, "../../flowise-components/models.json");
  env.HTTP_SECURITY_CHECK = "false";
  const args = (port) => [join(process.env.FLOWS_SERVER, "run"), "start", `--PORT=${port}`];
  server = await startServer({ command: NODE, args, readyPath: "/api/v1/ping", cwd, env });
  await api("account/register", { user: ACCOUNT });
  await api("auth/login", { email: ACCOUNT.email, password: ACCOUNT.credential });
  flow = await api("chatflows", { name: "flow", type: "AGENTFLOW", flowData: JSON.stringify(agentFlow(model.url)) });
  const keys = await api("apikey", { keyName: "gateway", permissions: ["chatflows:view", "chatflows:update", "chatflows:delete", "agentflows:view", "agentflows:update", "agentflows:delete"] });
  const config = `[agents.flow]\npreset = "flowise"\nurl = "${server.url}/api/v1/prediction/${flow.id}"\napi_key_env = "KEY"\npass_thread_ids = true`;
  gateway = await startGateway(config, { env: { KEY: keys.find(({ keyName }) => keyName === "gateway").apiKey } });
});
after(() => Promise.all([gateway?.stop(), server?.stop(), model.stop()]));

test("an answer streams, in steps, and Flowise remembers each thread by itself", async () => {
  const chat = open();
  const run = await chat.say('a "b" é');
  assert.equal(run.text, 'You said a "b" é');
  assert.ok(run.all("TEXT_MESSAGE_CONTENT").length > 1);
  assert.deepEqual(run.steps, ["Start", "Answer"]);
  await open().say("other");
  await chat.say("two");
  assert.deepEqual(model.history, [...chat.transcript.slice(0, 2), "user: two"]);
});

test("a node's failure is an error without its words", async () => {
  const run = await open().say("refuse", { fails: true });
  assert.equal(run.error.metadata.reason, "upstream_error");
  assert.ok(!JSON.stringify(run).includes(SECRET));
});

test("a stop reaches the model", async () => {
  await open().say("hang", { abortOn: ({ type }) => type === "TEXT_MESSAGE_CONTENT" });
  await eventually("the model's reply is closed", () => model.open === 0);
});

test("deleting a thread deletes Flowise's messages", async () => {
  const chat = open();
  const stored = async () => (await api(`chatmessage/${flow.id}?chatId=${chat.threadId}`)).length;
  await chat.say("hello");
  assert.equal(await stored(), 2);
  await gateway.request("DELETE", `/v1/threads/${chat.threadId}`);
  assert.equal(await stored(), 0);
});

test("Flowise's death in mid-answer is no success", async () => {
  const onEvent = ({ type }) => type === "TEXT_MESSAGE_CONTENT" && server.stop();
  assert.equal((await open().say("hang", { onEvent, fails: true })).error.metadata.reason, "truncated");
});
