// Any caller's thread as an operator reads it, beside the timelines of its runs. Nothing here can change it.

import { describe, operatorsThreadPath, patiently } from "./api.js";
import { alertBox, badge, element, facts, linkTo, say } from "./dom.js";
import { Markdown } from "./markdown.js";
import { Media } from "./media.js";
import { setPlace } from "./place.js";
import { ThreadRecord } from "./record.js";
import { titleOf } from "./threads.js";
import { RunList } from "./timeline.js";
import { Transcript } from "./transcript.js";

/** @typedef {import("./api.js").Api} Api */
/** @typedef {import("./record.js").Run} Run */

/** @type {import("./main.js").Screen} */
export function reviewScreen(api, _, place) {
  const [id, runId] = [place.get("id") ?? "", place.get("run") ?? ""];
  const [body, alert] = [element("div", "review"), alertBox()];
  const read = () => Promise.all([api.get(operatorsThreadPath(id)), ThreadRecord.read(api, operatorsThreadPath(id), runsDownTo(api, id, runId))]);
  const onOutage = (/** @type {unknown} */ error) => {
    if (!body.isConnected) throw error;
    say(alert, `${describe(error)} Trying again…`);
  };
  patiently(read, onOutage).then(([thread, record]) => {
    say(alert, "");
    draw(api, body, thread, record, runId);
  }, (error) => say(alert, describe(error)));
  return [alert, body];
}

/**
 * @param {Api} api
 * @param {string} threadId
 * @param {string} runId
 * @returns {Promise<{ runs: Run[] }>} The newest, and as many more as it takes to get to that run.
 */
async function runsDownTo(api, threadId, runId) {
  /** @type {Run[]} */
  const runs = [];
  for await (const page of api.pages("v1/admin/runs", { threadId, limit: "100" })) {
    runs.push(...page.runs);
    if (!runId || runs.some(({ id }) => id === runId)) break;
  }
  return { runs };
}

/**
 * @param {Api} api
 * @param {HTMLElement} body
 * @param {import("./api.js").Thread} thread
 * @param {ThreadRecord} record
 * @param {string} runId
 */
function draw(api, body, thread, record, runId) {
  const { id, caller = "", agentId, status } = thread;
  const [list, runs] = [element("ol", "transcript"), element("div", "runs")];
  const about = facts([["Caller", linkTo({ view: "runs", caller }, caller)], ["Agent", agentId], ["Status", badge(status)], ["Id", element("code", "", id)]]);
  body.append(
    element("header", "", Object.assign(element("h3", "", titleOf(thread)), { dir: "auto" }), about),
    element("section", "", element("h2", "", "Runs"), runs),
    element("section", "", element("h2", "", "Conversation"), list),
  );
  const warnings = record.warnings();
  const entries = record.current.map((stored) => ({ ...stored, warnings: warnings.get(stored.message.id) }));
  new Transcript(list, { markdown: new Markdown(api, list), media: new Media(api) }).show(entries, record.versions);

  const mark = (/** @type {string} */ chosen) => {
    for (const row of list.querySelectorAll("li")) {
      row.classList.toggle("chosen", row.dataset.run === chosen);
      if (row.dataset.runs && JSON.parse(row.dataset.runs).includes(chosen)) row.querySelector("details")?.setAttribute("open", "");
    }
    // On a narrow screen the conversation is below the runs, which have to stay in view.
    if (runs.getBoundingClientRect().left > list.getBoundingClientRect().left) list.querySelector(".chosen, [open]")?.scrollIntoView({ block: "nearest" });
  };
  const first = runId || record.runs[0]?.id;
  new RunList(runs, (run) => {
    setPlace({ view: "thread", id, run: run.id });
    mark(run.id);
  }).show(record.runs, first);
  if (first) mark(first);
  runs.querySelector("[open]")?.scrollIntoView({ block: "nearest" });
}
