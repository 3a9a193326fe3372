// Rules of the protocol that the clients do not enforce.
import assert from "node:assert/strict";

const TERMINAL = ["RUN_FINISHED", "RUN_ERROR"];
const OPENS_MESSAGE = ["TEXT_MESSAGE_START", "REASONING_MESSAGE_START", "TOOL_CALL_RESULT"];

function assertUnique(ids, what) {
  assert.deepEqual(ids, [...new Set(ids)], `${what} are not unique`);
}

const callIds = (messages) => messages.flatMap((message) => message.toolCalls ?? []).map((call) => call.id);

/** Checks one run's events against the request that started it. */
export function checkStream(input, events) {
  const types = events.map((event) => event.type);
  assert.equal(types.lastIndexOf("RUN_STARTED"), 0, `RUN_STARTED comes first and once: ${types}`);
  assert.equal(
    types.findIndex((type) => TERMINAL.includes(type)),
    types.length - 1,
    `one terminal event comes last: ${types}`,
  );

  for (const event of events.filter(({ type }) => type === "RUN_STARTED" || type === "RUN_FINISHED")) {
    assert.deepEqual([event.threadId, event.runId], [input.threadId, input.runId], `${event.type} echoes the ids`);
  }
  for (const event of events) assert.notEqual(event.delta, "", `${event.type} has an empty delta`);

  // A client appends to whatever already has the id, so a reused one corrupts its transcript in silence.
  const opened = events.filter(({ type }) => OPENS_MESSAGE.includes(type)).map((event) => event.messageId);
  const held = new Set(input.messages.map((message) => message.id));
  assert.deepEqual(opened.filter((id) => held.has(id)), [], "a message of an earlier run was opened again");
  const started = events.filter(({ type }) => type === "TOOL_CALL_START").map((event) => event.toolCallId);
  assertUnique([...callIds(input.messages), ...started], "streamed tool call ids");
}

/** Checks the transcript that a client holds. */
export function checkTranscript(messages) {
  assertUnique(messages.map((message) => message.id), "message ids");
  assertUnique(callIds(messages), "tool call ids");
}
