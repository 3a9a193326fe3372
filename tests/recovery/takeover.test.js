// One run at a time, and one thing that happens to its replica.
import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { eventually } from "../e2e/support/process.js";
import { transcriptOf } from "./reader.js";
import { AGENTS, startWorld } from "./world.js";

let world, own, other;
before(async () => {
  world = await startWorld();
  [own, other] = world.replicas;
});
after(() => world?.stop());

/** Starts a run on `own`, and waits until its story stands still. A broken stream goes on at `other`. */
async function halfTold(agent) {
  const reader = world.reader(agent);
  world.model.held.add(reader.id);
  const following = reader.follow(() => (reader.connections === 0 ? own : other));
  await reader.hears("word11");
  return { reader, following };
}

/** Spares the test the wait for a lease's end. */
const expireLeases = () => world.postgres.sql("postgres", "UPDATE agui_gateway.leases SET expires_at = now()");
const isTakenOver = (id) =>
  eventually("another replica has the run", () => world.replicas.slice(1).some(({ log }) => new RegExp(`taking over.*${id}`).test(log)));

for (const agent of AGENTS) {
  test(`${agent}: a stopped replica hands its run over, and an open stream goes on`, async () => {
    const { reader, following } = await halfTold(agent);
    const bystander = await world.user.attach(other, reader.id);
    own.signal("SIGTERM");
    await isTakenOver(reader.id);
    world.model.held.delete(reader.id);
    await world.assertWhole(await following, other);
    const types = (await bystander.toEnd()).events.map(({ type }) => type);
    assert.deepEqual([types.lastIndexOf("RUN_STARTED"), bystander.ending], [0, "success"]);
    await own.restart();
  });

  test(`${agent}: a replica that wakes after a takeover does no harm, and its reader follows the run`, async () => {
    const { reader, following } = await halfTold(agent);
    own.signal("SIGSTOP");
    expireLeases();
    await isTakenOver(reader.id);
    own.signal("SIGCONT");
    await own.waitForLog(new RegExp(`left to another process.*${reader.id}`));
    world.model.held.delete(reader.id);
    await world.assertWhole(await following, other);
    assert.equal(reader.connections, 1);
  });

  test(`${agent}: a run whose replica is dead can be cancelled, upstream too, and keeps its text`, async () => {
    const { reader, following } = await halfTold(agent);
    const stored = async () => (await world.user.transcript(other, reader.id)).at(-1);
    await eventually("the text so far is stored", async () => (await stored()).endsWith("word11 "));
    await own.restart("SIGKILL");
    assert.equal((await world.user.post(other, reader.id, "more", { agent })).status, 409);
    const cancel = await world.user.request(other, "POST", `/v1/threads/${reader.id}/cancel`);
    assert.deepEqual(await cancel.json(), { cancelled: true });
    assert.equal((await following).last.outcome.type, "cancelled");
    await eventually("the model is left alone", () => !world.model.open.has(reader.id));
    assert.match(await stored(), /word11 $/);
    assert.match(transcriptOf(await reader.messages()).at(-1), /word11 $/);
  });
}

test("a tool that was running at a crash is not run again", async () => {
  const reader = world.reader("model", "ship");
  const following = reader.follow(() => (reader.connections === 0 ? own : other));
  await reader.hears("tool_progress");
  await own.restart("SIGKILL");
  expireLeases();
  await world.assertWhole(await following, other);
  assert.equal((await world.shop.did(`ship ${reader.id}`)).length, 1);
});
