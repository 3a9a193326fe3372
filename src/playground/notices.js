// What there is to say about a run besides its messages.

import { textOf } from "./conversation.js";
import { byId, element } from "./dom.js";

/** @typedef {import("./session.js").Session} Session */

const area = byId("notices", HTMLUListElement);
const alert = byId("problem", HTMLParagraphElement);

/**
 * @param {Session} session
 * @param {string} problem What has just gone wrong on the page, if anything.
 */
export function showNotices(session, problem) {
  const lastRun = session.isBusy ? undefined : session.thread?.lastRun;
  const failure = problem || (lastRun?.message ? `${lastRun.message} The log has the cause, under ${lastRun.requestId}.` : "");
  // Setting the same text again would have it read out again.
  if (alert.textContent !== failure) Object.assign(alert, { textContent: failure, hidden: !failure });
  const notices = [...whileRunning(session), ...(lastRun ? afterRun(session) : [])];
  if (area.textContent !== notices.join("")) area.replaceChildren(...notices.map((notice) => element("li", "", notice)));
}

/**
 * @param {Session} session
 * @returns {string[]}
 */
function whileRunning({ status, conversation }) {
  if (status === "reconnecting") return ["The connection broke. Reconnecting…"];
  return [...conversation.progress].map(([callId, { progress, total, message }]) => {
    const name = conversation.call(callId)?.function.name ?? "A tool";
    return `${name}: ${message ?? "working"} (${total ? `${progress} of ${total}` : progress})`;
  });
}

/**
 * @param {Session} session
 * @returns {string[]}
 */
function afterRun({ thread, conversation }) {
  const { outcome, finishReason } = thread?.lastRun ?? {};
  const messages = [...conversation.messages.values()];
  const answer = messages.slice(messages.findLastIndex(({ role }) => role === "user") + 1);
  const hasAnswer = answer.some(({ role, content, toolCalls }) => role === "activity" || toolCalls?.length || (role === "assistant" && textOf(content).trim()));
  /** @type {{ code: string }[]} */
  const warnings = conversation.ending?.metadata?.warnings ?? [];
  return [
    ...(outcome === "cancelled" ? ["The run was stopped."] : []),
    ...(finishReason === "length" ? ["The answer was cut off at the model's token limit."] : []),
    ...(outcome === "success" && !hasAnswer ? ["The agent answered with nothing."] : []),
    ...new Set(warnings.map(({ code }) => `Warning: ${String(code).replaceAll("_", " ")}.`)),
  ];
}
