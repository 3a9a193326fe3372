// A scripted model, a real LangGraph server, and the gateway in front of it.
import { cpSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { after, before } from "node:test";
import { fileURLToPath } from "node:url";
import { startModel } from "../e2e/graphs/model.js";
import { startGateway } from "../e2e/support/gateway.js";
import { tempFolder } from "../e2e/support/process.js";
import { pythonProgram, startServer } from "../e2e/support/server.js";

const here = (name) => fileURLToPath(new URL(name, import.meta.url));

/** All that an app which was written for @ag-ui/langgraph has to set. */
const DROP_IN_KEYS = 'interrupts = "on_interrupt"';

const commands = {
  python: () => [pythonProgram("GRAPHS_PYTHON", "langgraph"), "dev", "--no-reload", "--n-jobs-per-worker", "10"],
  javascript: () => [here("node_modules/.bin/langgraphjs"), "dev"],
};

/** Has them run for the calling test file. Each graph of the folder `language` is two agents: NAME and NAME-outcomes. */
export function useWorld(language) {
  const world = {};
  before(async () => {
    world.model = await startModel();
    // The servers write beside their config.
    const cwd = tempFolder();
    cpSync(here(language), cwd, { recursive: true });
    cpSync(here("package.json"), join(cwd, "package.json"));
    symlinkSync(here("node_modules"), join(cwd, "node_modules"));
    const [command, ...args] = commands[language]();
    world.server = await startServer({
      command,
      args: (port) => [...args, "--no-browser", "--host", "127.0.0.1", "--port", port],
      readyPath: "/ok",
      cwd,
      env: { MODEL_URL: world.model.url },
    });

    const agent = (id, graph, keys) => `[agents.${id}]\nkind = "langgraph"\nurl = "${world.server.url}"\ngraph = "${graph}"\n${keys}\n`;
    const graphs = Object.keys(JSON.parse(readFileSync(join(cwd, "langgraph.json"), "utf8")).graphs);
    const agents = graphs.map((graph) => agent(graph, graph, DROP_IN_KEYS) + agent(`${graph}-outcomes`, graph, ""));
    world.gateway = await startGateway(agents.join(""));
  });
  after(() => Promise.all([world.gateway?.stop(), world.server?.stop(), world.model.stop()]));
  return world;
}
