// Every form of yes, no and edit, for each kind of upstream that can ask for an approval.
import assert from "node:assert/strict";
import { test } from "node:test";

/** The agent proposes to refund 40. */
const LESS = { amount: 4 };

const YES = [true, " Yes ", { approved: true }, { approved: "true" }, { Confirmed: true, editedArgs: null }, { action: "accept" }, '{"approved":true}', { decisions: [{ type: "approve" }] }];
const NO = [false, "no", "reject", { approved: false, editedArgs: LESS }, { approved: "false" }, { confirmed: false }, { action: "decline" }, '{"approved":false}', { decisions: [{ type: "reject" }] }];
const EDITS = [
  { approved: true, editedArgs: LESS },
  JSON.stringify({ approved: true, edited_args: LESS }),
  { type: "edit", args: LESS },
  { decisions: [{ type: "edit", edited_action: { args: LESS } }] },
];
const UNCLEAR = ["maybe", "yes, but only 4", "", 0, {}, [], { approved: "later" }, { approved: true, confirmed: false }, { editedArgs: LESS }, { approved: true, editedArgs: "less" }, { approved: true, args: LESS }, { decisions: [] }];

const refunds = (run) => run.results.flatMap(({ content }) => /refunded\W+(\d+)/.exec(content)?.[1] ?? []).map(Number);

/**
 * - `open()` gives a new Chat, which pauses once it is told `script`.
 * - `ran(run)` lists the amounts that were paid.
 * - `edits`: the upstream can run a call with other arguments. Otherwise an edit must be refused.
 * - `needsNoPayload`: resolving without a payload is a yes.
 * - `tellsReason`: the reason for a no is in the call's result.
 */
export function testAnswers(name, { open, script = 'call refund {"amount":40}', ran = refunds, edits = false, needsNoPayload = false, tellsReason = false }) {
  async function pause() {
    const chat = open();
    const [interrupt] = (await chat.say(script)).interrupts;
    return { chat, interrupt };
  }

  test(`${name}: each form of yes, no and edit runs what was approved, and nothing else`, async () => {
    const table = [
      ...[...YES, ...(needsNoPayload ? [undefined] : [])].map((payload) => [payload, [40]]),
      ...NO.map((payload) => [payload, []]),
      ...(edits ? EDITS : []).map((payload) => [payload, [4]]),
    ];
    const outcome = async ([payload]) => {
      const { chat, interrupt } = await pause();
      return [payload, ran(await chat.resolve(interrupt, payload))];
    };
    for (let at = 0; at < table.length; at += 8) {
      const rows = table.slice(at, at + 8);
      assert.deepEqual(await Promise.all(rows.map(outcome)), rows);
    }
  });

  test(`${name}: any other answer is refused, and the pause stays open`, async () => {
    const { chat, interrupt } = await pause();
    const table = [
      ...[...UNCLEAR, ...(needsNoPayload ? [] : [undefined])].map((payload) => [payload, "unclear_answer"]),
      ...(edits ? [] : EDITS).map((payload) => [payload, "unsupported_answer"]),
    ];
    for (const [payload, reason] of table) {
      const { error, events } = await chat.resolve(interrupt, payload, { fails: true });
      assert.deepEqual([payload, error.metadata.reason, events.length], [payload, reason, 2]);
    }
    const declined = await chat.resolve(interrupt, { approved: false, reason: "far too much" });
    assert.deepEqual(ran(declined), []);
    if (tellsReason) assert.match(declined.results[0].content, /far too much/);
  });
}
