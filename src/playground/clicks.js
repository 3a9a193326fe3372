// One gesture does one thing, whatever comes under the pointer or the focus after its first half.

/** Longer than the gap in a double click or a double tap. */
const SETTLING_MS = 500;

/** @type {WeakMap<HTMLFieldSetElement, number>} */
const timers = new WeakMap();

/** Drops the second click of a double click, and the repeats of a key that is held on a button. */
export function ignoreRepeats() {
  const drop = (/** @type {Event} */ event) => {
    if (!(event.target instanceof Element && event.target.closest("button"))) return;
    event.preventDefault();
    event.stopPropagation();
  };
  addEventListener("click", (event) => event.detail > 1 && drop(event), { capture: true });
  addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && drop(event), { capture: true });
}

/**
 * Buttons that decide something take no click just after they have appeared or moved: it was meant for something else.
 * @param {HTMLElement} area
 */
export function holdDecisions(area) {
  for (const controls of area.querySelectorAll("fieldset.controls")) {
    if (!(controls instanceof HTMLFieldSetElement)) continue;
    controls.disabled = true;
    clearTimeout(timers.get(controls));
    timers.set(controls, setTimeout(() => (controls.disabled = false), SETTLING_MS));
  }
}
