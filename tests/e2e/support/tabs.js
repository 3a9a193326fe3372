// Two tabs of one thread and its agent, which all change the state.
import assert from "node:assert/strict";

/** Another tab, opened on what `chat` shows now. */
export const secondTab = (open, chat) =>
  open({ threadId: chat.threadId, initialMessages: structuredClone(chat.messages), initialState: structuredClone(chat.state) });

function seeded(seed) {
  let state = seed * 7919 + 1;
  return (below) => {
    state = (state * 48271) % 2147483647;
    return state % below;
  };
}

/**
 * `open(config)` gives a Chat, and `adding(entry)` the message on which the agent appends `entry` to the list `log`.
 * `held(chat)` resolves to the states that the store and the upstream hold.
 */
export async function changeStateAtRandom(seed, { open, adding, held }) {
  const random = seeded(seed);
  const expected = { log: ["first"], notes: "none" };
  const first = open({ initialState: structuredClone(expected) });
  await first.say("hello");
  const tabs = [first, secondTab(open, first)];

  for (let step = 0; step < 10; step += 1) {
    const tab = tabs[random(2)];
    const state = structuredClone(tab.state);
    if (random(3) === 0) {
      const [removed] = state.log.splice(random(state.log.length || 1), 1);
      expected.log = expected.log.filter((entry) => entry !== removed);
    }
    if (random(2) === 0) for (const { log } of [state, expected]) log.push(`tab ${step}`);
    if (random(4) === 0) state.notes = expected.notes = `notes ${step}`;
    tab.agent.setState(state);

    const entry = random(2) === 0 ? `agent ${step}` : undefined;
    if (entry) expected.log.push(entry);
    await tab.say(entry ? adding(entry) : "thanks");
    for (const { log, notes } of [tab.state, ...(await held(tab))]) {
      assert.deepEqual({ log, notes }, expected, `seed ${seed}, step ${step}`);
    }
  }
}
