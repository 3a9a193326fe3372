// Signs in, and then shows the screen that the address names.

import { Accounts, passOnCallback } from "./accounts.js";
import { describe, patiently } from "./api.js";
import { Chat } from "./chat.js";
import { ignoreRepeats } from "./clicks.js";
import { changeToken, givenToken, signInWith } from "./credentials.js";
import { byId, element, say } from "./dom.js";
import { Inbox } from "./inbox.js";
import { showNewestEvents } from "./inspector.js";
import { keepFor } from "./kept.js";
import { auditScreen, feedbackScreen, runsScreen } from "./operator.js";
import { currentPlace, navigate, setPlace } from "./place.js";
import { reviewScreen } from "./review.js";
import { ThreadList } from "./threads.js";
import { usageScreen } from "./usage.js";

/** @typedef {import("./api.js").Api} Api */
/** @typedef {import("./api.js").Listing} Listing */
/** @typedef {(api: Api, listing: Listing, place: URLSearchParams) => HTMLElement[]} Screen */

const POLL_MS = 5000;

const agentPicker = byId("agent", HTMLSelectElement);
const tokenInput = byId("token", HTMLInputElement);
const links = [...byId("screens", HTMLElement).querySelectorAll("a")];

/** @param {string} name The side that covers the chat on a narrow screen, or empty. */
function showPanel(name) {
  document.body.dataset.panel = name;
  if (name === "inspector") showNewestEvents();
}

/** @param {string} view */
function offer(view) {
  for (const link of links) if (link.dataset.view === view) link.hidden = false;
}

/**
 * @param {Api} api
 * @param {Listing} listing
 */
function start(api, listing) {
  agentPicker.replaceChildren(...listing.agents.map(({ id, name }) => new Option(name ?? id, id, false, id === listing.defaultAgent)));
  const threads = new ThreadList(api, (thread) => navigate({ thread }));
  const accounts = new Accounts(api, () => offer("accounts"));
  const chat = new Chat(api, listing, threads, accounts);
  const inbox = new Inbox(api);
  /** @type {Map<string, [title: string, screen: Screen]>} */
  const screens = new Map();
  if (listing.approver) screens.set("approvals", ["Approvals", () => inbox.open()]);
  if (listing.operator) {
    screens.set("runs", ["Runs", runsScreen]).set("feedback", ["Feedback", feedbackScreen]).set("thread", ["Thread", reviewScreen]);
    screens.set("usage", ["Usage", usageScreen]).set("audit", ["Audit trail", auditScreen]);
  }
  [...screens.keys()].forEach(offer);
  // Its link comes with the first account.
  screens.set("accounts", ["Connected accounts", () => accounts.screen()]);

  const route = () => {
    const place = currentPlace();
    if (place.has("token")) return location.reload();
    const view = place.get("view") ?? "";
    const [title, screen] = screens.get(view) ?? [];
    document.body.dataset.view = screen ? view : "chat";
    showPanel("");
    for (const link of links) link.ariaCurrent = String(link.dataset.view === view);
    byId("screen-title", HTMLElement).textContent = title ?? "";
    byId("screen", HTMLElement).replaceChildren(...(screen?.(api, listing, place) ?? []));
    if (screen) return chat.close();
    chat.show(place.get("thread"));
    if (view) chat.report(`${listing.caller} has no screen "${view}".`);
  };
  const refresh = () => Promise.all([threads.refresh(), listing.approver && inbox.refresh()]);
  const keepUp = async () => {
    if (!document.hidden) await refresh();
    setTimeout(keepUp, POLL_MS);
  };

  addEventListener("popstate", route);
  addEventListener("keydown", ({ key }) => key === "Escape" && chat.focus());
  agentPicker.addEventListener("change", () => navigate({}));
  byId("new-thread", HTMLElement).addEventListener("click", () => navigate({}));
  route();
  refresh().then(() => setTimeout(keepUp, POLL_MS));
}

/** @param {unknown} error */
function showSignInProblem(error) {
  say(byId("token-problem", HTMLElement), describe(error));
  say(byId("problem", HTMLElement), `${describe(error)}\nEnter a token in the menu.`);
  showPanel("sidebar");
}

async function signIn() {
  const { token, isLinked } = givenToken();
  tokenInput.value = token;
  const note = byId("token-problem", HTMLElement);
  const signedIn = await patiently(() => signInWith(token), (error) => say(byId("problem", HTMLElement), describe(error))).catch(showSignInProblem);
  if (!signedIn) {
    addEventListener("popstate", () => currentPlace().has("token") && location.reload());
    return tokenInput.focus();
  }
  const { api, listing } = signedIn;
  say(note, "");
  if (keepFor(listing.caller) && !isLinked) setPlace({});
  const who = byId("caller", HTMLElement);
  who.textContent = who.title = listing.caller === "anonymous" && listing.operator ? "the operator" : listing.caller;
  byId("signed-in", HTMLElement).hidden = false;
  start(api, listing);
}

ignoreRepeats();
for (const toggle of document.querySelectorAll("[data-shows]")) {
  toggle.addEventListener("click", () => showPanel(toggle.getAttribute("data-shows") ?? ""));
}
for (const tab of document.querySelectorAll("[name=inspecting]")) tab.addEventListener("change", showNewestEvents);
addEventListener("keydown", ({ key }) => key === "Escape" && showPanel(""));
tokenInput.addEventListener("change", () => changeToken(tokenInput.value));
if (passOnCallback()) document.body.replaceChildren(element("p", "empty", "Go back to the chat, which finishes connecting your account."));
else signIn();
