// An operator's lists: runs, feedback and the audit trail.

import { badge, element, linkTo, text, time } from "./dom.js";
import { cost, duration, tokensOf, words } from "./format.js";
import { thumb } from "./rating.js";
import { pagedTable } from "./table.js";

/** @typedef {import("./main.js").Screen} Screen */
/** @typedef {import("./table.js").Column} Column */
/** @typedef {import("./table.js").Entry} Entry */
/** @typedef {import("./table.js").Filter} Filter */

const ACTIONS = ["approval", "tool_call", "guard", "forbidden", "operator_access", "thread_deletion", "file_deletion", "visitor_claim", "erasure"];

/**
 * @param {string} name
 * @param {string} label
 * @param {string[]} values
 * @returns {Filter}
 */
function oneOf(name, label, values) {
  return { name, label, choices: [["", "Any"], ...values.map((value) => /** @type {[string, string]} */ ([value, value]))] };
}

/** @type {Filter} */
const CALLER = { name: "caller", label: "Caller", hint: "jwt:name" };
/** @type {Filter} */
const THREAD = { name: "threadId", label: "Thread", hint: "id" };
const RATING = oneOf("rating", "Rating", ["up", "down"]);
/** @type {Filter[]} */
const PERIOD = [{ name: "from", label: "From", type: "datetime-local" }, { name: "to", label: "To", type: "datetime-local" }];

/**
 * @param {import("./api.js").Listing} listing
 * @returns {Filter}
 */
function agentFilter({ agents }) {
  return oneOf("agentId", "Agent", agents.map(({ id }) => id));
}

/**
 * @param {string | undefined} threadId
 * @param {string | null | undefined} runId
 * @param {string} at
 * @returns {HTMLElement} The time, as a link to what happened then.
 */
function opening(threadId, runId, at) {
  const moment = time(at, "medium");
  return threadId ? linkTo({ view: "thread", id: threadId, ...(runId ? { run: runId } : {}) }, moment) : moment;
}

/**
 * @param {import("./api.js").Api} api
 * @param {string} path
 * @param {string} member
 * @returns {Parameters<typeof pagedTable>[0]}
 */
function reader(api, path, member) {
  return async (query) => {
    const page = await api.get(path, query);
    return { entries: page[member], nextCursor: page.nextCursor };
  };
}

/** @type {Screen} */
export function runsScreen(api, listing, place) {
  const outcome = oneOf("outcome", "Outcome", ["success", "error", "interrupt", "cancelled", "running"]);
  const filters = [outcome, agentFilter(listing), RATING, { name: "slowerThan", label: "Slower than", hint: "2s" }, CALLER, THREAD, ...PERIOD];
  /** @type {Column[]} */
  const columns = [
    ["Started", (run) => opening(run.threadId, run.id, run.startedAt)],
    ["Outcome", (run) => element("span", "", badge(run.outcome), ...(run.reason ? [" ", element("small", "", words(run.reason))] : []))],
    ["Agent", (run) => run.agentId],
    ["Caller", (run) => run.caller, "long"],
    ["Tools", (run) => [...new Set(run.calls.map((/** @type {Entry} */ call) => call.tool))].join(", "), "long"],
    ["Duration", (run) => duration(run.durationMs), "number"],
    ["Tokens", (run) => tokensOf(run.usage).toLocaleString(), "number"],
    ["Cost", (run) => (run.usage.cost ? cost(run.usage.cost) : ""), "number"],
  ];
  return pagedTable(reader(api, "v1/admin/runs", "runs"), { filters, columns, none: "No run matches." }, place);
}

/** @type {Screen} */
export function feedbackScreen(api, listing, place) {
  /** @type {Column[]} */
  const columns = [
    ["Given", (entry) => opening(entry.threadId, entry.runId, entry.updatedAt)],
    ["Rating", (entry) => thumb(entry.rating)],
    ["Agent", (entry) => entry.agentId],
    ["Caller", (entry) => entry.caller, "long"],
    ["Comment", (entry) => (entry.comment ? text(entry.comment) : ""), "wide"],
  ];
  const layout = { filters: [RATING, agentFilter(listing), CALLER, THREAD, ...PERIOD], columns, none: "No feedback matches." };
  return pagedTable(reader(api, "v1/admin/feedback", "feedback"), layout, place);
}

/** @type {Screen} */
export function auditScreen(api, _, place) {
  /** @type {Column[]} */
  const columns = [
    ["Time", (event) => opening(event.action === "thread_deletion" ? undefined : event.threadId, event.runId, event.at)],
    ["Action", (event) => event.action],
    ["Caller", (event) => event.caller, "long"],
    ["Details", (event) => detailsOf(event), "wide"],
  ];
  const layout = { filters: [oneOf("action", "Action", ACTIONS), CALLER, THREAD, ...PERIOD], columns, none: "No event matches." };
  return pagedTable(reader(api, "v1/admin/audit", "events"), layout, place);
}

/**
 * @param {Entry} event
 * @returns {HTMLElement} What happened, and below it the ids.
 */
function detailsOf(event) {
  const details = Object.entries(event).filter(([name, value]) => !["id", "at", "action", "caller"].includes(name) && value !== null);
  const line = (/** @type {boolean} */ ids) => details.filter(([name]) => name.endsWith("Id") === ids).map((pair) => pair.join(": ")).join(", ");
  return element("div", "", element("div", "", line(false)), element("small", "", line(true)));
}
