import assert from "node:assert/strict";
import { test } from "node:test";
import { Chat } from "../e2e/support/client.js";
import { gatewayCommand } from "../e2e/support/gateway.js";
import { clientOf, pageAt, startPython, testMatrix, useWorld } from "./matrix.js";

const ARN = "arn:aws:bedrock-agentcore:eu-west-1:111122223333:runtime/shop-abc";
const SESSION = "x-amzn-bedrock-agentcore-runtime-session-id";

const world = useWorld(
  (env) => startPython("FRAMEWORKS_PYTHON", "python", ["uvicorn", "strands_app:app"], env),
  (url) => `
    [agents.strands]
    kind = "ag-ui"
    url = "${url}/agent"

    [agents.a2a]
    kind = "a2a"
    url = "${url}/a2a"

    [agents.agentcore]
    kind = "ag-ui"
    url = "${url}/aws/runtimes/${encodeURIComponent(ARN)}/invocations?qualifier=DEFAULT"
    credentials = { kind = "aws", region = "eu-west-1", service = "bedrock-agentcore" }
    forward_headers = ["${SESSION}"]`,
  (url) => ({ AWS_CONTAINER_CREDENTIALS_FULL_URI: `${url}/aws/credentials` }),
);

const strands = { direct: (url) => clientOf(`${url}/agent`), lacks: { edit: "Strands takes no edited arguments" } };
testMatrix(world, { ...strands, name: "Strands", agent: "strands" });
testMatrix(world, { ...strands, name: "Strands in AgentCore's container", agent: "agentcore" });

const notInA2a = "A2A carries only the agent's words";
testMatrix(world, {
  name: "Strands over A2A",
  agent: "a2a",
  lacks: {
    ...Object.fromEntries(["page tool", "state", "approve", "decline", "edit"].map((title) => [title, notInA2a])),
    regenerate: "A2A cannot take a turn back, so the gateway refuses it",
  },
});

test("an AgentCore session is the stored thread's, whatever the request says", async () => {
  const sessionAfter = async (chat) => {
    await chat.say("hi");
    return (await fetch(`${world.server.url}/aws/last-session`)).text();
  };
  const ada = new Chat(world.gateway.endpoint("agentcore"));
  const adas = await sessionAfter(ada);
  assert.equal(await sessionAfter(ada), adas);
  assert.notEqual(await sessionAfter(new Chat(world.gateway.endpoint("agentcore"), { threadId: adas, headers: { [SESSION]: adas } })), adas);

  await world.gateway.request("DELETE", `/v1/threads/${ada.threadId}`);
  assert.notEqual(await sessionAfter(new Chat(world.gateway.endpoint("agentcore"), { threadId: ada.threadId })), adas);
});

test("the stand-in for AgentCore refuses a signature by other keys", async () => {
  const env = { ...world.env, AWS_ACCESS_KEY_ID: "ASIASTANDIN", AWS_SECRET_ACCESS_KEY: "another" };
  const { output } = await gatewayCommand(world.config, ["check", "--probe"], { env });
  assert.match(output, /FAILED +agentcore .*refused \(HTTP 403\)/);
});

test("a regenerate over A2A is refused", async () => {
  const page = pageAt(world, "a2a");
  await page.say("hi");
  await page.regenerate();
  assert.equal(page.events.at(-1).metadata.reason, "cannot_rewind");
});
