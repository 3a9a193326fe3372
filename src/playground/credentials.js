// The token that the page signs in with: one from a link or the menu, or else a visitor's own.

import { Api, Refusal } from "./api.js";

const TOKEN_KEY = "agui-gateway.token";
const VISITOR_KEY = "agui-gateway.visitor";

/** @returns {string} The token in the link that opened the page, or else the one that the tab had. */
export function givenToken() {
  const place = new URLSearchParams(location.hash.slice(1));
  const linked = place.get("token");
  if (linked === null) return sessionStorage.getItem(TOKEN_KEY) ?? "";
  place.delete("token");
  history.replaceState(null, "", place.size > 0 ? `#${place}` : location.pathname);
  return linked;
}

/**
 * With no token, the browser's session counts. Where that leaves the page anonymous, it becomes a visitor.
 * @param {string} given
 * @returns {Promise<{ token: string, listing: import("./api.js").Listing }>}
 */
export async function signInWith(given) {
  sessionStorage.setItem(TOKEN_KEY, given);
  const api = Object.assign(new Api(), { token: given });
  const listing = await api.agents();
  if (given || listing.caller !== "anonymous") return { token: given, listing };

  api.token = localStorage.getItem(VISITOR_KEY) ?? "";
  try {
    if (api.token) return { token: api.token, listing: await api.agents() };
  } catch (error) {
    if (!(error instanceof Refusal && error.status === 401)) throw error;
  }
  api.token = await new Api().visitor();
  localStorage.setItem(VISITOR_KEY, api.token);
  return { token: api.token, listing: await api.agents() };
}
