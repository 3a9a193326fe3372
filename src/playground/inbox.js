// An approver's inbox: the calls in other callers' threads that wait for a decision.

import { describe, isRefusal, leavesDoubt } from "./api.js";
import { holdDecisions } from "./clicks.js";
import { DecisionForm, editableCall } from "./decision.js";
import { alertBox, arrange, button, byId, element, facts, say, time } from "./dom.js";
import { pretty } from "./json.js";
import { field } from "./schema-form.js";

/** @typedef {{ id: string, agentId: string, caller: string, tool: string, args: unknown, editable: boolean, requestedAt: string, expiresAt: string }} Approval */
/** @typedef {{ form: DecisionForm, isOpen: boolean }} Item */

const MAX_LISTED = 200;
const OUTCOMES = new Map([["approved", "Approved"], ["edited", "Approved with your edit"], ["declined", "Declined"]]);

const counter = byId("approvals-count", HTMLElement);

export class Inbox {
  /**
   * One that is closed stays until the screen is opened again, so that the others do not move.
   * @type {Map<string, Item>}
   */
  #items = new Map();
  #hasMore = false;
  #list = element("div", "inbox");
  #note = element("p", "empty", "Loading…");
  #alert = alertBox();
  #loading = Promise.resolve();
  #api;

  /** @param {import("./api.js").Api} api */
  constructor(api) {
    this.#api = api;
  }

  /** @returns {HTMLElement[]} */
  open() {
    for (const [id, { isOpen }] of this.#items) if (!isOpen) this.#items.delete(id);
    arrange(this.#list, [...this.#items.values()].map(({ form }) => form.node));
    holdDecisions(this.#list);
    this.refresh();
    return [this.#list, this.#note, this.#alert];
  }

  /** @returns {Promise<void>} */
  refresh() {
    this.#loading = this.#loading.then(() => this.#read()).then(() => "", describe).then((problem) => say(this.#alert, problem));
    return this.#loading;
  }

  async #read() {
    /** @type {{ approvals: Approval[], nextCursor: string | null }} */
    const { approvals, nextCursor } = await this.#api.get("v1/approvals", { limit: String(MAX_LISTED) });
    const listed = new Set(approvals.map(({ id }) => id));
    for (const [id, item] of this.#items) {
      if (!listed.has(id) && item.isOpen) this.#close(item, "Closed: it has been decided, withdrawn or has expired.");
      if (!item.isOpen && !this.#list.isConnected) this.#items.delete(id);
    }
    for (const approval of approvals) if (!this.#items.has(approval.id)) this.#items.set(approval.id, this.#item(approval));
    this.#hasMore = Boolean(nextCursor);
    arrange(this.#list, [...this.#items.values()].map(({ form }) => form.node));
    this.#count();
  }

  #count() {
    const open = [...this.#items.values()].filter(({ isOpen }) => isOpen).length;
    say(counter, open > 0 ? `${open}${this.#hasMore ? "+" : ""}` : "");
    say(this.#note, this.#hasMore ? "More will be listed as these are decided." : open > 0 ? "" : "Nothing waits for your decision.");
  }

  /**
   * @param {Item} item
   * @param {string} outcome
   */
  #close(item, outcome) {
    item.isOpen = false;
    item.form.conclude(element("strong", "", outcome));
    this.#count();
  }

  /**
   * @param {Approval} approval
   * @returns {Item}
   */
  #item({ id, agentId, caller, tool, args, editable, requestedAt, expiresAt }) {
    const [call, reason, alert] = [editableCall(tool, pretty(args)), field("Reason for declining", { type: "string" }, false), alertBox()];
    const decide = async (/** @type {object} */ answer) => {
      form.conclude("Sending…");
      say(alert, "");
      try {
        const { decision } = await this.#api.call("POST", `v1/approvals/${encodeURIComponent(id)}`, answer);
        this.#close(item, OUTCOMES.get(decision) ?? decision);
      } catch (error) {
        if (isRefusal(error, 404, 409)) return this.#close(item, `Your answer was not used. ${describe(error)}`);
        // If the request is still listed, the answer has not arrived.
        if (leavesDoubt(error)) await this.refresh();
        if (!item.isOpen) return this.#close(item, "Closed, though the gateway's confirmation was lost.");
        form.conclude();
        say(alert, `Not decided. ${describe(error)}`);
        holdDecisions(this.#list);
      }
    };
    const about = facts([["Caller", caller], ["Agent", agentId], ["Asked", time(requestedAt)], ["Expires", time(expiresAt)]]);
    const decline = button("Decline", "", () => decide({ approved: false, reason: reason.read() }));
    const others = editable ? [decline, call.editButton] : [decline];
    const form = new DecisionForm([about, call.node, reason.node, alert], "Approve", () => decide({ approved: true, ...call.edits() }), ...others);
    holdDecisions(form.node);
    const item = { form, isOpen: true };
    return item;
  }
}
