// The page, the store and the upstream end with the same state, with no key in the configuration.
import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { Chat } from "../support/client.js";
import { startGateway } from "../support/gateway.js";
import { changeStateAtRandom, secondTab } from "../support/tabs.js";
import { startModel } from "./model.js";
import { startLangGraph, startPydanticAi } from "./servers.js";

const env = { KEY: "deployment-key" };
let model, langgraph, pydantic, gateway;

before(async () => {
  model = await startModel();
  [langgraph, pydantic] = await Promise.all([startLangGraph(model), startPydanticAi(model)]);
  const config = `
    [agents.model]
    kind = "openai-chat"
    url = "${model.url}"
    model = "scripted"
    write_state = true

    [agents.server]
    kind = "ag-ui"
    url = "${pydantic.url}/agent"

    [agents.graph]
    kind = "langgraph"
    url = "${langgraph.url}"
    graph = "chat"
    api_key_env = "KEY"
  `;
  gateway = await startGateway(config, { env });
});
after(() => Promise.all([gateway?.stop(), langgraph?.stop(), pydantic?.stop(), model.stop()]));

const opener = (agent) => (config) => new Chat(gateway.endpoint(agent), config);
const stored = async (chat) => (await gateway.request("GET", `/v1/threads/${chat.threadId}`)).body.state;

async function graphThreads() {
  const headers = { "x-api-key": env.KEY, "content-type": "application/json" };
  return (await fetch(`${langgraph.url}/threads/search`, { method: "POST", headers, body: '{"limit":1000}' })).json();
}

const graphState = async (chat) =>
  (await graphThreads()).find((thread) => thread.values?.messages?.[0]?.id === chat.messages[0].id).values;

const note = (entry) => `call note ${JSON.stringify({ entry })}`;
const agents = {
  model: {
    adding: (value) => `call AGUISendStateDelta ${JSON.stringify({ delta: [{ op: "add", path: "/log/-", value }] })}`,
    given: () => JSON.stringify(model.request.messages.at(-1)),
  },
  server: { adding: note, given: async () => JSON.stringify((await (await fetch(`${pydantic.url}/last-request`)).json()).state) },
  graph: { adding: note, given: async (chat) => JSON.stringify(await graphState(chat)), own: graphState },
};

for (const [agent, { adding, given, own }] of Object.entries(agents)) {
  const open = opener(agent);

  test(`${agent}: a key that the page removes stays removed`, async () => {
    const chat = open({ initialState: { log: ["nut"], notes: "COUPON" } });
    await chat.say("hello");
    assert.match(await given(chat), /COUPON/);
    chat.agent.setState({ log: ["nut"] });
    for (const text of ["and now?", "and now again?"]) {
      await chat.say(text);
      assert.doesNotMatch(await given(chat), /COUPON/);
      assert.deepEqual([chat.state, await stored(chat)], [{ log: ["nut"] }, { log: ["nut"] }]);
    }
  });

  test(`${agent}: a stale tab undoes nothing`, async () => {
    const chat = open({ initialState: { notes: "draft" } });
    await chat.say("hello");
    const stale = secondTab(open, chat);
    chat.agent.setState({ ...chat.state, notes: "final" });
    await chat.say("done");
    await stale.say("thanks");
    assert.deepEqual([stale.state.notes, (await stored(chat)).notes], ["final", "final"]);
    assert.match(await given(chat), /final/);
  });

  test(`${agent}: on /copilotkit a changed state runs with no new message`, async () => {
    const chat = new Chat(`${gateway.url}/copilotkit/agent/${agent}/run`, { initialState: { notes: "draft" } });
    await chat.say("hello");
    chat.agent.setState({ ...chat.state, notes: "typed" });
    await chat.run();
    assert.equal(chat.state.notes, "typed");
    assert.match(await given(chat), /typed/);
  });

  test(`${agent}: two tabs and the agent lose and double no change`, async () => {
    const held = async (chat) => [await stored(chat), ...(own ? [await own(chat)] : [])];
    await Promise.all([1, 2, 3, 4].map((seed) => changeStateAtRandom(seed, { open, adding, held })));
  });
}

test("a graph's list that appends takes the page's value, and no scratch thread is left", async () => {
  const chat = opener("graph")({ initialState: { counter: 1, log: ["nut"] } });
  await chat.say("hello");
  for (const log of [["nut", "bolt"], ["nut"], ["screw", "nut"], [], ["nut"]]) {
    chat.agent.setState({ counter: 1, log });
    await chat.say("thanks");
    assert.deepEqual([chat.state.log, (await graphState(chat)).log], [log, log]);
  }
  chat.agent.setState({ counter: 1 });
  await chat.say("thanks");
  assert.deepEqual([chat.state, (await graphState(chat)).log], [{ counter: 1 }, []]);
  for (const thread of await graphThreads()) assert.equal(thread.values.messages[0].content, "hello");
});
