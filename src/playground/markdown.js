// Has the gateway render Markdown. Its sanitised HTML is the only markup that enters the page.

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
  #around;

  /**
   * @param {Api} api
   * @param {(change: () => void) => void} around Wraps each change to the page.
   */
  constructor(api, around) {
    this.#api = api;
    this.#around = around;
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
      const pages = await this.#api.markdown(batch.map(([, text]) => text)).catch(() => []);
      this.#around(() => batch.forEach(([node, text], index) => fill(node, this.#waiting.get(node) ?? text, pages[index])));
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
}
