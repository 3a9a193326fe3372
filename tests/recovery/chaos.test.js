import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { chaos } from "./chaos.js";
import { startWorld } from "./world.js";

let world;
before(async () => (world = await startWorld()));
after(() => world?.stop());

test("runs end whole while replicas are stopped, killed and frozen", { timeout: 300_000 }, async () => {
  const { takenOver } = await chaos(world, { runs: 32, kinds: ["stop", "kill", "freeze"], seed: 1 });
  assert.ok(takenOver > 0);
});
