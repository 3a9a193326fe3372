// The URL's fragment says what is open, so links, Back and a reload all work.

/** @returns {URLSearchParams} */
export function currentPlace() {
  return new URLSearchParams(location.hash.slice(1));
}

/**
 * Changes the address to match what is shown already.
 * @param {Record<string, string>} place Empty values are left out.
 */
export function setPlace(place) {
  history.replaceState(null, "", addressOf(place));
}

/**
 * @param {Record<string, string>} place
 * @param {"push" | "replace"} how
 */
export function navigate(place, how = "push") {
  if (how === "push" && addressOf(place) !== (location.hash || location.pathname)) history.pushState(null, "", addressOf(place));
  else setPlace(place);
  dispatchEvent(new PopStateEvent("popstate"));
}

/**
 * @param {Record<string, string>} place
 * @returns {string}
 */
function addressOf(place) {
  const fragment = new URLSearchParams(Object.entries(place).filter(([, value]) => value));
  return fragment.size > 0 ? `#${fragment}` : location.pathname;
}
