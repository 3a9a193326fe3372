// Messages that have left the box and are not in their thread yet. Each stays here, also across a reload, until the
// store has said what became of it. So none is lost, and none is sent twice.

import { textOf } from "./conversation.js";
import { arrange, byId, element, text } from "./dom.js";
import { keep, recall } from "./kept.js";

/** @typedef {import("./composer.js").Draft} Draft */
/**
 * @typedef {object} Parcel
 * @property {string} threadId
 * @property {boolean} opensThread
 * @property {string} runId
 * @property {import("./conversation.js").Message} message
 * @property {Draft} draft What goes back into the box if it is not taken.
 * @property {"sending" | "queued" | "ran"} stage
 */

const list = byId("outbox", HTMLOListElement);

export class Outbox {
  /** @type {Parcel[]} */
  #parcels = recall("outbox") ?? [];
  /**
   * Those that a request or a review is looking after.
   * @type {Set<Parcel>}
   */
  #attended = new Set();
  /** @type {WeakMap<Parcel, HTMLElement>} */
  #rows = new WeakMap();
  #api;
  #onFate;

  /**
   * @param {import("./api.js").Api} api
   * @param {(parcel: Parcel, fate: import("./api.js").Fate) => void} onFate For one that no request was looking after.
   */
  constructor(api, onFate) {
    this.#api = api;
    this.#onFate = onFate;
  }

  /** @param {Parcel} parcel */
  add(parcel) {
    this.#parcels.push(parcel);
    this.#attended.add(parcel);
    this.#save();
  }

  /**
   * @param {Parcel} parcel
   * @param {"queued" | "ran"} stage
   */
  advance(parcel, stage) {
    parcel.stage = stage;
    if (stage === "queued") this.#attended.delete(parcel);
    this.#save();
  }

  /** @param {(parcel: Parcel) => boolean} isDone */
  remove(isDone) {
    this.#parcels = this.#parcels.filter((parcel) => !isDone(parcel));
    this.#attended = new Set(this.#parcels.filter((parcel) => this.#attended.has(parcel)));
    this.#save();
  }

  /** Asks after those that are queued, or that a reload has cut off. */
  async review() {
    for (const parcel of [...this.#parcels]) {
      if (this.#attended.has(parcel) || !this.#parcels.includes(parcel)) continue;
      this.#attended.add(parcel);
      const fate = await this.#api.fateOf(parcel.threadId, parcel.runId).catch(() => undefined);
      this.#attended.delete(parcel);
      if (!fate || !this.#parcels.includes(parcel)) continue;
      if (fate === "queued") this.advance(parcel, fate);
      else this.remove((other) => other === parcel);
      this.#onFate(parcel, fate);
    }
  }

  /**
   * @param {import("./session.js").Session} session
   * @returns {number} How many are shown.
   */
  show({ threadId, conversation }) {
    const waiting = this.#parcels.filter((parcel) => parcel.threadId === threadId && parcel.stage !== "ran" && !conversation.messages.has(parcel.message.id));
    arrange(list, waiting.map((parcel) => this.#row(parcel)));
    return waiting.length;
  }

  /**
   * @param {Parcel} parcel
   * @returns {HTMLElement}
   */
  #row(parcel) {
    const words = textOf(parcel.message.content) || parcel.draft.attachments.map((part) => part.metadata?.filename).join(", ");
    const row = this.#rows.get(parcel) ?? element("li", "message waiting", text(words), element("small", ""));
    row.dataset.role = "user";
    row.children[1].textContent = parcel.stage === "queued" ? "Queued" : "Sending…";
    this.#rows.set(parcel, row);
    return row;
  }

  #save() {
    keep("outbox", this.#parcels);
  }
}
