// Streams through nginx, with the shipped config and with one that knows nothing of streaming.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { after, before, describe, it } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { eventually } from "../e2e/support/process.js";
import { replacing, shippedNginxConfig, startCluster } from "./cluster.js";
import { User } from "./user.js";

// nginx's 60 s and the gateway's 15 s, scaled down.
const READ_TIMEOUT = "proxy_read_timeout 4s;";
const KEEP_ALIVE = 'keep_alive = "250ms"';
const SILENCE_MS = 5000;

const configs = {
  "the shipped config": replacing(shippedNginxConfig, { "proxy_read_timeout 60s;": READ_TIMEOUT }),
  "default proxy settings and gzip on": `
    gzip on; gzip_types *; gzip_proxied any;
    upstream gateways { server gateway-1:8080; server gateway-2:8080; }
    server { listen 80; location / { proxy_pass http://gateways; ${READ_TIMEOUT} } }
  `,
};

for (const [name, nginxConfig] of Object.entries(configs)) {
  describe(`nginx with ${name}`, { timeout: 120_000 }, () => {
    let cluster, user;
    before(async () => ([cluster, user] = await Promise.all([startCluster({ server: KEEP_ALIVE, nginxConfig }), User.signIn()])));
    after(() => cluster.stop());

    // The upstream sends a token only when the client has the one before, so any buffering is a deadlock.
    it("delivers tokens one by one", async () => {
      const stream = await user.run(cluster.nginx, randomUUID(), "Count");
      const reply = await cluster.puppet.replyTo("Count");
      for (const token of ["1", " 2", " 3", " 4", " 5"]) {
        reply.say(token);
        await stream.untilText(stream.text + token);
      }
      reply.finish();
      assert.equal((await stream.toEnd()).ending, "success");
    });

    it("survives silences longer than the read timeout, before the first token and after it", async () => {
      const stream = await user.run(cluster.nginx, randomUUID(), "Ponder");
      const reply = await cluster.puppet.replyTo("Ponder");
      for (const token of ["Well", ", yes"]) {
        await sleep(SILENCE_MS);
        reply.say(token);
      }
      reply.finish();
      await stream.toEnd();
      assert.deepEqual([stream.text, stream.ending], ["Well, yes", "success"]);
      assert.ok(stream.comments > 0);
      const text = ["TEXT_MESSAGE_START", "TEXT_MESSAGE_CONTENT", "TEXT_MESSAGE_CONTENT", "TEXT_MESSAGE_END"];
      assert.deepEqual(stream.events.map(({ type }) => type), ["RUN_STARTED", ...text, "RUN_FINISHED"]);
    });

    it("closes the upstream request when the client leaves", async () => {
      const leaving = new AbortController();
      const stream = await user.run(cluster.nginx, randomUUID(), "Ramble", { signal: leaving.signal });
      const reply = (await cluster.puppet.replyTo("Ramble")).say("So");
      await stream.untilText("So");
      leaving.abort();
      await eventually("the upstream request to close", () => reply.closed);
    });

    if (nginxConfig.includes("gzip on")) {
      it("does compress other answers, so gzip is really on", async () => {
        const response = await user.request(cluster.nginx, "GET", "/v1/agents");
        assert.equal(response.headers.get("content-encoding"), "gzip");
      });
    }
  });
}
