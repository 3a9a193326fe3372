// The gateway binary, run in a temporary folder that holds its config and its default SQLite store.
import { writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { Child, freePort, tempFolder } from "./process.js";

const binary = resolve(
  process.env.AGUI_GATEWAY_BIN ?? fileURLToPath(new URL("../../../target/debug/agui-gateway", import.meta.url)),
);

/** The two run routes. `path(agent)` leaves the agent out to reach the default one. */
export const routes = [
  { name: "/v1/ag-ui", path: (agent) => (agent ? `/v1/ag-ui/${agent}` : "/v1/ag-ui") },
  { name: "/ag-ui/run", path: (agent) => (agent ? `/ag-ui/${agent}/run` : "/ag-ui/run") },
];

function folderWith(config) {
  const folder = tempFolder();
  writeFileSync(join(folder, "gateway.toml"), config);
  return folder;
}

/** Serves a TOML config on a free port. `restart()` keeps the port and the store, so clients carry on. */
export async function startGateway(config, { env, args = [], port } = {}) {
  const folder = folderWith(config);
  let child;
  let url;

  async function start(listen) {
    child = new Child(binary, ["--config", "gateway.toml", "--listen", listen, ...args], { cwd: folder, env });
    [, url] = await child.waitFor("it listened", () => /agui-gateway listening on (\S+)\n/.exec(child.output));
  }

  await start(`127.0.0.1:${port ?? (await freePort())}`);
  return {
    url,
    folder,
    get log() {
      return child.output;
    },
    /** The URL of an agent's run endpoint. */
    endpoint: (agent, route = routes[0]) => url + route.path(agent),
    /** Calls a JSON route and resolves to `{status, body}`. */
    async request(method, path, body, headers) {
      const response = await fetch(url + path, {
        method,
        headers: { "content-type": "application/json", ...headers },
        body: JSON.stringify(body),
      });
      const text = await response.text();
      return { status: response.status, body: text ? JSON.parse(text) : undefined };
    },
    waitForLog: (pattern) => child.waitFor(`it logged ${pattern}`, () => pattern.exec(child.output)),
    signal: (name) => child.signal(name),
    stop: (signal) => child.stop(signal),
    async restart(signal) {
      await child.stop(signal);
      await start(new URL(url).host);
    },
  };
}

/** Runs a subcommand such as `check --probe` beside a config, and resolves to `{status, output}`. */
export async function gatewayCommand(config, args, { env } = {}) {
  const child = new Child(binary, args, { cwd: folderWith(config), env });
  return { status: await child.exited(), output: child.output };
}
