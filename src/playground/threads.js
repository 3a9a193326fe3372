// The caller's threads, in the sidebar. The list is one tab stop, and the arrow keys move within it.

import { describe } from "./api.js";
import { arrange, button, byId, element, moveByArrows, say } from "./dom.js";

/** @typedef {import("./api.js").Api} Api */
/** @typedef {import("./api.js").Thread} Thread */

const PAGE = 50;
const SEARCH_PAGE = 200;
const MAX_SEARCHED = 10_000;
const MAX_FOUND = 200;

const list = byId("threads", HTMLUListElement);
const search = byId("search", HTMLInputElement);
const note = byId("threads-note", HTMLParagraphElement);
const moreButton = byId("older", HTMLButtonElement);

/**
 * @param {Thread} thread
 * @returns {string}
 */
export const titleOf = ({ name, preview, id }) => name || preview || id;

export class ThreadList {
  /** @type {Map<string, { thread: Thread, node: HTMLElement, title: HTMLButtonElement }>} */
  #rows = new Map();
  /**
   * Empty before the first page, and `null` after the last.
   * @type {string | null}
   */
  #cursor = "";
  /** The time of the newest thread that a refresh has listed. */
  #newest = "";
  #shown = PAGE;
  #currentId = "";
  /** Loads take turns, so that none undoes a later one. */
  #loading = Promise.resolve();
  #api;
  #open;

  /**
   * @param {Api} api
   * @param {(id: string) => void} open
   */
  constructor(api, open) {
    this.#api = api;
    this.#open = open;
    moreButton.addEventListener("click", () => {
      this.#shown += PAGE;
      this.#load(() => this.#readOlder(PAGE));
    });
    search.addEventListener("input", () => this.#load(() => this.#readForSearch()));
    moveByArrows(list, "button");
  }

  /**
   * @param {string} id
   * @returns {boolean}
   */
  has(id) {
    return this.#rows.has(id);
  }

  /** @param {string} id */
  mark(id) {
    this.#currentId = id;
    this.#draw();
  }

  /**
   * Reads back to the newest thread that was known, and keeps the older ones.
   * @returns {Promise<void>}
   */
  refresh() {
    return this.#load(async () => {
      /** @type {Thread[]} */
      const threads = [];
      let [oldest, cursor] = ["", /** @type {string | null} */ (null)];
      for await (const page of this.#api.pages("v1/threads", { limit: String(PAGE) })) {
        threads.push(...page.threads);
        cursor = page.nextCursor;
        oldest = cursor ? threads[threads.length - 1].updatedAt : "";
        if (oldest < this.#newest || !this.#newest || threads.length >= MAX_SEARCHED) break;
      }
      const listed = new Set(threads.map(({ id }) => id));
      const isJoined = oldest < this.#newest;
      for (const [id, { thread }] of this.#rows) if (!listed.has(id) && (!isJoined || thread.updatedAt > oldest)) this.#rows.delete(id);
      threads.forEach((thread) => this.#put(thread));
      if (!isJoined || !cursor) this.#cursor = cursor;
      this.#newest = threads[0]?.updatedAt ?? "";
      await this.#readForSearch();
    });
  }

  /** @param {Thread} thread */
  update(thread) {
    if (this.#rows.has(thread.id)) this.#put(thread);
    this.#draw();
  }

  /** @param {string} id */
  remove(id) {
    this.#load(async () => void this.#rows.delete(id));
  }

  async #readForSearch() {
    while (search.value.trim() && this.#cursor !== null && this.#rows.size < MAX_SEARCHED) await this.#readOlder(SEARCH_PAGE);
  }

  /** @param {number} limit */
  async #readOlder(limit) {
    if (this.#cursor === null) return;
    /** @type {{ threads: Thread[], nextCursor: string | null }} */
    const { threads, nextCursor } = await this.#api.get("v1/threads", { limit: String(limit), cursor: this.#cursor });
    threads.forEach((thread) => this.#put(thread));
    this.#cursor = nextCursor;
  }

  /**
   * @param {() => Promise<void>} work
   * @returns {Promise<void>}
   */
  #load(work) {
    // A caller who may not list threads can still chat.
    this.#loading = this.#loading.then(work).then(() => "", describe).then((problem) => {
      say(note, problem);
      this.#draw();
    });
    return this.#loading;
  }

  /** @param {Thread} thread */
  #put(thread) {
    const known = this.#rows.get(thread.id);
    const title = known?.title ?? Object.assign(button("", "quiet title", () => this.#open(thread.id)), { dir: "auto" });
    const node = known?.node ?? element("li", "thread", title, element("time", ""));
    const date = new Date(thread.updatedAt);
    const isToday = date.toDateString() === new Date().toDateString();
    const when = date.toLocaleString(undefined, isToday ? { timeStyle: "short" } : { dateStyle: "short" });
    Object.assign(node.children[1], { textContent: when, dateTime: thread.updatedAt });
    title.textContent = titleOf(thread);
    node.dataset.status = thread.status;
    this.#rows.set(thread.id, { thread, node, title });
  }

  #draw() {
    const wanted = search.value.trim().toLowerCase();
    const found = [...this.#rows.values()].filter(({ thread }) => `${titleOf(thread)} ${thread.preview}`.toLowerCase().includes(wanted) || thread.id === search.value.trim());
    const rows = found.sort((a, b) => b.thread.updatedAt.localeCompare(a.thread.updatedAt)).slice(0, wanted ? MAX_FOUND : this.#shown);
    const tabStop = rows.find(({ thread }) => thread.id === this.#currentId) ?? rows[0];
    for (const row of rows) {
      row.node.ariaCurrent = String(row.thread.id === this.#currentId);
      row.title.tabIndex = row === tabStop ? 0 : -1;
    }
    arrange(list, rows.map(({ node }) => node));
    const hadFocus = document.activeElement === moreButton;
    moreButton.hidden = Boolean(wanted) || (!this.#cursor && rows.length === found.length);
    if (hadFocus && moreButton.hidden) rows.at(-1)?.title.focus();
  }
}
