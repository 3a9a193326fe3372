// Has the gateway render Markdown. Its sanitised HTML is the only markup that enters the page.

import { isRefusal, patiently } from "./api.js";
import { copyButton, element, followingEnd } from "./dom.js";

/** @typedef {import("./api.js").Api} Api */

/** The gateway's limits for one request. */
const MAX_TEXTS = 100;
const MAX_BYTES = 256 << 10;

/** Between requests, while text streams. */
const PAUSE_MS = 80;

export class Markdown {
  /**
   * The latest text of each element that does not show it yet.
   * @type {Map<HTMLElement, string>}
   */
  #waiting = new Map();
  #isAtWork = false;
  #api;
  #scroller;

  /**
   * @param {Api} api
   * @param {HTMLElement} scroller Stays at its end while text grows.
   */
  constructor(api, scroller) {
    this.#api = api;
    this.#scroller = scroller;
  }

  /**
   * The element shows plain text until it has been rendered, and whenever that fails.
   * @param {HTMLElement} node
   * @param {string} text
   */
  show(node, text) {
    if (!node.classList.contains("rendered")) node.textContent = text;
    this.#waiting.set(node, text);
    if (!this.#isAtWork) this.#work();
  }

  async #work() {
    this.#isAtWork = true;
    // The messages of one drawing go together.
    await Promise.resolve();
    while (this.#waiting.size > 0) {
      const batch = this.#takeBatch();
      const render = () => this.#api.call("POST", "playground/render/markdown", { texts: batch.map(([, text]) => text) });
      const show = (/** @type {(string | null)[]} */ pages) =>
        followingEnd(this.#scroller, () => batch.forEach(([node, text], index) => fill(node, this.#waiting.get(node) ?? text, pages[index])));
      const onFailure = (/** @type {unknown} */ error) => {
        // These may be about this very text, which must not hold up the others.
        if (isRefusal(error, 429, 500)) throw error;
        show([]);
      };
      show(await patiently(render, onFailure).then(({ html }) => html, () => []));
      await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
    }
    this.#isAtWork = false;
  }

  /** @returns {[HTMLElement, string][]} The newest first, since those are on screen. */
  #takeBatch() {
    const batch = [];
    let bytes = 0;
    for (const entry of [...this.#waiting].reverse().slice(0, MAX_TEXTS)) {
      bytes += new Blob([entry[1]]).size;
      if (bytes > MAX_BYTES && batch.length > 0) break;
      batch.push(entry);
      this.#waiting.delete(entry[0]);
    }
    return batch;
  }
}

/**
 * @param {HTMLElement} node
 * @param {string} text
 * @param {string | null | undefined} html
 */
function fill(node, text, html) {
  node.classList.toggle("rendered", Boolean(html));
  if (html) node.innerHTML = html.trim();
  else node.textContent = text;
  for (const block of node.querySelectorAll("pre")) {
    const frame = element("div", "code", copyButton("Copy code", block.textContent.replace(/\n$/, "")));
    block.replaceWith(frame);
    frame.append(block);
  }
}
