// The parts of a form that decides something, for the user's own questions and for an approver's.

import { button, card, element } from "./dom.js";
import { parseTyped, pretty } from "./json.js";
import { jsonBox } from "./schema-form.js";

/** It keeps its place and its size once it is answered, so that no other form moves under the pointer. */
export class DecisionForm {
  #fields;
  #controls;
  #outcome = Object.assign(element("div", "outcome"), { role: "status", hidden: true });

  /**
   * The browser checks the fields before it submits.
   * @param {HTMLElement[]} parts
   * @param {string} label
   * @param {() => void} onSubmit
   * @param {...HTMLElement} otherButtons
   */
  constructor(parts, label, onSubmit, ...otherButtons) {
    this.#fields = element("fieldset", "", ...parts);
    this.#controls = element("fieldset", "controls", element("button", "primary", label), ...otherButtons);
    this.node = Object.assign(element("form", "prompt", this.#fields, this.#controls, this.#outcome), { tabIndex: -1 });
    this.node.addEventListener("submit", (event) => {
      event.preventDefault();
      if (!this.#controls.hidden) onSubmit();
    });
  }

  /** @param {...(Node | string)} outcome What stands in place of the buttons. With nothing, the form is open again. */
  conclude(...outcome) {
    const isClosed = outcome.length > 0;
    this.#outcome.replaceChildren(...outcome);
    this.#outcome.hidden = !isClosed;
    this.#fields.disabled = this.#controls.hidden = isClosed;
    this.node.classList.toggle("answered", isClosed);
  }
}

/**
 * A call, whose arguments can be changed where they stand.
 * @param {string} tool
 * @param {string} args As JSON.
 * @returns {{ node: HTMLElement, editButton: HTMLElement, edits: () => { editedArgs?: unknown } }}
 */
export function editableCall(tool, args) {
  const node = card("Tool call", tool, args);
  const original = readable(args);
  const box = jsonBox({ type: "object" }, original);
  Object.assign(box.node, { ariaLabel: "Arguments", required: true });
  const editButton = button("Edit arguments", "quiet", () => {
    node.querySelector("pre")?.replaceWith(box.node);
    editButton.hidden = true;
    box.node.focus();
  });
  const edits = () => (box.node.isConnected && pretty(box.read()) !== original ? { editedArgs: box.read() } : {});
  return { node, editButton, edits };
}

/**
 * @param {string} args
 * @returns {string} As they are, if the model has written no JSON.
 */
function readable(args) {
  try {
    return pretty(parseTyped(args || "{}"));
  } catch {
    return args;
  }
}
