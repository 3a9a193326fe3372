// Three replicas on PostgreSQL, in front of a real LangGraph server and of a model that has a real MCP server's tools.
import assert from "node:assert/strict";
import { startLangGraph } from "../e2e/graphs/servers.js";
import { startGateway } from "../e2e/support/gateway.js";
import { jwt } from "../e2e/support/tokens.js";
import { startPostgres } from "../replicas/cluster.js";
import { User } from "../replicas/user.js";
import { rule } from "../tools/model.js";
import { startShop } from "../tools/servers.js";
import { OPENING, STORY, startModel } from "./model.js";
import { Reader, transcriptOf } from "./reader.js";

const TOOLS = { graph: "weather", model: "refund" };
export const AGENTS = Object.keys(TOOLS);

export async function startWorld() {
  const model = await startModel();
  const [postgres, graphs, shop, user] = await Promise.all([startPostgres(), startLangGraph(model), startShop(), User.signIn()]);
  const config = `
    [server]
    drain = "5s"
    [store]
    url = "${postgres.url}"
    [limits]
    concurrent_runs = 1000
    runs_per_minute = 100_000
    ${jwt.config}
    ${shop.table}
    [agents.graph]
    kind = "langgraph"
    url = "${graphs.url}"
    graph = "chat"
    headers = { x-api-key = "deployment-key" }
    server_tools = ["weather"]
    pass_thread_ids = true
    [agents.model]
    url = "${model.url}"
    model = "m"
    mcp = ["shop"]
    recover = true
    ${rule("model", ["refund", "ship"], 'action = "allow"')}
  `;
  const replicas = await Promise.all([0, 1, 2].map(() => startGateway(config, { env: jwt.env })));
  const graphRuns = async (id) => (await fetch(`${graphs.url}/threads/${id}/runs`, { headers: { "x-api-key": "deployment-key" } })).json();

  return {
    model,
    postgres,
    shop,
    user,
    replicas,
    graphRuns,
    reader: (agent, tool = TOOLS[agent]) => new Reader(user, agent, (id) => `${tool} ${id}`),

    /** The run has ended well, the reader and the store have all of it once, and nothing ran twice. */
    async assertWhole(reader, replica) {
      const { id, agent, input } = reader;
      assert.equal(reader.last.outcome?.type, "success", `${id}: ${JSON.stringify(reader.last)}`);
      const stored = transcriptOf((await user.get(replica, `/v1/threads/${id}/messages`)).messages);
      assert.deepEqual(transcriptOf(await reader.messages()), stored);
      const question = input.messages[0].content;
      const expected = [`user: ${question}`, `assistant: ${OPENING.join("")}${question.split(" ")[0]}`, stored[2], `assistant: ${STORY.join("")}`];
      assert.deepEqual(stored, expected);
      if (agent === "graph") {
        assert.deepEqual([stored[2], (await graphRuns(id)).length, model.asked.get(id)], [`tool: ${id}: sunny`, 1, 2]);
      } else {
        const times = (await shop.did(`refund ${id}`)).length;
        assert.ok(stored[2].includes(id) ? times === 1 : times <= 1, `${stored[2]} after ${times} runs of the tool`);
      }
    },
    stop: () => Promise.all([...replicas.map((replica) => replica.stop()), postgres.crash(), graphs.stop(), shop.stop(), model.stop()]),
  };
}
