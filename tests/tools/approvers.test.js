// A customer on a CopilotKit page, a supervisor and a web hook, on two replicas behind nginx.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { cpSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { App, startSite } from "../browser/app.js";
import { startModel as startGraphsModel } from "../e2e/graphs/model.js";
import { startGateway } from "../e2e/support/gateway.js";
import { eventually, tempFolder } from "../e2e/support/process.js";
import { pythonProgram, startServer } from "../e2e/support/server.js";
import { jwt } from "../e2e/support/tokens.js";
import { shippedNginxConfig, startNginx, startPostgres } from "../replicas/cluster.js";
import { Stream, User } from "../replicas/user.js";
import { rule, startModel } from "./model.js";
import { startReceiver } from "./receiver.js";
import { startShop } from "./servers.js";

let site, postgres, shop, model, graphsModel, langGraph, receiver, nginx, first, second, supervisor;

/** With LangChain's `HumanInTheLoopMiddleware` on its tool `refund`. */
function startLangGraph() {
  const cwd = tempFolder();
  cpSync(new URL("../drop-in/python", import.meta.url), cwd, { recursive: true });
  writeFileSync(join(cwd, "langgraph.json"), JSON.stringify({ dependencies: ["."], graphs: { approval: "./middleware.py:approval" } }));
  const args = (port) => ["dev", "--no-reload", "--no-browser", "--n-jobs-per-worker", "10", "--host", "127.0.0.1", "--port", port];
  return startServer({ command: pythonProgram("GRAPHS_PYTHON", "langgraph"), args, readyPath: "/ok", cwd, env: { MODEL_URL: graphsModel.url } });
}

before(async () => {
  [model, graphsModel, receiver, supervisor] = await Promise.all([startModel(), startGraphsModel(), startReceiver(), User.signIn("sam", "supervisor")]);
  [site, postgres, shop, langGraph] = await Promise.all([startSite(), startPostgres(), startShop(), startLangGraph()]);
  const supervised = 'action = "ask"\napprover = "supervisor"';
  const config = `
    [server]
    cors_origins = ["${site.origin}"]
    [store]
    url = "${postgres.url}"
    [limits]
    concurrent_runs = 100
    runs_per_minute = 100_000
    ${jwt.config}
    ${receiver.table}
    ${shop.table}
    ${model.agent("chat", 'mcp = ["shop"]')}
    ${rule("chat", ["credit"], `when = "args.amount > 100"\n${supervised}`)}
    ${rule("chat", ["ship"], supervised)}
    [agents.graph]
    kind = "langgraph"
    url = "${langGraph.url}"
    graph = "approval"
    ${rule("graph", ["refund"], `when = "args.amount > 100"\n${supervised}`)}
  `;
  [first, second] = await Promise.all([0, 1].map(() => startGateway(config, { env: { ...jwt.env, ...receiver.env } })));
  nginx = await startNginx(shippedNginxConfig, [first, second]);
});
after(() => Promise.all([postgres?.crash(), ...[site, nginx, first, second, shop, model, graphsModel, langGraph, receiver].map((each) => each?.stop())]));

const openPage = (context, agentId) => App.open(context, { site, gateway: { ...second, url: nginx.url }, transport: "rest", agentId });

const answer = (replica, approvalId, body) => supervisor.request(replica, "POST", `/v1/approvals/${approvalId}`, { body });

/** The supervisor hears of the thread's request, finds it in the list, and answers on both replicas at once. */
async function supervise(threadId, asked, decision) {
  const [{ approvalId }] = await receiver.gets(threadId, "approval.requested");
  const { approvals } = await supervisor.get(nginx, "/v1/approvals");
  assert.deepEqual(approvals.find(({ id }) => id === approvalId).args, asked);
  const answers = await Promise.all([first, second, first, second].map((replica) => answer(replica, approvalId, decision)));
  assert.deepEqual(answers.map(({ status }) => status).sort(), [200, 409, 409, 409]);
}

/** The page has the stored thread, in its order, and still has it after a reload. */
async function assertUpToDate(app) {
  const stored = (await app.stored("/messages")).body.messages.map(({ id }) => id);
  const shown = () => app.page.evaluate(() => globalThis.agent.messages.map(({ id }) => id));
  await app.ready();
  assert.deepEqual(await shown(), stored);
  await app.reload();
  await app.ready();
  assert.deepEqual(await shown(), stored);
  await app.assertNoErrors();
}

test("a customer goes on chatting, a supervisor approves a smaller sum, and the customer sees the outcome", async (context) => {
  const app = await openPage(context, "chat");
  const order = app.threadId;
  await app.say(`credit {"order":"${order}","amount":500}`);
  await app.shows("waiting for approval");
  await app.say("and my parcel?");
  await app.shows("re: and my parcel?");
  assert.deepEqual([await app.page.getByTestId("approval").count(), await shop.did(order)], [0, []]);

  await supervise(order, { order, amount: 500 }, { approved: true, editedArgs: { order, amount: 200 } });
  assert.equal((await receiver.gets(order, "approval.decided"))[0].decision, "edited");
  await receiver.gets(order, "run.finished", 3);
  await app.say("any news?");
  await app.shows("got: credited 200");
  await app.shows("re: any news?");
  await app.ready();
  await assertUpToDate(app);
  assert.deepEqual(await shop.did(order), [`credit ${order} 200`]);
});

test("the same with LangChain's approval middleware", async (context) => {
  const app = await openPage(context, "graph");
  await app.say('call refund {"amount":500}');
  await app.shows("waiting for approval");
  await app.say("and my parcel?");
  await receiver.gets(app.threadId, "run.paused", 2);
  await app.ready();
  await app.reload();
  assert.match((await app.transcript()).slice(-2).join("\n"), /^user: and my parcel\?\nassistant: .*waiting for approval/);
  assert.equal(await app.page.getByTestId("approval").count(), 0);

  await supervise(app.threadId, { amount: 500 }, { approved: true, editedArgs: { amount: 200 } });
  await receiver.gets(app.threadId, "run.finished");
  await app.say("any news?");
  await app.shows("You said any news?");
  const said = (await app.transcript()).filter((line) => !/^assistant: (undefined)?$/.test(line));
  assert.match(said[1], /^tool: .*refunded 200$/s);
  assert.match(said[2], /^assistant: Result: .*refunded 200$/s);
  assert.deepEqual(said.slice(3), ["user: and my parcel?", "assistant: You said and my parcel?", "user: any news?", "assistant: You said any news?"]);
  await assertUpToDate(app);
});

test("a small sum is the customer's own to approve", async (context) => {
  const app = await openPage(context, "graph");
  await app.say('call refund {"amount":40}');
  await app.page.getByRole("button", { name: "Approve", exact: true }).click();
  await app.shows("Result: refunded 40");
  await app.assertNoErrors();
});

test("replicas that are killed at any step run no call twice or unapproved, and lose no event or queued message", async () => {
  const customer = await User.signIn();
  const say = (id, text, query = "") => customer.post(first, id, text, { agent: "chat", query });
  const credit = (id) => `credit {"order":"${id}","amount":500}`;
  async function ask(call = credit) {
    const id = randomUUID();
    await (await Stream.of(await say(id, call(id)))).toEnd();
    return { id, approvalId: (await customer.get(first, `/v1/threads/${id}`)).approvals[0].id };
  }
  const approve = (replica, { approvalId }) => answer(replica, approvalId, { approved: true });
  const runs = async ({ id }) => (await shop.did(id)).filter((line) => !line.startsWith("cancelled")).length;

  const [whileWaiting, whileQueued, afterTheResult, ...aroundTheAnswer] = await Promise.all(Array.from({ length: 11 }, () => ask()));
  const whileRunning = await ask((id) => `ship {"order":"${id}"}`);
  const whileTelling = { id: randomUUID() };

  // Each of these hangs once: the owner's own run, the turn after the result, and the turn that says that the call waits.
  const hangs = new Map([[whileQueued.id, /^hang/], [afterTheResult.id, /^credited/], [whileTelling.id, /waiting_for_approval/]]);
  model.hangsOn = ({ messages }) => {
    const [id] = [...hangs].find(([id, last]) => JSON.stringify(messages).includes(id) && last.test(messages.at(-1).content)) ?? [];
    return hangs.delete(id);
  };
  const open = [await say(whileTelling.id, credit(whileTelling.id)), await say(whileQueued.id, "hang")];
  open.push(await say(whileQueued.id, "one", "?busy=queue"));
  for (const order of [whileQueued, afterTheResult, whileRunning]) assert.equal((await approve(first, order)).status, 200);
  open.push(await say(whileQueued.id, "two", "?busy=queue"));
  await eventually("each run to reach its step", async () => hangs.size === 0 && (await runs(whileRunning)) === 1);
  const racing = aroundTheAnswer.map((order) => approve(first, order));
  await Promise.any(racing);
  // Either replica may have carried out a decision.
  await Promise.all([first, second].map((replica) => replica.restart("SIGKILL")));
  await Promise.allSettled([...racing, ...open].map(async (response) => (await response).text()));

  assert.deepEqual([await runs(whileWaiting), await runs(whileTelling)], [0, 0]);
  whileTelling.approvalId = (await receiver.gets(whileTelling.id, "approval.requested"))[0].approvalId;
  const orders = [whileWaiting, whileQueued, afterTheResult, whileRunning, whileTelling, ...aroundTheAnswer];
  await Promise.all(orders.flatMap((order) => [first, second].map((replica) => approve(replica, order))));

  const transcriptOf = ({ id }) => customer.transcript(second, id);
  for (const order of orders) {
    await receiver.gets(order.id, "approval.requested");
    assert.equal((await receiver.gets(order.id, "approval.decided")).length, 1);
    const isOutcome = (line) => /^assistant: got: (credited 500|.*result is unknown)/s.test(line);
    await eventually("the outcome", async () => (await transcriptOf(order)).some(isOutcome));
    const isKnown = (await transcriptOf(order)).includes("tool: credited 500");
    assert.ok(isKnown ? (await runs(order)) === 1 : (await runs(order)) <= 1, `${await runs(order)} calls`);
    assert.ok(isKnown || [whileRunning, ...aroundTheAnswer].includes(order));
  }
  await receiver.gets(whileQueued.id, "run.finished", 4);
  assert.equal((await receiver.gets(whileQueued.id, "run.failed"))[0].reason, "lost");
  const answered = ["user: one", "assistant: re: one", "assistant: got: credited 500", "user: two", "assistant: re: two"];
  assert.deepEqual((await transcriptOf(whileQueued)).filter((line) => answered.includes(line)), answered);
});
