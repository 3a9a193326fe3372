// Thumbs and a comment for one answer. What is shown as chosen is what the gateway has confirmed.

import { describe } from "./api.js";
import { alertBox, button, element, say, text } from "./dom.js";

/** @typedef {import("./record.js").Feedback} Feedback */

const MAX_COMMENT = 4000;
const LABELS = { up: "Good answer", down: "Bad answer" };

/**
 * @param {"up" | "down"} rating
 * @returns {HTMLElement}
 */
export function thumb(rating) {
  return Object.assign(element("span", `thumb ${rating}`), { role: "img", ariaLabel: LABELS[rating], title: LABELS[rating] });
}

/**
 * For a reader who cannot change it.
 * @param {Feedback} feedback
 * @returns {HTMLElement}
 */
export function givenRating({ rating, comment }) {
  return element("div", "given", ...(rating ? [thumb(rating)] : []), text(comment || (rating ? LABELS[rating] : "")));
}

export class Rating {
  buttons = /** @type {const} */ (["up", "down"]).map((rating) => {
    const node = button("", `quiet thumb ${rating}`, () => this.#choose(rating));
    return Object.assign(node, { ariaLabel: LABELS[rating], title: LABELS[rating], value: rating });
  });
  #comment = Object.assign(element("textarea", ""), { rows: 1, dir: "auto", maxLength: MAX_COMMENT, ariaLabel: "Comment", placeholder: "Say why, if you like" });
  #form = Object.assign(element("form", "comment", this.#comment, element("button", "", "Save comment")), { hidden: true });
  #saved = Object.assign(button("", "quiet saved", () => this.#open()), { title: "Change the comment", dir: "auto" });
  #alert = alertBox();
  panel = element("div", "rating", this.#saved, this.#form, this.#alert);
  /** @type {Feedback | null} */
  #feedback = null;
  /** Once the user has rated here, a record that was read before that must not undo it. */
  #isTouched = false;
  #saving = Promise.resolve();
  #save;

  /** @param {(feedback: Feedback) => Promise<Feedback | undefined>} save */
  constructor(save) {
    this.#save = save;
    this.#form.addEventListener("submit", (event) => {
      event.preventDefault();
      this.#change(() => ({ rating: this.#feedback?.rating ?? null, comment: this.#comment.value.trim() || null }), false);
    });
  }

  /** @param {Feedback | null} feedback */
  show(feedback) {
    if (!this.#isTouched) this.#feedback = feedback;
    for (const node of this.buttons) node.ariaPressed = String(node.value === this.#feedback?.rating);
    say(this.#saved, this.#form.hidden ? (this.#feedback?.comment ?? "") : "");
  }

  /** @param {"up" | "down"} rating */
  #choose(rating) {
    this.#change(() => (this.#feedback?.rating === rating ? { rating: null } : { rating, comment: this.#feedback?.comment }), true);
  }

  #open() {
    if (this.#form.hidden) this.#comment.value = this.#feedback?.comment ?? "";
    this.#form.hidden = false;
    this.show(this.#feedback);
    this.#form.scrollIntoView({ block: "nearest" });
  }

  /**
   * @param {() => Feedback} wanted
   * @param {boolean} invitesComment
   */
  #change(wanted, invitesComment) {
    this.#isTouched = true;
    this.#saving = this.#saving.then(async () => {
      const feedback = wanted();
      try {
        // A guard may have masked the comment.
        this.#feedback = { ...feedback, ...(await this.#save(feedback)) };
        say(this.#alert, "");
        if (invitesComment && feedback.rating) this.#open();
        else this.#form.hidden = true;
      } catch (error) {
        say(this.#alert, `Not saved. ${describe(error)}`);
      }
      this.show(this.#feedback);
    });
  }
}
