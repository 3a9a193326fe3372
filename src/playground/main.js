// Connects the page's parts. The URL's fragment says what is open, so links, Back and a reload all work.

import { Api, Refusal, describe } from "./api.js";
import { Composer } from "./composer.js";
import { newId } from "./conversation.js";
import { givenToken, signInWith } from "./credentials.js";
import { byId, followingEnd } from "./dom.js";
import { Timeline, clearEvents, showFigures, showState, turnSettings } from "./inspector.js";
import { Markdown } from "./markdown.js";
import { showNotices } from "./notices.js";
import { OperatorView } from "./operator.js";
import { Prompts } from "./prompts.js";
import { Session } from "./session.js";
import { ThreadList, titleOf } from "./threads.js";
import { Transcript } from "./transcript.js";

/** @typedef {import("./conversation.js").Message} Message */
/** @typedef {import("./session.js").Turn} Turn */

const LIST_POLL_MS = 5000;

const agentPicker = byId("agent", HTMLSelectElement);
const tokenInput = byId("token", HTMLInputElement);
const stopButton = byId("stop", HTMLButtonElement);
const suggestions = byId("suggestions", HTMLDivElement);
const scroller = byId("scroller", HTMLDivElement);

const api = new Api();
const threads = new ThreadList(api, (thread) => navigate({ thread }));
const prompts = new Prompts(send);
const operatorView = new OperatorView(api);
const composer = new Composer({ send: (message) => send({ messages: [message] }), upload: (file) => api.upload(file), failed: report });
const markdown = new Markdown(api, (change) => followingEnd(scroller, change));
const transcript = new Transcript(markdown, { edit: (question) => composer.edit(question), regenerate });

/** @type {import("./api.js").Listing | undefined} */
let listing;
/** Whoever was last signed in. */
let caller = "";
let session = newSession(newId());
let problem = "";
let isDrawPending = false;

/**
 * @param {string} threadId
 * @returns {Session}
 */
function newSession(threadId) {
  let timeline = new Timeline(false);
  return new Session(api, threadId, agentPicker.value, {
    changed: drawSoon,
    failed: report,
    streamBegan: (isReplay) => (timeline = new Timeline(isReplay)),
    event(event) {
      timeline.add(event);
      if (event.type === "RUN_STARTED") threads.refresh();
    },
    settled(thread) {
      showFigures(thread.lastRun?.figures);
      threads.update(thread);
    },
    deleted() {
      threads.remove(threadId);
      history.replaceState(null, "", location.pathname);
      route(true);
      report("That thread has been deleted, or never was.");
    },
  });
}

/** @param {unknown} error */
function report(error) {
  problem = describe(error);
  draw();
}

function draw() {
  isDrawPending = false;
  const { status, conversation, thread, isBusy } = session;
  const agent = listing?.agents.find(({ id }) => id === session.agentId);
  const canSend = Boolean(agent) && !isBusy && status !== "paused";
  if (agent) agentPicker.value = agent.id;
  byId("title", HTMLElement).textContent = thread ? titleOf(thread) : "New thread";
  byId("endpoint", HTMLElement).textContent = agent ? `POST /v1/ag-ui/${agent.id}` : "";
  byId("agent-name", HTMLElement).textContent = agent?.name ?? "";
  byId("agent-description", HTMLElement).textContent = agent?.description ?? "";
  byId("welcome", HTMLElement).hidden = conversation.messages.size > 0 || status === "loading";
  byId("thread-actions", HTMLElement).hidden = !thread;
  byId("to-operator", HTMLElement).hidden = !listing?.operator;
  const badge = byId("status", HTMLElement);
  if (badge.dataset.status !== status) badge.textContent = badge.dataset.status = status;
  suggestions.hidden = agent?.capabilities.identity.type !== "demo";
  stopButton.hidden = status !== "running";
  composer.allow({ canSend, canAttach: Boolean(agent?.capabilities.multimodal.input.file) });
  showState(conversation.state);
  followingEnd(scroller, () => {
    transcript.show(conversation, canSend && agent?.capabilities.custom.rewind);
    prompts.show(session);
    showNotices(session, problem);
  });
}

function drawSoon() {
  if (!isDrawPending) requestAnimationFrame(draw);
  isDrawPending = true;
}

/** @param {Record<string, string>} place */
function navigate(place) {
  const fragment = String(new URLSearchParams(place));
  if (fragment !== location.hash.slice(1)) history.pushState(null, "", fragment ? `#${fragment}` : location.pathname);
  route();
}

/** @param {boolean} takesDraftAlong */
function route(takesDraftAlong = false) {
  const place = new URLSearchParams(location.hash.slice(1));
  const threadId = place.get("thread");
  const isOperating = place.has("operator") && Boolean(listing?.operator);
  session.close();
  session = newSession(threadId ?? newId());
  problem = "";
  clearEvents();
  showPanel("");
  document.body.classList.toggle("operating", isOperating);
  threads.mark(session.threadId);
  composer.turnTo(`${caller} ${threadId ?? ""}`, takesDraftAlong);
  if (threadId && listing) session.open();
  if (isOperating) operatorView.show();
  draw();
  composer.focus();
}

/** @param {Turn} turn */
async function send(turn) {
  const sender = session;
  const question = turn.messages?.find(({ role }) => role === "user");
  const isRegenerating = question === sender.conversation.messages.get(question?.id ?? "");
  if (sender.isBusy) return;
  problem = "";
  composer.focus();
  try {
    const sending = sender.send({ ...turn, ...turnSettings() }, () => {
      if (question) composer.clear(question);
      if (sender !== session) return;
      history.replaceState(null, "", `#${new URLSearchParams({ thread: sender.threadId })}`);
      composer.turnTo(`${caller} ${sender.threadId}`, true);
      threads.mark(sender.threadId);
    });
    draw();
    scroller.scrollTop = scroller.scrollHeight;
    await sending;
  } catch (error) {
    if (sender !== session) return;
    if (question && !isRegenerating) composer.restore(question);
    report(`Not sent. ${describe(error)}`);
  }
}

/** @param {Message} answer */
function regenerate(answer) {
  const messages = [...session.conversation.messages.values()];
  const question = messages.slice(0, messages.indexOf(answer)).findLast(({ role }) => role === "user");
  if (question) send({ messages: [question] });
}

async function rename() {
  const { thread } = session;
  const name = thread && prompt("Name of the thread", titleOf(thread));
  if (!thread || name === null || name === undefined) return;
  await api.rename(thread.id, name);
  threads.update(Object.assign(thread, { name: name.trim() || null }));
  draw();
}

async function remove() {
  const { thread } = session;
  if (!thread || !confirm(`Delete "${titleOf(thread)}"?`)) return;
  await api.delete(thread.id);
  threads.remove(thread.id);
  if (session.threadId === thread.id) navigate({});
}

/** @param {string} name The side that covers the chat on a narrow screen, or empty. */
function showPanel(name) {
  document.body.dataset.panel = name;
}

async function signIn() {
  const token = (api.token = tokenInput.value.trim().replace(/^bearer\s+/i, ""));
  const answer = await signInWith(token).catch((/** @type {Error} */ error) => error);
  if (token !== api.token) return;
  listing = answer instanceof Error ? undefined : answer.listing;
  if (!(answer instanceof Error)) api.token = answer.token;
  const isFirst = caller === "";
  if (listing && !isFirst && listing.caller !== caller) history.replaceState(null, "", location.pathname);
  caller = listing?.caller ?? caller;
  const agents = listing?.agents ?? [];
  agentPicker.replaceChildren(...agents.map(({ id, name }) => new Option(name ?? id, id, false, id === listing?.defaultAgent)));
  threads.clear();
  route(isFirst);
  if (listing) return threads.refresh();
  const needsToken = answer instanceof Refusal && answer.status === 401;
  report(needsToken ? `${describe(answer)}. Enter a token in the menu.` : answer);
  if (needsToken) showPanel("sidebar");
  if (needsToken) tokenInput.focus();
}

function begin() {
  tokenInput.value = givenToken();
  signIn();
}

/**
 * @param {string} id
 * @param {() => unknown} action
 */
function onClick(id, action) {
  byId(id, HTMLButtonElement).addEventListener("click", () => Promise.resolve(action()).catch(report));
}

onClick("new-thread", () => navigate({}));
onClick("to-operator", () => navigate({ operator: "" }));
onClick("rename", rename);
onClick("delete", remove);
onClick("stop", () => {
  composer.focus();
  return api.cancel(session.threadId);
});
for (const toggle of document.querySelectorAll("[data-shows]")) {
  toggle.addEventListener("click", () => showPanel(toggle.getAttribute("data-shows") ?? ""));
}
for (const suggestion of suggestions.children) {
  suggestion.addEventListener("click", () => send({ messages: [{ id: newId(), role: "user", content: suggestion.textContent }] }));
}
agentPicker.addEventListener("change", () => navigate({}));
tokenInput.addEventListener("change", signIn);
addEventListener("popstate", () => (location.hash.startsWith("#token=") ? begin() : route()));
addEventListener("keydown", ({ key }) => {
  if (key !== "Escape") return;
  showPanel("");
  composer.focus();
});
setInterval(() => listing && !document.hidden && threads.refresh(), LIST_POLL_MS);

begin();
