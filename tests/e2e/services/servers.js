import { fileURLToPath } from "node:url";
import { pythonProgram, startServer } from "../support/server.js";

/** What the servers' failures say, and no client may learn. */
export const SECRET = "db password hunter2";

const here = fileURLToPath(new URL(".", import.meta.url));

export const startUvicorn = (module) =>
  startServer({
    command: pythonProgram("SERVICES_PYTHON", "uvicorn"),
    args: (port) => [`${module}:app`, "--app-dir", here, "--host", "127.0.0.1", "--port", port],
    env: { PYTHONDONTWRITEBYTECODE: "1" },
  });

export const startRoute = (sdk) =>
  startServer({ command: `${process.env.SERVICES_NODE}/bin/node`, args: (port) => [`${here}route.js`, sdk, port] });

/** A run whose server is killed at the first token. The server is back when this resolves. */
export async function killedInMidAnswer(server, chat) {
  let stopped;
  const onEvent = ({ type }) => type === "TEXT_MESSAGE_CONTENT" && (stopped ??= server.stop());
  const run = await chat.say("hang", { onEvent, fails: true });
  await stopped;
  await server.start();
  return run;
}
