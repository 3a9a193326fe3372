// Restarts and crashes, under load through nginx.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { describe, it } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { eventually } from "../e2e/support/process.js";
import { startCluster } from "./cluster.js";
import { User } from "./user.js";

const CLIENTS = 8;
const MAX_RUNS_EACH = 2000;

/** Clients that make one run after another, each on a new thread, until they are stopped. */
class Load {
  /** What the clients saw finish: the thread's id, and the transcript that it must have. */
  finished = new Map();
  failures = [];
  #running = true;
  #clients;

  constructor(cluster, user) {
    Object.assign(this, { cluster, user });
    this.#clients = Array.from({ length: CLIENTS }, () => this.#client());
  }

  async #client() {
    for (let run = 0; this.#running && run < MAX_RUNS_EACH; run++) {
      const threadId = randomUUID();
      try {
        const stream = await (await this.user.run(this.cluster.nginx, threadId, "Hello", { agent: "demo" })).toEnd();
        assert.equal(stream.ending, "success", JSON.stringify(stream.events.at(-1)));
        this.finished.set(threadId, ["user: Hello", `assistant: ${stream.text}`]);
      } catch (error) {
        this.failures.push(error.message);
        await sleep(100);
      }
    }
  }

  progress() {
    const goal = this.finished.size + 2 * CLIENTS;
    return eventually("more runs to finish", () => this.finished.size >= goal);
  }

  stop() {
    this.#running = false;
    return Promise.all(this.#clients);
  }

  async assertNothingLost() {
    await this.stop();
    const { cluster, user } = this;
    for (const [threadId, transcript] of this.finished) assert.deepEqual(await user.transcript(cluster.nginx, threadId), transcript);
    await eventually("every thread to be free", async () => (await this.#statuses()).every((status) => status !== "running"));
  }

  async #statuses(cursor) {
    const { threads, nextCursor } = await this.user.get(this.cluster.nginx, `/v1/threads?${new URLSearchParams(cursor && { cursor })}`);
    return [...threads.map(({ status }) => status), ...(nextCursor ? await this.#statuses(nextCursor) : [])];
  }
}

/** A cluster under load, with one more run that the test holds open after its first token. */
async function busyCluster(test) {
  const [cluster, user] = await Promise.all([startCluster(), User.signIn()]);
  const load = new Load(cluster, user);
  test.after(() => Promise.all([load.stop(), cluster.stop()]));
  await load.progress();

  const threadId = randomUUID();
  const stream = await user.run(cluster.nginx, threadId, "Count");
  const reply = (await cluster.puppet.replyTo("Count")).say("One");
  await stream.untilText("One");
  return { cluster, user, load, threadId, stream, reply, ...cluster.replicasOf(reply) };
}

describe("under load", { timeout: 240_000, concurrency: true }, () => {
  it("a rolling restart fails no run", async (test) => {
    const { load, stream, reply, own, other } = await busyCluster(test);
    const exit = own.stop("SIGTERM");
    await eventually("/readyz to fail", () => fetch(`${own.url}/readyz`).then(({ ok }) => !ok, () => true));
    await load.progress();
    reply.say(" two").finish();
    assert.deepEqual([(await stream.toEnd()).text, stream.ending], ["One two", "success"]);
    assert.equal(await exit, 0);
    await own.restart();

    for (const replica of [other, own, other]) {
      assert.equal(await replica.stop("SIGTERM"), 0);
      await replica.restart();
      await load.progress();
    }
    await load.assertNothingLost();
    assert.deepEqual(load.failures, []);
  });

  it("kill -9 of a replica loses no finished run, tells its readers elsewhere, and frees its threads", async (test) => {
    const { cluster, user, load, threadId, own, other } = await busyCluster(test);
    const reader = await user.attach(other, threadId);
    await reader.untilText("One");
    await own.stop("SIGKILL");
    await load.progress();
    await load.stop();

    assert.equal((await reader.toEnd()).ending, "RUN_ERROR");
    await load.assertNothingLost();
    assert.equal(await user.status(cluster.nginx, threadId), "failed");
    const next = await user.run(cluster.nginx, threadId, "Again");
    (await cluster.puppet.replyTo("Again")).say("Back").finish();
    assert.equal((await next.toEnd()).ending, "success");
  });

  it("a replica that wakes from a freeze cannot overwrite a thread that has moved on", async (test) => {
    const { cluster, user, load, threadId, stream, reply, own, other } = await busyCluster(test);
    await load.stop();
    own.signal("SIGSTOP");
    reply.say(" too late").finish();
    await eventually("the lease to expire", async () => (await user.status(other, threadId)) !== "running");
    const next = await user.run(other, threadId, "Again");
    (await cluster.puppet.replyTo("Again")).say("Back").finish();
    assert.equal((await next.toEnd()).ending, "success");

    own.signal("SIGCONT");
    assert.equal((await stream.toEnd()).ending, "RUN_ERROR");
    assert.deepEqual(await user.transcript(own, threadId), ["user: Count", "user: Again", "assistant: Back"]);
  });

  it("a crash of PostgreSQL loses no finished run, admits nobody meanwhile, and heals by itself", async (test) => {
    const { cluster, user, load, threadId, stream, reply } = await busyCluster(test);
    await cluster.postgres.crash();
    const refusal = await user.post(cluster.nginx, randomUUID(), "Anybody there?");
    assert.equal(refusal.status, 503);
    assert.match(refusal.headers.get("retry-after"), /^\d+$/);
    reply.finish();
    assert.equal((await stream.toEnd()).ending, "RUN_ERROR", "a success that was not stored");

    await cluster.postgres.start();
    await load.progress();
    await load.assertNothingLost();
    assert.equal(await user.status(cluster.nginx, threadId), "failed");
    for (const replica of cluster.replicas) {
      const run = await user.run(replica, randomUUID(), "state", { agent: "demo" });
      assert.equal((await run.toEnd()).ending, "success");
    }
  });
});
