// Real a2a-sdk servers, and a gateway on SQLite that is restarted in the middle of a task.
import assert from "node:assert/strict";
import { after, before, describe, test } from "node:test";
import { fileURLToPath } from "node:url";
import { startGateway } from "../e2e/support/gateway.js";
import { pythonProgram, startServer } from "../e2e/support/server.js";
import { jwt } from "../e2e/support/tokens.js";
import { User } from "../replicas/user.js";
import { Reader, transcriptOf } from "./reader.js";

const COUNTED = Array.from({ length: 30 }, (_, count) => `n${count} `).join("");
const servers = {};
let user;

before(async () => {
  const start = async ([sdk, environment]) => {
    const args = (port) => ["-B", fileURLToPath(new URL(`../e2e/agents/a2a_servers/${sdk}.py`, import.meta.url)), port];
    servers[sdk] = await startServer({ command: pythonProgram(environment), args, env: { OTEL_INSTRUMENTATION_A2A_SDK_ENABLED: "false" } });
  };
  await Promise.all(Object.entries({ current: "AGENTS_PYTHON", legacy: "LEGACY_A2A_PYTHON" }).map(start));
  user = await User.signIn();
});
after(() => Promise.all(Object.values(servers).map((server) => server.stop())));

describe("a task is rejoined", { concurrency: 3 }, () => {
  for (const [sdk, path, script, signal] of [
    ["current", "/streaming/", "count", "SIGKILL"],
    ["current", "/streaming/", "mumble", "SIGKILL"],
    ["current", "/streaming/", "count", "SIGTERM"],
    ["current", "/blocking", "count", "SIGKILL"],
    ["current", "/rest", "count", "SIGKILL"],
    ["current", "/compat/", "count", "SIGKILL"],
    ["legacy", "", "count", "SIGKILL"],
  ]) {
    test(`${sdk}${path}: ${script}, ${signal}`, async (t) => {
      const config = `[server]\ndrain = "1ms"\n${jwt.config}\n[agents.a]\nkind = "a2a"\nurl = "${servers[sdk].url}${path}"`;
      const gateway = await startGateway(config, { env: jwt.env });
      t.after(() => gateway.stop());
      const reader = new Reader(user, "a", () => script);
      const following = reader.follow(() => gateway);
      await reader.hears("n5 ");
      await gateway.restart(signal);
      await following;
      const expected = [`user: ${script}`, `assistant: ${COUNTED}`];
      assert.deepEqual(transcriptOf(await reader.messages()), expected);
      assert.deepEqual(await user.transcript(gateway, reader.id), expected);
      assert.equal((await (await user.run(gateway, reader.id, "log", { agent: "a" })).toEnd()).text, `${script} | log`);
    });
  }
});
