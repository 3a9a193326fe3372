// The gateway's warnings, in words.

import { words } from "./format.js";

/** @type {Record<string, string>} */
const SENTENCES = {
  media_unsupported: "File not given to the agent, which cannot read this kind.",
  media_not_allowed: "File not given to the agent, which is not allowed this source.",
  media_missing: "File not given to the agent, since it has been deleted.",
  media_too_large: "File not given to the agent, since it is too large.",
  media_refused: "File not given to the agent, which refused it.",
  message_refused: "The agent refused this message.",
  message_blocked: "A guard blocked this message.",
  message_shortened: "The middle of a text was left out, since it is too long for the model.",
  message_waiting: "A message waits for a later run.",
  history_shortened: "The model no longer gets the thread up to here, since it is too long.",
  input_masked: "A guard masked some of the text.",
  state_ignored: "The agent did not take the edit of the state.",
  tools_ignored: "The agent was not offered the client tools.",
  tools_unavailable: "A tool server could not be reached, so the agent did without its tools.",
};

/**
 * @param {import("./record.js").Warning} warning
 * @returns {string}
 */
export function explain({ code }) {
  return Object.hasOwn(SENTENCES, code) ? SENTENCES[code] : `Warning: ${words(code)}.`;
}
