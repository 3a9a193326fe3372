import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, before, test } from "node:test";
import { Chat, clients } from "../support/client.js";
import { gatewayCommand, startGateway } from "../support/gateway.js";
import { eventually } from "../support/process.js";
import { killedInMidAnswer, SECRET, startUvicorn } from "./servers.js";

const QUESTION = 'request = { question = "{{text}}" }';
const AGENTS = {
  json: `${QUESTION}\ntext = "/answer"`,
  text: 'method = "GET"\nquery = { q = "{{text}}" }',
  sse: QUESTION,
  ndjson: `${QUESTION}\ntext = "/token"`,
  agent: `request = { messages = "{{messages}}", city = "{{state.city}}" }
on = [
  { event = "node", step = "/name" },
  { event = "thought", reasoning = "/text" },
  { event = ["tool", "tool_done"], call = { name = "/name", args = "/input", result = "/output" } },
  { event = "state", state = "/values" },
  { event = "draft", full_text = "/text" },
  { event = "failure", error = "/reason" },
  { event = "done", usage = { input = "/tokens/in", output = "/tokens/out" }, end = true },
]`,
};

let server, gateway;
const config = (id, keys = AGENTS[id]) => `[agents.${id}]\nkind = "http"\nurl = "${server.url}/${id}"\n${keys}\n`;
const open = (id, options) => new Chat(gateway.endpoint(id), options);
const streamsAre = (count) => eventually(`${count} streams`, async () => (await (await fetch(`${server.url}/streaming`)).json()) === count);

before(async () => {
  server = await startUvicorn("fastapi_app");
  gateway = await startGateway(Object.keys(AGENTS).map((id) => config(id)).join(""));
});
after(() => Promise.all([gateway?.stop(), server?.stop()]));

for (const form of ["json", "text", "sse", "ndjson"]) {
  for (const client of clients) {
    test(`${form}: client ${client.version} gets the text, character for character`, async () => {
      const chat = open(form, { client });
      const awkward = '  "quotes" & {{caller}} %20\n\n  - é😀\n';
      await chat.say("hello");
      await chat.say(awkward);
      assert.deepEqual(chat.transcript, ["user: hello", "assistant: You said hello", `user: ${awkward}`, `assistant: You said ${awkward}`]);
    });
  }

  test(`${form}: a refusal and a crash are errors without the server's words, and the thread goes on`, async () => {
    const chat = open(form);
    const refused = await chat.say("refuse", { fails: true });
    assert.equal(refused.error.metadata.reason, "rate_limited");
    const crashed = await open(form).say("crash", { fails: true });
    assert.deepEqual([crashed.text, crashed.error.metadata.reason], form === "json" ? ["", "upstream_error"] : ["You", "truncated"]);
    assert.ok(!JSON.stringify([refused, crashed]).includes(SECRET));
    assert.match((await chat.say("again")).text, /again$/);
  });
}

for (const form of ["text", "sse", "ndjson"]) {
  test(`${form}: the first token arrives at once, and leaving stops the endpoint`, async () => {
    await open(form).say("hang", { abortOn: ({ type }) => type === "TEXT_MESSAGE_CONTENT" });
    await streamsAre(0);
  });

  test(`${form}: a server that dies in mid-answer is no success`, async () => {
    const run = await killedInMidAnswer(server, open(form));
    assert.deepEqual([run.text, run.error.metadata.reason], ["You", "truncated"]);
  });
}

test("rules give steps, reasoning, calls, state and usage", async () => {
  const chat = open("agent", { initialState: { city: "Oslo" } });
  const run = await chat.say("hello");
  assert.deepEqual(chat.transcript, ["user: hello", "reasoning: Look it up.", 'assistant: weather({"city": "Oslo"})', "tool: 4 C", "assistant: It is 4 C."]);
  assert.deepEqual(run.steps, ["research", "answer"]);
  assert.deepEqual(run.last.usage, [{ inputTokens: 9, outputTokens: 3, totalTokens: 12 }]);
  await chat.say("again");
  assert.deepEqual(chat.state, { city: "Oslo", turns: 3 });
});

test("an error frame and a missing end frame fail the run", async () => {
  assert.equal((await open("agent").say("fail", { fails: true })).error.metadata.reason, "upstream_error");
  assert.equal((await open("agent").say("stop short", { fails: true })).error.metadata.reason, "truncated");
});

test("the README's five lines work as they stand", async () => {
  const readme = readFileSync(new URL("../../../README.md", import.meta.url), "utf8");
  const [, lines] = /```toml\n([^`]*kind = "http"[^`]*)```/.exec(readme);
  assert.ok(lines.trim().split("\n").length <= 5);
  const { status, output } = await gatewayCommand(lines.replace(/http:\/\/[^"]+/, `${server.url}/json`), ["try", "hello"]);
  assert.equal(status, 0, output);
  assert.match(output, /"delta":"You said hello"/);
});

test("try shows what is wrong with a request or a pointer, and the probe finds a wrong path", async () => {
  const fails = async (text, args, pattern) => {
    const { status, output } = await gatewayCommand(text, args);
    assert.notEqual(status, 0);
    assert.match(output, pattern);
  };
  await fails(config("json", 'request = { query = "{{text}}" }'), ["try"], /"loc":\["body","question"\]/);
  await fails(config("json", `${QUESTION}\ntext = "/reply"`), ["try"], /no rule[^]*members "answer"/);
  await fails(config("elsewhere", QUESTION), ["check", "--probe"], /`url`/);
  assert.equal((await gatewayCommand(config("json"), ["check", "--probe"])).status, 0);
});
