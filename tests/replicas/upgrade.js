// What scripts/check-upgrade runs: two replicas go from OLD_GATEWAY_BIN to this release one at a time, under load.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { test } from "node:test";
import { Chat } from "../e2e/support/client.js";
import { eventually } from "../e2e/support/process.js";
import { startCluster } from "./cluster.js";
import { User } from "./user.js";

const MAX_RUNS = 5000;

test("a rolling upgrade, and a way back, lose nothing", async (t) => {
  const old = process.env.OLD_GATEWAY_BIN;
  const [cluster, user] = await Promise.all([startCluster({ binary: old, toml: "[limits]\nruns_per_minute = 100_000" }), User.signIn()]);
  t.after(() => cluster.stop());
  const { nginx, replicas } = cluster;
  const paused = new Chat(`${nginx.url}/v1/ag-ui/demo`, { headers: user.headers });
  const [interrupt] = (await paused.say("approve")).interrupts;

  // Few threads, so that both releases take turns on each.
  const threads = new Map(Array.from({ length: 4 }, () => [randomUUID(), []]));
  let [runs, isOver] = [0, false];
  const clients = [...threads].map(async ([id, transcript]) => {
    for (; !isOver && runs < MAX_RUNS; runs++) {
      const stream = await (await user.run(nginx, id, "Hello", { agent: "demo" })).toEnd();
      assert.equal(stream.ending, "success");
      transcript.push("user: Hello", `assistant: ${stream.text}`);
    }
  });
  for (const [replica, binary] of [[replicas[0]], [replicas[1]], [replicas[0], old], [replicas[0]]]) {
    await replica.restart("SIGTERM", binary);
    const before = runs;
    await eventually("more runs", () => runs > before + 8);
  }
  isOver = true;
  await Promise.all(clients);

  for (const [id, transcript] of threads) {
    const { messages } = await user.get(nginx, `/v1/threads/${id}/messages?limit=1000`);
    assert.deepEqual(messages.map(({ role, content }) => `${role}: ${content}`), transcript);
  }
  assert.equal((await paused.resolve(interrupt, { approved: true })).last.outcome.type, "success");
  t.diagnostic(`${runs} runs`);
});
