// The specification's conformance fixtures, played by an AG-UI server and read through the gateway by the real client.
// A valid stream must give the same messages, state and outcome. Any other must become a valid stream or a RUN_ERROR.
import assert from "node:assert/strict";
import { once } from "node:events";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { after, before, describe, test } from "node:test";
import { Chat } from "../support/client.js";
import { startGateway } from "../support/gateway.js";

// The fixtures belong to the AG-UI project, so they are kept beside this repository.
const folder = new URL("../../../../shared/captures/ag-ui-conformance/streams/", import.meta.url);
const skip = !existsSync(folder) && "needs ../shared/captures";
const names = skip ? [] : readdirSync(folder).map((file) => file.replace(/\.json$/, ""));
const fixture = (name) => JSON.parse(readFileSync(new URL(`${name}.json`, folder), "utf8"));

/** Where the gateway departs by design, with a check of what it does instead. */
const departures = {
  // Only the caller writes user messages, so one that a snapshot brings is left out.
  "unknown-part-in-message-list": (events) => assert.deepEqual(events.map(({ type }) => type), ["RUN_STARTED", "RUN_FINISHED"]),
  // A relay passes on what it does not know. Stripping it is the client's job.
  "unknown-property-stripped": (events) => assert.equal(events[2].futureProp, 1),
};

/** Invalid streams that no repair could make whole. */
const mustFail = ["first-tool-chunk-missing-name-fatal", "malformed-known-field-fatal", "unknown-outcome-array-fatal"];

const player = createServer(async (request, response) => {
  const { stream } = fixture((await json(request)).forwardedProps.fixture);
  response.writeHead(200, { "content-type": "text/event-stream" });
  response.end(stream.map((event) => `data: ${JSON.stringify(event)}\n\n`).join(""));
});
let gateway;

function assertSubset(actual, expected, path) {
  if (expected === null || typeof expected !== "object") return assert.equal(actual, expected, path);
  if (Array.isArray(expected)) assert.equal(actual?.length, expected.length, `the length of ${path}`);
  for (const [key, value] of Object.entries(expected)) assertSubset(actual?.[key], value, `${path}.${key}`);
}

async function rawEvents(name) {
  const messages = [{ id: "u", role: "user", content: "go" }];
  const body = JSON.stringify({ threadId: `raw-${name}`, runId: "r", messages, forwardedProps: { fixture: name } });
  const response = await fetch(gateway.endpoint(), { method: "POST", headers: { "content-type": "application/json" }, body });
  return [...(await response.text()).matchAll(/^data: (.*)$/gm)].map(([, data]) => JSON.parse(data));
}

async function checkValid(name, { stream, expect }) {
  const terminal = stream.at(-1);
  const chat = new Chat(gateway.endpoint());
  const run = await chat.say("go", { forwardedProps: { fixture: name }, fails: terminal.type === "RUN_ERROR" });
  if (["interrupt", "cancelled"].includes(terminal.outcome?.type)) assertSubset(run.last.outcome, terminal.outcome, "outcome");
  else if (!run.error) assert.equal(run.last.outcome.type, "success");

  const stored = (await gateway.request("GET", `/v1/threads/${chat.threadId}/messages`)).body.messages;
  for (const [holder, [, ...replies]] of Object.entries({ page: chat.messages, store: stored })) {
    if (expect.messages) assertSubset(replies, expect.messages, `the ${holder}'s messages`);
    if ("messageCount" in expect) assert.equal(replies.length, expect.messageCount);
  }
  if ("state" in expect) assert.deepEqual(chat.state, expect.state);
}

async function checkInvalid(name) {
  const fails = (await rawEvents(name)).at(-1).type === "RUN_ERROR";
  assert.ok(fails || !mustFail.includes(name), "it reads as a success");
  await new Chat(gateway.endpoint()).say("go", { forwardedProps: { fixture: name }, fails });
}

describe("the conformance fixtures", { skip }, () => {
  before(async () => {
    await once(player.listen(0, "127.0.0.1"), "listening");
    gateway = await startGateway(`[agents.player]\nkind = "ag-ui"\nurl = "http://127.0.0.1:${player.address().port}"`);
  });
  after(() => Promise.all([gateway?.stop(), player.close().closeAllConnections()]));

  test("are all there", () => assert.equal(names.length, 68));

  for (const name of names) {
    if (departures[name]) test(`${name} (a departure)`, async () => departures[name](await rawEvents(name)));
    else if (fixture(name).expect.outcome === "completed") test(name, () => checkValid(name, fixture(name)));
    else test(name, () => checkInvalid(name));
  }
});
