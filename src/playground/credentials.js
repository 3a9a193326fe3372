// The token that the page signs in with: one from a link or the menu, or else a visitor's own.

import { Api, isRefusal } from "./api.js";

const TOKEN_KEY = "agui-gateway.token";
const VISITOR_KEY = "agui-gateway.visitor";

/** @returns {{ token: string, isLinked: boolean }} The token in the link that opened the page, or else the one that the tab had. */
export function givenToken() {
  const place = new URLSearchParams(location.hash.slice(1));
  const linked = place.get("token");
  if (linked === null) return { token: sessionStorage.getItem(TOKEN_KEY) ?? "", isLinked: false };
  place.delete("token");
  history.replaceState(null, "", place.size > 0 ? `#${place}` : location.pathname);
  sessionStorage.setItem(TOKEN_KEY, linked);
  return { token: linked, isLinked: true };
}

/**
 * Loads the page anew, so that nothing of one caller's is ever shown to another or asked for in their name.
 * @param {string} typed
 */
export function changeToken(typed) {
  sessionStorage.setItem(TOKEN_KEY, typed.trim().replace(/^bearer\s+/i, ""));
  location.reload();
}

/**
 * With no token, the browser's session counts. Where that leaves the page anonymous, it becomes a visitor.
 * @param {string} given
 * @returns {Promise<{ api: Api, listing: import("./api.js").Listing }>}
 */
export async function signInWith(given) {
  const as = async (/** @type {string} */ token) => {
    const api = new Api(token);
    return { api, listing: await api.get("v1/agents") };
  };
  const first = await as(given);
  if (given || first.listing.caller !== "anonymous") return first;

  const known = localStorage.getItem(VISITOR_KEY);
  try {
    if (known) return await as(known);
  } catch (error) {
    if (!isRefusal(error, 401)) throw error;
  }
  const { token } = await first.api.call("POST", "v1/visitors");
  localStorage.setItem(VISITOR_KEY, token);
  return as(token);
}
