// What scripts/chaos runs.
import { chaos } from "./chaos.js";
import { startWorld } from "./world.js";

const seed = Number(process.argv[2] ?? 1);
const phases = [
  ["rolling restarts", 100, ["stop"]],
  ["kill -9", 32, ["kill"]],
  ["all faults", 200, ["stop", "kill", "freeze"]],
];
const world = await startWorld();
try {
  for (const [name, runs, kinds] of phases) console.log(name, JSON.stringify(await chaos(world, { runs, kinds, seed })));
} finally {
  await world.stop();
}
process.exit();
