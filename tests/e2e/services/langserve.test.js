import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { Chat } from "../support/client.js";
import { gatewayCommand, startGateway } from "../support/gateway.js";
import { killedInMidAnswer, startUvicorn } from "./servers.js";

const QUESTION = 'request = { input = { question = "{{text}}" } }';

let server, gateway;
const agent = (id, path, keys = "") => `[agents.${id}]\npreset = "langserve"\nurl = "${server.url}${path}"\n${keys}\n`;
const open = (id) => new Chat(gateway.endpoint(id));

before(async () => {
  server = await startUvicorn("langserve_app");
  gateway = await startGateway(
    agent("model", "/model") +
      agent("messages", "/model/stream", 'request = { input = "{{messages}}" }') +
      agent("chain", "/chain/", QUESTION) +
      agent("retrieval", "/retrieval", QUESTION) +
      agent("remembering", "/remembering", QUESTION) +
      agent("wrong", "/chain"),
  );
});
after(() => Promise.all([gateway?.stop(), server?.stop()]));

for (const id of ["model", "chain", "retrieval"]) {
  test(`${id}: the answer streams`, async () => {
    const run = await open(id).say('a "b"\né');
    assert.deepEqual(run.all("TEXT_MESSAGE_CONTENT").map(({ delta }) => delta), ["Heard", ' [a "b"\né]']);
  });
}

for (const id of ["remembering", "messages"]) {
  test(`${id}: the model gets each thread's own history, once`, async () => {
    const chat = open(id);
    await chat.say("one");
    await open(id).say("other");
    assert.equal((await chat.say("two")).text, "Heard [one] [Heard [one]] [two]");
  });
}

test("an exception in mid-answer and an input of the wrong shape are errors", async () => {
  const run = await open("chain").say("fail", { fails: true });
  assert.deepEqual([run.text, run.error.metadata.reason], ["Heard", "upstream_error"]);
  assert.equal((await open("wrong").say("hello", { fails: true })).error.metadata.reason, "rejected");
});

test("a server that dies in mid-answer is no success", async () => {
  assert.equal((await killedInMidAnswer(server, open("chain"))).error.metadata.reason, "truncated");
});

test("the probe tells a runnable's path from another", async () => {
  assert.equal((await gatewayCommand(agent("a", "/chain"), ["check", "--probe"])).status, 0);
  assert.notEqual((await gatewayCommand(agent("a", "/nothing"), ["check", "--probe"])).status, 0);
});
