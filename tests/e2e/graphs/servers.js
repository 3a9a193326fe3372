// The real agent servers. Each runs in a copy of servers/, because they write beside their config.
import { createHmac } from "node:crypto";
import { cpSync } from "node:fs";
import { tempFolder } from "../support/process.js";
import { pythonProgram, startServer } from "../support/server.js";

export const JWT_SECRET = "a-secret-of-at-least-thirty-two-bytes";

function start(model, program, args, readyPath, env) {
  const cwd = tempFolder();
  cpSync(new URL("servers", import.meta.url), cwd, { recursive: true });
  return startServer({
    command: pythonProgram("GRAPHS_PYTHON", program),
    args: (port) => [...args, "--host", "127.0.0.1", "--port", port],
    readyPath,
    cwd,
    env: { MODEL_URL: model.url, ...env },
  });
}

export const startLangGraph = (model) =>
  start(model, "langgraph", ["dev", "--no-browser", "--no-reload", "--n-jobs-per-worker", "10"], "/ok");

export const startTenxGraph = (model) =>
  start(model, "10xgraph", ["dev", "--no-reload", "--no-open"], "/ping", {
    JWT_SECRET_KEY: JWT_SECRET,
    JWT_ALGORITHM: "HS256",
    OPENAI_API_KEY: "none",
  });

export const startPydanticAi = (model) => start(model, "uvicorn", ["pydantic_ai_agent:app"], "/last-request");

/** A token for an hour with these claims, signed with JWT_SECRET. */
export function token(claims) {
  const encode = (part) => Buffer.from(JSON.stringify(part)).toString("base64url");
  const exp = Math.floor(Date.now() / 1000) + 3600;
  const signed = `${encode({ alg: "HS256", typ: "JWT" })}.${encode({ exp, ...claims })}`;
  return `${signed}.${createHmac("sha256", JWT_SECRET).update(signed).digest("base64url")}`;
}
