// What the user sends with a turn: an edit of the state, and the client tools. Both outlast a reload.

import { byId } from "./dom.js";
import { parseAnswer, parseTyped, pretty } from "./json.js";
import { keep, recall } from "./kept.js";

const stateBox = byId("state", HTMLTextAreaElement);
const toolsBox = byId("tools", HTMLTextAreaElement);
const editNote = byId("state-edited", HTMLElement);

export class TurnSettings {
  /**
   * Edits of the state that have not been sent, under the keys of their threads' drafts.
   * @type {Map<string, string>}
   */
  #edits = new Map(recall("states"));
  #key = "";
  /** @type {unknown} */
  #state;

  /** @param {() => void} onInput */
  constructor(onInput) {
    toolsBox.value = recall("tools") ?? toolsBox.value;
    toolsBox.addEventListener("input", () => keep("tools", toolsBox.value));
    stateBox.addEventListener("input", () => this.setEdit(this.#key, stateBox.value === pretty(this.#state) ? undefined : stateBox.value));
    byId("undo-state", HTMLButtonElement).addEventListener("click", () => this.setEdit(this.#key, undefined));
    for (const box of [stateBox, toolsBox]) box.addEventListener("input", onInput);
  }

  /** @returns {string | undefined} */
  get edit() {
    return this.#edits.get(this.#key);
  }

  /**
   * @param {string} key
   * @param {unknown} state The thread's, which is shown unless the user has edited it.
   */
  show(key, state) {
    if (key === this.#key && state === this.#state) return;
    [this.#key, this.#state] = [key, state];
    this.#draw();
  }

  /**
   * @param {string} key
   * @param {string | undefined} edit
   */
  setEdit(key, edit) {
    if (edit === undefined) this.#edits.delete(key);
    else this.#edits.set(key, edit);
    keep("states", [...this.#edits]);
    this.#draw();
  }

  /**
   * The state goes only if the user has edited it, since another tab may have changed it meanwhile.
   * @returns {{ tools: unknown, state?: unknown }}
   */
  read() {
    const tools = parse(toolsBox.value, parseAnswer, "The client tools are") ?? [];
    return this.edit === undefined ? { tools } : { tools, state: parse(this.edit, parseTyped, "The state is") ?? {} };
  }

  #draw() {
    const wanted = this.edit ?? pretty(this.#state);
    if (stateBox.value !== wanted) stateBox.value = wanted;
    editNote.hidden = this.edit === undefined;
  }
}

/**
 * @param {string} json
 * @param {(json: string) => unknown} parser
 * @param {string} subject
 * @returns {unknown}
 */
function parse(json, parser, subject) {
  try {
    return json.trim() ? parser(json) : undefined;
  } catch (cause) {
    throw new Error(`${subject} not valid JSON. ${cause}`, { cause });
  }
}
