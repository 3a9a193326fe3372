// Two replicas on PostgreSQL, with resumes doubled and a replica killed at each step of a call.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { after, before, test } from "node:test";
import { startGateway } from "../e2e/support/gateway.js";
import { eventually } from "../e2e/support/process.js";
import { jwt } from "../e2e/support/tokens.js";
import { startPostgres } from "../replicas/cluster.js";
import { Stream, User } from "../replicas/user.js";
import { rule, startModel } from "./model.js";
import { startShop } from "./servers.js";

let postgres, shop, model, user, doomed, survivor;

before(async () => {
  [postgres, shop, model, user] = await Promise.all([startPostgres(), startShop(), startModel(), User.signIn()]);
  const config = `
    [store]
    url = "${postgres.url}"
    [limits]
    concurrent_runs = 100
    runs_per_minute = 100_000
    ${jwt.config}
    ${shop.table}
    ${model.agent("chat", 'mcp = ["shop"]')}
    ${rule("chat", ["book"], 'action = "allow"')}
  `;
  [doomed, survivor] = await Promise.all([0, 1].map(() => startGateway(config, { env: jwt.env })));
});
after(() => Promise.all([doomed?.stop(), survivor?.stop(), postgres?.crash(), shop?.stop(), model?.stop()]));

/** A thread whose only message asks for one call, with its own id as the order. */
class Order {
  id = randomUUID();

  constructor(tool, key = "order") {
    this.message = { id: "u", role: "user", content: `${tool} {"${key}":"${this.id}"}` };
  }

  #post(replica, more) {
    const body = { threadId: this.id, runId: randomUUID(), protocolVersion: "1.0", messages: [this.message], ...more };
    return user.request(replica, "POST", "/v1/ag-ui/chat", { body });
  }

  send(replica) {
    return this.#post(replica);
  }

  async pause(replica) {
    const stream = await (await Stream.of(await this.send(replica))).toEnd();
    [this.interrupt] = stream.events.at(-1).outcome.interrupts;
    return this;
  }

  resume(replica, payload = { approved: true }) {
    return this.#post(replica, { resume: [{ interruptId: this.interrupt.id, status: "resolved", payload }] });
  }

  resumeEverywhere(payload) {
    return Promise.all([doomed, survivor, doomed, survivor].map(async (replica) => (await this.resume(replica, payload)).text()));
  }

  async runs() {
    return (await shop.did(this.id)).filter((line) => !line.startsWith("cancelled")).length;
  }

  async lastWords() {
    return (await user.transcript(survivor, this.id)).at(-1);
  }
}

test("an approval or an answer that is sent to both replicas at once runs the tool once", async () => {
  for (let round = 0; round < 10; round++) {
    const [approval, question] = await Promise.all([new Order("refund").pause(doomed), new Order("book", "flight").pause(survivor)]);
    await Promise.all([approval.resumeEverywhere(), question.resumeEverywhere({ seat: "1A" })]);
    assert.deepEqual([await approval.runs(), await question.runs()], [1, 1]);
    assert.equal(await approval.lastWords(), `assistant: got: refunded ${approval.id}`);
  }
});

test("a replica that is killed at any step runs no tool twice, and none without its approval", async () => {
  const whileCalling = new Order("refund");
  const whilePaused = await new Order("refund").pause(doomed);
  const whileRunning = await new Order("ship").pause(doomed);
  const afterTheResult = await new Order("refund").pause(doomed);
  const aroundTheResume = await Promise.all(Array.from({ length: 12 }, () => new Order("refund").pause(doomed)));

  const hung = new Set();
  model.hangsOn = ({ messages }) => {
    const order = [whileCalling, afterTheResult].find(({ id }) => messages.at(-1).content.includes(id));
    return order && !hung.has(order) && hung.add(order);
  };
  const open = await Promise.all([whileCalling.send(doomed), whileRunning.resume(doomed), afterTheResult.resume(doomed)]);
  await eventually("each run to reach its step", async () => hung.size === 2 && (await whileRunning.runs()) === 1);
  const racing = aroundTheResume.map((order) => order.resume(doomed));
  await Promise.any(racing);
  await doomed.restart("SIGKILL");
  await Promise.allSettled([...racing, ...open].map(async (response) => (await response).text()));

  const approved = [whilePaused, whileRunning, afterTheResult, ...aroundTheResume];
  for (const { id } of [whileCalling, ...approved]) {
    await eventually("the lease to end", async () => (await user.status(survivor, id)) !== "running");
  }
  for (const order of approved) {
    await order.resumeEverywhere();
    if ((await user.status(survivor, order.id)) === "failed") await (await order.send(survivor)).text();
    assert.ok((await order.runs()) <= 1, `${order.message.content} ran twice`);
  }

  assert.equal(await whilePaused.lastWords(), `assistant: got: refunded ${whilePaused.id}`);
  assert.match(await whileRunning.lastWords(), /^assistant: got: .*result is unknown/s);
  assert.equal(await afterTheResult.lastWords(), `assistant: got: refunded ${afterTheResult.id}`);
  await whileCalling.pause(survivor);
  assert.equal(await whileCalling.runs(), 0);
});
