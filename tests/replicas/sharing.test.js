// What two replicas share. A request that must reach one particular replica goes straight to it.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { after, before, describe, it } from "node:test";
import { Chat } from "../e2e/support/client.js";
import { eventually } from "../e2e/support/process.js";
import { startCluster } from "./cluster.js";
import { Stream, User } from "./user.js";

/** Starts a run through nginx, and reads it as far as its first token, "One". */
async function runInFlight(cluster, user, options) {
  const threadId = randomUUID();
  const stream = await user.run(cluster.nginx, threadId, threadId, options);
  const reply = (await cluster.puppet.replyTo(threadId)).say("One");
  await stream.untilText("One");
  return { threadId, stream, reply, ...cluster.replicasOf(reply) };
}

describe("threads across replicas", { timeout: 120_000 }, () => {
  let cluster, user;
  before(async () => ([cluster, user] = await Promise.all([startCluster(), User.signIn()])));
  after(() => cluster.stop());

  it("keeps the history of a thread that alternates between them", async () => {
    const threadId = randomUUID();
    const [history, visited] = [[], []];
    for (const turn of [1, 2, 3, 4]) {
      const stream = await user.run(cluster.nginx, threadId, `Question ${turn}`);
      const reply = await cluster.puppet.replyTo(`Question ${turn}`);
      reply.say(`Answer ${turn}`).finish();
      assert.equal((await stream.toEnd()).ending, "success");
      assert.deepEqual(reply.messages.map(({ content }) => content), [...history, `Question ${turn}`]);
      history.push(`Question ${turn}`, `Answer ${turn}`);
      visited.push(reply.headers["x-replica"]);
    }
    assert.match(visited.join(""), /^(0101|1010)$/);
  });

  it("resumes on one the interrupt that the other raised, with the state that it stored", async () => {
    const [first, second] = cluster.replicas;
    const chat = new Chat(first.endpoint("demo"), { headers: user.headers });
    await chat.say("state");
    const { interrupts } = await chat.say("approve");

    const elsewhere = new Chat(second.endpoint("demo"), { headers: user.headers, threadId: chat.threadId });
    assert.match((await elsewhere.resolve(interrupts[0], { approved: true })).text, /was approved/);
    assert.match((await elsewhere.say("state")).text, /is now 2/);
  });

  it("reattaches to a run on the other replica, from the start or from an event id", async () => {
    const leaving = new AbortController();
    const { threadId, stream, reply, other } = await runInFlight(cluster, user, { query: "?detach=true", signal: leaving.signal });
    leaving.abort();
    reply.say(" two");

    const whole = await user.attach(other, threadId);
    const rest = await user.attach(other, threadId, { "last-event-id": stream.lastEventId });
    await Promise.all([whole.untilText("One two"), rest.untilText(" two")]);
    reply.say(" three").finish();
    await Promise.all([whole.toEnd(), rest.toEnd()]);
    assert.deepEqual([whole.text, whole.ending], ["One two three", "success"]);
    assert.deepEqual([rest.text, rest.ending], [" two three", "success"]);
    assert.equal(rest.events[0].type, "TEXT_MESSAGE_CONTENT");
  });

  it("reattaches to an undetached run on the other replica", async () => {
    const { threadId, stream, reply, other } = await runInFlight(cluster, user);
    const reader = await user.attach(other, threadId);
    await reader.untilText("One");
    reply.say(" two").finish();
    for (const each of [stream, reader]) assert.deepEqual([(await each.toEnd()).text, each.ending], ["One two", "success"]);
  });

  it("cancels a run on the other replica", async () => {
    const { threadId, stream, reply, other } = await runInFlight(cluster, user);
    const response = await user.request(other, "POST", `/v1/threads/${threadId}/cancel`);
    assert.deepEqual(await response.json(), { cancelled: true });
    assert.equal((await stream.toEnd()).ending, "cancelled");
    await eventually("the upstream request to close", () => reply.closed);
    assert.equal(await user.status(other, threadId), "idle");
  });

  it("refuses a second run with 409 everywhere, until the first has ended", async () => {
    const { threadId, stream, reply, own, other } = await runInFlight(cluster, user);
    for (const server of [own, other, cluster.nginx]) assert.equal((await user.post(server, threadId, "Too soon")).status, 409);
    reply.finish();
    await stream.toEnd();

    const next = await user.run(other, threadId, "Now");
    (await cluster.puppet.replyTo("Now")).say("Yes").finish();
    assert.equal((await next.toEnd()).ending, "success");
  });

  it("keeps a thread from another user on both", async () => {
    const { threadId, stream, reply } = await runInFlight(cluster, user);
    const stranger = await User.signIn();
    for (const replica of cluster.replicas) {
      assert.equal((await stranger.post(replica, threadId, "Mine now")).status, 403);
      assert.equal((await stranger.request(replica, "GET", `/v1/threads/${threadId}/events`)).status, 403);
      assert.equal((await stranger.request(replica, "POST", `/v1/threads/${threadId}/cancel`)).status, 403);
    }
    reply.finish();
    assert.equal((await stream.toEnd()).ending, "success");
  });
});

describe("limits across replicas", { timeout: 120_000 }, () => {
  const toml = "[limits]\nruns_per_minute = 1\nburst = 4\nconcurrent_runs = 2";
  let cluster;
  before(async () => (cluster = await startCluster({ toml })));
  after(() => cluster.stop());

  it("counts one caller's runs on both against one rate", async () => {
    const [user, neighbour] = await Promise.all([User.signIn(), User.signIn()]);
    const post = (caller, server) => caller.post(server, randomUUID(), "state", { agent: "demo" });
    for (const replica of [...cluster.replicas, ...cluster.replicas]) await (await Stream.of(await post(user, replica))).toEnd();

    for (const server of [...cluster.replicas, cluster.nginx]) {
      const refusal = await post(user, server);
      assert.equal(refusal.status, 429);
      assert.match(refusal.headers.get("retry-after"), /^\d+$/);
    }
    await (await Stream.of(await post(neighbour, cluster.nginx))).toEnd();
  });

  it("counts one caller's open runs on both", async () => {
    const user = await User.signIn();
    const runs = [await runInFlight(cluster, user), await runInFlight(cluster, user)];
    assert.notEqual(runs[0].own, runs[1].own);
    assert.equal((await user.post(cluster.nginx, randomUUID(), "A third")).status, 429);

    for (const { reply, stream } of runs) {
      reply.finish();
      await stream.toEnd();
    }
    const later = await user.run(cluster.nginx, randomUUID(), "state", { agent: "demo" });
    assert.equal((await later.toEnd()).ending, "success");
  });
});
