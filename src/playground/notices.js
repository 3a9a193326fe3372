// What there is to say about a run besides its messages.

import { textOf } from "./conversation.js";
import { button, byId, element } from "./dom.js";
import { count } from "./format.js";
import { explain } from "./warnings.js";

/** @typedef {import("./session.js").Session} Session */
/** @typedef {import("./record.js").ThreadRecord} ThreadRecord */
/** @typedef {{ retry: () => void, withdraw: (approvalId: string) => void }} Actions */
/** @typedef {{ says: string, isFailure?: boolean, id?: string, offer?: [label: string, action: () => void] }} Notice */

const area = byId("notices", HTMLUListElement);

/**
 * @param {Session} session
 * @param {ThreadRecord} record
 * @param {number} inOutbox How many waiting messages are shown already.
 * @param {Actions} actions
 */
export function showNotices(session, record, inOutbox, actions) {
  const notices = session.isBusy ? whileRunning(session) : [...afterRun(session, record, actions), ...waits(session, inOutbox, actions)];
  // Drawing the same again would have it read out again.
  const gist = JSON.stringify(notices);
  if (area.dataset.gist === gist) return;
  area.dataset.gist = gist;
  const row = (/** @type {Notice} */ { says, isFailure, offer }) =>
    element("li", isFailure ? "problem" : "", element("span", "", says), ...(offer ? [button(offer[0], "", offer[1])] : []));
  area.replaceChildren(...notices.map(row));
}

/**
 * @param {Session} session
 * @returns {Notice[]}
 */
function whileRunning({ status, conversation }) {
  if (status === "reconnecting") return [{ says: "The gateway cannot be reached. Reconnecting…" }];
  return [...conversation.progress].map(([callId, { progress, total, message }]) => {
    const name = conversation.call(callId)?.function.name ?? "A tool";
    return { says: `${name}: ${message ?? "working"} (${total ? `${progress} of ${total}` : progress})` };
  });
}

/**
 * A warning about a message is shown on that message, and not here.
 * @param {Session} session
 * @param {ThreadRecord} record
 * @param {Actions} actions
 * @returns {Notice[]}
 */
function afterRun({ thread, conversation }, { runs }, { retry }) {
  if (!thread?.lastRun) return [];
  const { id, outcome, finishReason, message, requestId } = thread.lastRun;
  const messages = [...conversation.messages.values()];
  const answer = messages.slice(messages.findLastIndex(({ role }) => role === "user") + 1);
  const hasAnswer = answer.some(({ role, content, toolCalls }) => role === "activity" || toolCalls?.length || (role === "assistant" && textOf(content).trim()));
  const warnings = (runs.find((run) => run.id === id)?.warnings ?? []).filter(({ messageId }) => !conversation.messages.has(messageId ?? ""));
  /** @type {Notice["offer"]} */
  const offer = conversation.interrupts.length > 0 ? undefined : ["Try again", retry];
  return [
    ...(message ? [{ says: `${message} The log has the cause, under ${requestId}.`, isFailure: true, offer }] : []),
    ...(outcome === "cancelled" ? [{ says: "The run was stopped.", offer }] : []),
    ...(finishReason === "length" ? [{ says: "The answer was cut off at the model's token limit." }] : []),
    ...(outcome === "success" && !hasAnswer ? [{ says: "The agent answered with nothing." }] : []),
    ...[...new Set(warnings.map(explain))].map((says) => ({ says })),
  ];
}

/**
 * @param {Session} session
 * @param {number} inOutbox
 * @param {Actions} actions
 * @returns {Notice[]}
 */
function waits({ thread }, inOutbox, { withdraw }) {
  const unseen = (thread?.queuedRunIds?.length ?? 0) - inOutbox;
  /** @type {Notice[]} */
  const approvals = (thread?.approvals ?? []).map(({ id, tool, approver }) => (
    { id, says: `${tool} waits for approval by somebody with the permission ${approver}.`, offer: ["Withdraw", () => withdraw(id)] }
  ));
  return [...approvals, ...(unseen > 0 ? [{ says: `The queue has ${count(unseen, "run")} from elsewhere.` }] : [])];
}
