// A receiver of web hooks that believes only what the specification's own library has verified.
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import { Webhook } from "standardwebhooks";
import { eventually } from "../e2e/support/process.js";

export async function startReceiver() {
  const [oldSecret, secret] = [0, 1].map(() => `whsec_${randomBytes(32).toString("base64")}`);
  const events = new Map();
  const server = createServer(async (request, response) => {
    try {
      events.set(request.headers["webhook-id"], new Webhook(secret).verify(await buffer(request), request.headers));
      response.writeHead(204).end();
    } catch {
      response.writeHead(401).end();
    }
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const about = (threadId, type) => [...events.values()].filter((event) => event.type === type && event.data.threadId === threadId);
  return {
    table: `[[hooks]]\nurl = "http://127.0.0.1:${server.address().port}"\nsecret_env = "HOOK_SECRET"`,
    // The gateway is in the middle of replacing its secret.
    env: { HOOK_SECRET: `${oldSecret} ${secret}` },
    /** Waits for `count` different events of a thread, and returns the data of all that there are. */
    async gets(threadId, type, count = 1) {
      await eventually(`${count} of ${type}`, () => about(threadId, type).length >= count);
      return about(threadId, type).map(({ data }) => data);
    },
    stop: () => server.close().closeAllConnections(),
  };
}
