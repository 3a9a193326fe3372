// Detached runs while replicas are stopped, killed and frozen at random. One replica is always left alone.
import { setTimeout as sleep } from "node:timers/promises";
import { AGENTS } from "./world.js";

const AT_ONCE = 16;

export const faults = {
  stop: (replica) => replica.restart("SIGTERM"),
  kill: (replica) => replica.restart("SIGKILL"),
  /** For longer than a lease. */
  async freeze(replica) {
    replica.signal("SIGSTOP");
    await sleep(23_000);
    replica.signal("SIGCONT");
  },
};

function seeded(seed) {
  return (count) => {
    seed = (seed * 48271) % 2147483647;
    return Math.floor((seed / 2147483647) * count);
  };
}

/** Checks every run. `kinds` are names of faults, which take turns. */
export async function chaos(world, { runs, kinds, seed }) {
  const random = seeded(seed);
  const healthy = new Set(world.replicas);
  const pick = () => [...healthy][random(healthy.size)];
  const readers = Array.from({ length: runs }, (_, index) => world.reader(AGENTS[index % AGENTS.length]));
  const waiting = [...readers];
  let isOver = false;

  async function work(index) {
    await sleep(index * 200);
    while (waiting.length > 0) await waiting.shift().follow(pick);
  }
  async function disturb() {
    const started = [];
    for (await sleep(2000); !isOver; await sleep(2000 + random(3000))) {
      if (healthy.size < 2) continue;
      const replica = pick();
      healthy.delete(replica);
      started.push(faults[kinds[started.length % kinds.length]](replica).then(() => healthy.add(replica)));
    }
    return (await Promise.all(started)).length;
  }
  const disturbing = disturb();
  await Promise.all(Array.from({ length: AT_ONCE }, (_, index) => work(index)));
  isOver = true;
  const faultCount = await disturbing;

  for (const reader of readers) await world.assertWhole(reader, pick());
  const ids = readers.map(({ id }) => `'${id}'`).join();
  const takenOver = world.postgres.sql("postgres", `SELECT count(*) FROM agui_gateway.threads JOIN agui_gateway.runs ON thread = number WHERE threads.id IN (${ids}) AND record LIKE '%earlier_uuids%'`);
  const longestGap = Math.round(Math.max(...readers.map((reader) => reader.longestGap)));
  return { runs, faults: faultCount, takenOver: Number(takenOver), longestGapMs: longestGap };
}
