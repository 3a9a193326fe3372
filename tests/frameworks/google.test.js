// A service account's key, against a stand-in for Google's token endpoint that checks the assertion.
import assert from "node:assert/strict";
import { generateKeyPairSync, verify } from "node:crypto";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { test } from "node:test";
import { Chat } from "../e2e/support/client.js";
import { startGateway } from "../e2e/support/gateway.js";
import { tempFolder } from "../e2e/support/process.js";
import { NO_CLOUD } from "./matrix.js";

const { publicKey, privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });

/** Issues a token that says what it was asked for. */
function issue(form, ownUrl) {
  const [header, payload, signature] = form.get("assertion").split(".");
  const claims = JSON.parse(Buffer.from(payload, "base64url"));
  const isSigned = verify("sha256", Buffer.from(`${header}.${payload}`), publicKey, Buffer.from(signature, "base64url"));
  const isGranted = form.get("grant_type") === "urn:ietf:params:oauth:grant-type:jwt-bearer" && claims.iss === "agui@example.com";
  if (!isSigned || !isGranted || claims.aud !== ownUrl) return { error: "invalid_grant" };
  return claims.target_audience ? { id_token: `id:${claims.target_audience}` } : { access_token: `access:${claims.scope}`, expires_in: 3599 };
}

test("a service account gets access tokens and ID tokens", async () => {
  const server = createServer(async (request, response) => {
    const body = await text(request);
    if (request.url === "/token") return response.end(JSON.stringify(issue(new URLSearchParams(body), `${url}/token`)));
    const events = [{ type: "TEXT_MESSAGE_CHUNK", messageId: "m", delta: request.headers.authorization }, { type: "RUN_FINISHED" }];
    response.end(events.map((event) => `data: ${JSON.stringify(event)}\n\n`).join(""));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const url = `http://127.0.0.1:${server.address().port}`;
  const file = join(tempFolder(), "key.json");
  const pem = privateKey.export({ type: "pkcs8", format: "pem" });
  writeFileSync(file, JSON.stringify({ type: "service_account", client_email: "agui@example.com", private_key: pem, token_uri: `${url}/token` }));

  const agent = (id, keys) => `[agents.${id}]\nkind = "ag-ui"\nurl = "${url}"\ncredentials = { kind = "google"${keys} }\n`;
  const config = agent("vertex", "") + agent("run", ', audience = "https://agent.example.com"');
  const gateway = await startGateway(config, { env: { ...NO_CLOUD, GOOGLE_APPLICATION_CREDENTIALS: file } });
  const bearerOf = async (id) => (await new Chat(gateway.endpoint(id)).say("hi")).text;
  assert.equal(await bearerOf("vertex"), "Bearer access:https://www.googleapis.com/auth/cloud-platform");
  assert.equal(await bearerOf("run"), "Bearer id:https://agent.example.com");
  await gateway.stop();
  server.close();
});
