// The real MCP servers, and the tables that name them.
import { fileURLToPath } from "node:url";
import { pythonProgram, startServer } from "../e2e/support/server.js";

const here = (path) => fileURLToPath(new URL(path, import.meta.url));
const npmServer = (name) => here(`node_modules/@modelcontextprotocol/${name}/dist/index.js`);
const command = (...args) => `command = ${JSON.stringify([process.execPath, ...args])}`;

export const everythingOnPipes = command(npmServer("server-everything"), "stdio");
export const appOnPipes = command(npmServer("server-basic-vanillajs"), "--stdio");

export function startEverything() {
  return startServer({
    command: "sh",
    args: (port) => ["-c", `PORT=${port} exec "$@"`, "sh", process.execPath, "-r", here("loopback.cjs"), npmServer("server-everything"), "streamableHttp"],
  });
}

export async function startShop() {
  const shop = await startServer({ command: pythonProgram("TOOLS_PYTHON"), args: (port) => [here("shop.py"), port], readyPath: "/journal" });
  return Object.assign(shop, {
    table: `[mcp.shop]\nurl = "${shop.url}/mcp"`,
    /** What the tools have done that mentions `word`. */
    async did(word) {
      const journal = await (await fetch(`${shop.url}/journal`)).json();
      return journal.filter((line) => line.includes(word));
    },
  });
}
