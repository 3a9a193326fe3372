import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { currentClient } from "../e2e/support/client.js";
import { startServer } from "../e2e/support/server.js";
import { QUIET, testMatrix, useWorld } from "./matrix.js";

const startMastra = (env) =>
  startServer({
    command: join(process.env.MASTRA_NODE, "bin", "node"),
    args: (port) => [fileURLToPath(new URL("mastra/server.js", import.meta.url)), port],
    env: { ...QUIET, ...env },
  });

const world = useWorld(startMastra, (url) => `[agents.mastra]\nkind = "ag-ui"\nurl = "${url}/copilotkit"`);

const post = (url, call) => fetch(url, { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(call) });

/** The real client, in the envelope that CopilotKit's provider puts around a run and a stop. */
class InEnvelope extends currentClient.HttpAgent {
  requestInit(body) {
    return super.requestInit({ method: "agent/run", params: { agentId: "shop" }, body });
  }

  abortRun() {
    this.stopped = post(this.url, { method: "agent/stop", params: { agentId: "shop", threadId: this.threadId } });
    super.abortRun();
  }
}

testMatrix(world, {
  name: "Mastra",
  agent: "mastra",
  direct: (url) => (threadId) => new InEnvelope({ url: `${url}/copilotkit`, threadId }),
  remember: 'call updateWorkingMemory {"memory":{"note":"milk"}}',
  // Mastra streams a call only once it has been approved.
  expects: { decline: [/^assistant: Result: .*not approved/, /^assistant: You said thanks$/] },
  lacks: { edit: "Mastra takes no edited arguments" },
});
