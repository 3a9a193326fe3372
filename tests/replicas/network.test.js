// Replicas whose connections to PostgreSQL fail. Leases take real time to expire, so the cases run side by side.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { after, before, describe, it } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Chat } from "../e2e/support/client.js";
import { startGateway } from "../e2e/support/gateway.js";
import { eventually } from "../e2e/support/process.js";
import { startPuppet } from "../e2e/support/puppet.js";
import { jwt } from "../e2e/support/tokens.js";
import { startPostgres } from "./cluster.js";
import { startLink } from "./link.js";
import { Stream, User } from "./user.js";

let postgres;

/** Replicas `a` and `b` on a database of their own. Only `a` reaches it through `link`. */
async function startPair(test, { server = "" } = {}) {
  const database = `test_${randomUUID().replaceAll("-", "")}`;
  postgres.sql("postgres", `CREATE DATABASE ${database}`);
  const [link, puppet, user] = await Promise.all([startLink(postgres.port), startPuppet(), User.signIn()]);
  const config = (port) => `
    [server]
    workers = 1
    ${server}
    [store]
    url = "postgres://postgres@127.0.0.1:${port}/${database}?sslmode=disable"
    timeout = "3s"
    ${jwt.config}
    [agents.demo]
    kind = "demo"
    ${puppet.agent("puppet")}
  `;
  const [a, b] = await Promise.all([link.port, postgres.port].map((port) => startGateway(config(port), { env: jwt.env })));
  test.after(() => Promise.all([a.stop(), b.stop(), link.stop(), puppet.stop()]));
  const threadId = randomUUID();

  return {
    a,
    b,
    link,
    user,
    threadId,
    sql: (statement) => postgres.sql(database, statement),
    /** Starts a run on the thread, and reads it as far as its first token, "One". */
    async runInFlight(replica, options) {
      const stream = await user.run(replica, threadId, "Count", options);
      const reply = (await puppet.replyTo("Count")).say("One");
      await stream.untilText("One");
      return { stream, reply };
    },
    async assertTakesRun(replica) {
      const stream = await user.run(replica, threadId, "Again");
      (await puppet.replyTo("Again")).say("Back").finish();
      assert.equal((await stream.toEnd()).ending, "success");
    },
    /** Pauses the thread, and returns the means to approve. */
    async pause() {
      const { interrupts } = await new Chat(b.endpoint("demo"), { headers: user.headers, threadId }).say("approve");
      const resume = [{ interruptId: interrupts[0].id, status: "resolved", payload: { approved: true } }];
      const body = () => ({ threadId, runId: randomUUID(), protocolVersion: "1.0", messages: [], resume });
      return (replica) => user.request(replica, "POST", "/v1/ag-ui/demo", { body: body() });
    },
  };
}

/** With this, a lease that nobody releases keeps its thread busy for longer than any test waits. */
const LEASES_NEVER_EXPIRE = "UPDATE leases SET expires_at = 'infinity'";

before(async () => (postgres = await startPostgres()));
after(() => postgres.crash());

describe("with a faulty network", { timeout: 180_000, concurrency: 4 }, () => {
  it("a run outlasts an outage that is longer than its lease", async (test) => {
    const { a, b, link, user, threadId, runInFlight } = await startPair(test);
    const { stream, reply } = await runInFlight(a);
    link.cut();
    await eventually("the lease to expire", async () => (await user.status(b, threadId)) !== "running");
    link.mend();
    await eventually("the lease to be renewed", async () => (await user.status(b, threadId)) === "running", 30_000);

    const reader = await user.attach(b, threadId);
    reply.say(" two").finish();
    for (const each of [stream, reader]) assert.deepEqual([(await each.toEnd()).text, each.ending], ["One two", "success"]);
    assert.deepEqual(await user.transcript(b, threadId), ["user: Count", "assistant: One two"]);
  });

  it("a run whose thread was taken while its replica was cut off lets go of the upstream", async (test) => {
    const { a, b, link, user, threadId, runInFlight, assertTakesRun } = await startPair(test);
    const { stream, reply } = await runInFlight(a);
    link.silence({ newOnesToo: true });
    await eventually("the lease to expire", async () => (await user.status(b, threadId)) !== "running");
    await assertTakesRun(b);
    link.mend();

    await eventually("the upstream request to close", () => reply.closed, 30_000);
    assert.equal((await stream.toEnd()).events.at(-1).metadata.reason, "lost");
    assert.deepEqual(await user.transcript(b, threadId), ["user: Count", "user: Again", "assistant: Back"]);
  });

  it("a run whose thread was taken lets go of the upstream even while no lease can be renewed", async (test) => {
    const { a, b, user, threadId, sql, runInFlight, assertTakesRun } = await startPair(test);
    const { stream, reply } = await runInFlight(a);
    sql(`CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''no renewals''; END';
         CREATE TRIGGER renewals BEFORE UPDATE ON leases FOR EACH STATEMENT
         WHEN (current_query() NOT LIKE '%INSERT%') EXECUTE FUNCTION refuse()`);
    await eventually("the lease to expire", async () => (await user.status(b, threadId)) !== "running");
    await assertTakesRun(b);

    reply.say(" two");
    await eventually("the upstream request to close", () => reply.closed, 30_000);
    assert.equal((await stream.toEnd()).events.at(-1).metadata.reason, "lost");
    assert.deepEqual(await user.transcript(b, threadId), ["user: Count", "assistant: One", "user: Again", "assistant: Back"]);
  });

  it("cancelling the run of a dead replica frees its thread", async (test) => {
    const { a, b, user, threadId, runInFlight, assertTakesRun } = await startPair(test);
    await runInFlight(a);
    await a.stop("SIGKILL");
    const response = await user.request(b, "POST", `/v1/threads/${threadId}/cancel`);
    assert.deepEqual(await response.json(), { cancelled: true });
    await assertTakesRun(b);
  });

  it("a resume goes on when the answer to its first commit is lost", async (test) => {
    const { a, link, pause } = await startPair(test);
    const approve = await pause();
    const [, response] = await Promise.all([link.loseCommitAnswer(), approve(a)]);
    assert.match((await (await Stream.of(response)).toEnd()).text, /was approved/);
  });

  it("a thread stays paused when the database goes away during the first commit of a resume", async (test) => {
    const { a, b, link, user, threadId, sql, pause } = await startPair(test);
    const approve = await pause();
    const [, refusal] = await Promise.all([link.loseCommitAnswer({ thenCut: true }), approve(a)]);
    assert.equal(refusal.status, 503);
    sql(LEASES_NEVER_EXPIRE);
    link.mend();

    await eventually("the thread to be paused", async () => (await user.status(b, threadId)) === "paused", 30_000);
    assert.match((await (await Stream.of(await approve(b))).toEnd()).text, /was approved/);
  });

  it("a run is stored once when the answer to its last commit is lost", async (test) => {
    const { a, b, link, user, threadId, runInFlight } = await startPair(test);
    const { stream, reply } = await runInFlight(a);
    const lost = link.loseCommitAnswer({ at: '"phase":{"ended"' });
    reply.finish();
    await lost;
    assert.equal((await stream.toEnd()).ending, "success");
    assert.deepEqual(await user.transcript(b, threadId), ["user: Count", "assistant: One"]);
  });

  it("a run whose last commit failed frees its thread as soon as the database is back", async (test) => {
    const { a, b, link, user, threadId, sql, runInFlight, assertTakesRun } = await startPair(test);
    const { stream, reply } = await runInFlight(a);
    link.cut();
    reply.finish();
    assert.equal((await stream.toEnd()).events.at(-1).metadata.reason, "store_unavailable");
    sql(LEASES_NEVER_EXPIRE);
    link.mend();

    await eventually("the thread to be free", async () => (await user.status(b, threadId)) === "failed", 30_000);
    await assertTakesRun(b);
  });

  it("connections that have gone silent are replaced together", async (test) => {
    const { a, link, user } = await startPair(test);
    const list = async () => (await user.request(a, "GET", "/v1/threads")).status;
    await eventually("the pool to fill", async () => (await Promise.all(Array.from({ length: 32 }, list))) && link.size >= 3);
    link.silence();
    await list();
    assert.deepEqual([await list(), await list(), await list()], [200, 200, 200]);
  });

  it("a thread whose run has just been stopped takes the next through another replica", async (test) => {
    const { a, b, sql, runInFlight, assertTakesRun } = await startPair(test);
    const leaving = new AbortController();
    await runInFlight(a, { signal: leaving.signal });
    // Stands for a run that takes a while to wind down.
    sql(`CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(1.5); RETURN NULL; END';
         CREATE TRIGGER slow BEFORE UPDATE ON threads FOR EACH STATEMENT EXECUTE FUNCTION dawdle()`);
    leaving.abort();
    await assertTakesRun(b);
  });

  it("a replica that stops gives no verdict on a run that it only reads", async (test) => {
    const { a, b, user, threadId, runInFlight } = await startPair(test, { server: 'drain = "100ms"' });
    const { reply } = await runInFlight(a);
    const reader = await user.attach(b, threadId);
    await reader.untilText("One");
    assert.equal(await b.stop("SIGTERM"), 0);
    await assert.rejects(reader.toEnd(), /terminated/);
    assert.equal(reader.ending, "TEXT_MESSAGE_CONTENT");

    const rest = await user.attach(a, threadId, { "last-event-id": reader.lastEventId });
    reply.say(" two").finish();
    assert.deepEqual([(await rest.toEnd()).text, rest.ending], [" two", "success"]);
  });

  it("a run can still be read elsewhere after the database has lost its copy of the journal", async (test) => {
    const { a, b, user, threadId, sql, runInFlight } = await startPair(test);
    const { reply } = await runInFlight(a);
    await (await user.attach(b, threadId)).untilText("One");
    await b.restart("SIGKILL");
    // As a crash of PostgreSQL does.
    sql("TRUNCATE pieces, signals");

    const reader = await Promise.race([user.attach(b, threadId), sleep(30_000, undefined, { ref: false })]);
    await reader.untilText("One");
    reply.say(" two").finish();
    assert.deepEqual([(await reader.toEnd()).text, reader.ending], ["One two", "success"]);
  });
});
