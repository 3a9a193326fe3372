// Upstream servers: any program that listens on a port which it is told.
import { join } from "node:path";
import { Child, freePort, tempFolder } from "./process.js";

/** The path of a program in the Python environment whose folder the suite put in an environment variable. */
export function pythonProgram(variable, program = "python") {
  const folder = process.env[variable];
  if (!folder) throw new Error(`${variable} is not set: run these tests through their script in .ci/suites/`);
  return join(folder, "bin", program);
}

/**
 * Starts `command` with `args(port)` and waits until `GET readyPath` gets any HTTP answer below 500.
 * It finds its own address in OWN_URL. `stop()` kills it; `start()` brings it back on the same port.
 */
export async function startServer({ command, args, readyPath = "/", cwd = tempFolder(), env }) {
  const port = await freePort();
  const url = `http://127.0.0.1:${port}`;
  const answers = () => fetch(url + readyPath).then((response) => response.status < 500, () => false);
  let child;
  const server = {
    url,
    port,
    get log() {
      return child.output;
    },
    async start() {
      child = new Child(command, args(port).map(String), { cwd, env: { PYTHONUNBUFFERED: "1", OWN_URL: url, ...env } });
      await child.waitFor(`it answered on ${readyPath}`, answers);
    },
    stop: (signal) => child.stop(signal),
  };
  await server.start();
  return server;
}
