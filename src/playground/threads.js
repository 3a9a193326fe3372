// The caller's threads, in the sidebar.

import { button, byId, element } from "./dom.js";

/** @typedef {import("./api.js").Api} Api */
/** @typedef {import("./api.js").Thread} Thread */
/**
 * @typedef {object} Actions
 * @property {(id: string) => void} open
 * @property {(id: string, name: string) => void} rename
 * @property {(id: string) => void} delete
 */

const list = byId("threads", HTMLUListElement);

export class ThreadList {
  #api;
  #actions;
  #currentId = "";
  #latestLoad = 0;

  /**
   * @param {Api} api
   * @param {Actions} actions
   */
  constructor(api, actions) {
    this.#api = api;
    this.#actions = actions;
  }

  /** @param {string} currentId */
  async refresh(currentId) {
    this.#currentId = currentId;
    await this.#load(undefined, (rows) => list.replaceChildren(...rows));
  }

  /**
   * @param {string | undefined} cursor
   * @param {(rows: HTMLElement[]) => void} place
   */
  async #load(cursor, place) {
    const load = ++this.#latestLoad;
    const rows = await this.#api.threads(cursor).then(
      ({ threads, nextCursor }) => [...threads.map((thread) => this.#row(thread)), ...(nextCursor ? [this.#more(nextCursor)] : [])],
      // A caller who may not list threads can still chat.
      (error) => [element("li", "note", error.message)],
    );
    if (load === this.#latestLoad) place(rows);
  }

  /**
   * @param {string} cursor
   * @returns {HTMLElement}
   */
  #more(cursor) {
    const row = element("li", "");
    row.append(button("Show older", "quiet", () => this.#load(cursor, (rows) => row.replaceWith(...rows))));
    return row;
  }

  /**
   * @param {Thread} thread
   * @returns {HTMLElement}
   */
  #row({ id, name, preview, status }) {
    const title = name || preview || id;
    const rename = () => {
      const newName = prompt("Name of the thread", title);
      if (newName) this.#actions.rename(id, newName);
    };
    const remove = () => {
      if (confirm(`Delete "${title}"?`)) this.#actions.delete(id);
    };
    const open = button(title, "quiet title", () => this.#actions.open(id));
    const row = element("li", "thread", open, button("Rename", "quiet action", rename), button("Delete", "quiet action", remove));
    row.dataset.status = status;
    row.ariaCurrent = String(id === this.#currentId);
    return row;
  }
}
