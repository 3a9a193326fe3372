// A detached run that the release of store format 2 left on a real LangGraph server is taken over.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { after, before, test } from "node:test";
import { startLangGraph } from "../e2e/graphs/servers.js";
import { startGateway } from "../e2e/support/gateway.js";
import { jwt } from "../e2e/support/tokens.js";
import { startPostgres } from "../replicas/cluster.js";
import { Stream, User } from "../replicas/user.js";
import { OPENING, STORY, startModel } from "./model.js";
import { Reader, transcriptOf } from "./reader.js";
import { plantInPostgres, plantInSqlite } from "./released-store.js";

const headers = { "x-api-key": "deployment-key", "content-type": "application/json" };

let model, postgres, graphs, alice;
before(async () => {
  model = await startModel();
  [postgres, graphs, alice] = await Promise.all([startPostgres(), startLangGraph(model), User.signIn("alice")]);
});
after(() => Promise.all([postgres?.crash(), graphs?.stop(), model?.stop()]));

const runsOf = async (graphThread) => (await fetch(`${graphs.url}/threads/${graphThread}/runs`, { headers })).json();

/** Starts a run with the request that the release sent, and hangs up halfway through the story. Returns the run's ids. */
async function abandonRun(thread) {
  const [graphThread, token, connection] = [randomUUID(), randomUUID(), new AbortController()];
  const body = JSON.stringify({
    assistant_id: "chat",
    input: {
      "ag-ui": { tools: [], context: [] },
      copilotkit: { actions: [], context: [] },
      tools: [],
      messages: [{ type: "human", id: "u", content: `weather ${thread}` }],
    },
    config: { configurable: { user_id: "alice" } },
    metadata: { agui_run: token, agui_turn: "u" },
    stream_mode: ["messages-tuple", "updates", "values", "custom"],
    stream_subgraphs: true,
    stream_resumable: true,
    if_not_exists: "create",
    multitask_strategy: "reject",
    on_disconnect: "continue",
  });
  const response = await fetch(`${graphs.url}/threads/${graphThread}/runs/stream`, { method: "POST", headers, body, signal: connection.signal });
  const stream = await Stream.of(response);
  const [story] = await stream.until((event) => event[0]?.content === "word11 ");
  connection.abort();

  const [, opening, result] = stream.events.findLast(({ messages }) => messages).messages;
  const [{ run_id: graphRun }] = await runsOf(graphThread);
  return { thread, graphThread, graphRun, token, opening: opening.id, call: result.tool_call_id, result: result.id, story: story.id };
}

const config = (store) => `
  [store]
  url = "${store}"
  ${jwt.config}
  [agents.graph]
  kind = "langgraph"
  url = "${graphs.url}"
  graph = "chat"
  headers = { x-api-key = "deployment-key" }
  server_tools = ["weather"]
`;

for (const [store, plant] of Object.entries({ SQLite: plantInSqlite, PostgreSQL: plantInPostgres })) {
  for (const [fate, isHandedOver] of Object.entries({ "kill -9": false, SIGTERM: true })) {
    test(`${store}: a run that the release left at ${fate} goes on, and nothing of it is done twice`, async (t) => {
      const reader = new Reader(alice, "graph", (id) => `weather ${id}`);
      model.held.add(reader.id);
      const run = await abandonRun(reader.id);
      const gateway = await startGateway(config(plant({ ...run, isHandedOver, now: Date.now() }, postgres)), { env: jwt.env });
      t.after(() => gateway.stop());

      assert.equal(await alice.status(gateway, reader.id), "running");
      const following = reader.follow(() => gateway);
      await reader.hears("word11");
      model.held.delete(reader.id);
      assert.equal((await following).last.outcome?.type, "success", JSON.stringify(reader.last));

      const whole = [`user: weather ${reader.id}`, `assistant: ${OPENING.join("")}weather`, `tool: ${reader.id}: sunny`, `assistant: ${STORY.join("")}`];
      assert.deepEqual(transcriptOf((await alice.get(gateway, `/v1/threads/${reader.id}/messages`)).messages), whole);
      assert.deepEqual(transcriptOf(await reader.messages()), whole);
      assert.deepEqual([(await runsOf(run.graphThread)).length, model.asked.get(reader.id)], [1, 2]);
      assert.equal(await alice.status(gateway, reader.id), "idle");
    });
  }
}
