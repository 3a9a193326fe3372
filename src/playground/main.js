// Connects the page's controls to the gateway. The open thread's id is the URL's fragment, so a reload reattaches.

import { Api } from "./api.js";
import { Conversation, newId } from "./conversation.js";
import { byId, followingEnd } from "./dom.js";
import { Timeline, clearEvents, showState } from "./inspector.js";
import { clearPrompts, showPrompts } from "./prompts.js";
import { ThreadList } from "./threads.js";
import { showTranscript } from "./transcript.js";

/** @typedef {import("./api.js").Agent} Agent */
/** @typedef {import("./conversation.js").AgUiEvent} AgUiEvent */
/** @typedef {import("./prompts.js").Turn} Turn */

const TOKEN_KEY = "agui-gateway.token";

const agentPicker = byId("agent", HTMLSelectElement);
const tokenInput = byId("token", HTMLInputElement);
const composer = byId("composer", HTMLFormElement);
const messageInput = byId("message", HTMLTextAreaElement);
const sendButton = byId("send", HTMLButtonElement);
const stopButton = byId("stop", HTMLButtonElement);
const suggestions = byId("suggestions", HTMLDivElement);
const scroller = byId("scroller", HTMLDivElement);
const problem = byId("problem", HTMLParagraphElement);

const api = new Api();
const threads = new ThreadList(api, {
  open: (id) => attempt(() => reopen(id)),
  rename: (id, name) => attempt(() => api.rename(id, name).then(refreshThreads)),
  delete: (id) => attempt(() => api.delete(id).then(id === conversation.threadId ? startThread : refreshThreads)),
});

/** @type {Agent[]} */
let agents = [];
let conversation = new Conversation(newId());
/** Ends the reading, not the run, when the user turns to another thread. */
let viewing = new AbortController();
let drawPending = false;

/** @param {() => Promise<unknown>} action */
async function attempt(action) {
  try {
    await action();
  } catch (error) {
    if (error instanceof Error && error.name !== "AbortError") showProblem(error.message);
  }
}

/** @param {string} text Empty to hide it. */
function showProblem(text) {
  followingEnd(scroller, () => Object.assign(problem, { textContent: text, hidden: !text }));
}

function draw() {
  drawPending = false;
  const { status, messages, state } = conversation;
  const agent = agents.find(({ id }) => id === agentPicker.value);
  byId("endpoint", HTMLElement).textContent = `POST /v1/ag-ui/${agentPicker.value}`;
  byId("agent-name", HTMLElement).textContent = agent?.name ?? agent?.id ?? "";
  byId("agent-description", HTMLElement).textContent = agent?.description ?? "";
  byId("welcome", HTMLElement).hidden = messages.size > 0;
  Object.assign(byId("status", HTMLElement), { textContent: status }).dataset.status = status;
  suggestions.hidden = agent?.id !== "demo";
  sendButton.hidden = status === "running";
  sendButton.disabled = !agent || status === "running" || status === "paused";
  stopButton.hidden = status !== "running";
  followingEnd(scroller, () => showTranscript(conversation));
  showState(state);
}

function drawSoon() {
  if (!drawPending) requestAnimationFrame(draw);
  drawPending = true;
}

function refreshThreads() {
  return threads.refresh(conversation.threadId);
}

/** @param {string} threadId */
function turnTo(threadId) {
  viewing.abort();
  viewing = new AbortController();
  conversation = new Conversation(threadId);
  clearEvents();
  clearPrompts();
  showProblem("");
  draw();
  refreshThreads();
}

function rememberThread() {
  history.replaceState(null, "", `#${new URLSearchParams({ thread: conversation.threadId })}`);
}

function startThread() {
  history.replaceState(null, "", location.pathname);
  turnTo(newId());
  messageInput.focus();
}

/** @param {string} threadId */
async function reopen(threadId) {
  const { agentId } = await api.thread(threadId);
  agentPicker.value = agentId;
  turnTo(threadId);
  const reopened = conversation;
  await follow(async function* (signal) {
    yield* api.attach(threadId, signal);
    // A stream names only the calls of its own run, so those of an earlier one come from the thread.
    reopened.awaitResults((await api.thread(threadId)).pendingToolCallIds ?? []);
  });
}

/** @param {Turn} turn */
async function run({ messages = [], resume }) {
  const tools = clientTools();
  for (const message of messages) conversation.put(message);
  const { threadId, state } = conversation;
  const input = { threadId, runId: newId(), messages: [...conversation.messages.values()], state, tools, resume };
  await follow((signal) => api.run(agentPicker.value, input, signal));
}

/** @returns {unknown} */
function clientTools() {
  try {
    return JSON.parse(byId("tools", HTMLTextAreaElement).value.trim() || "[]");
  } catch (cause) {
    throw new Error(`The client tools are not valid JSON. ${cause}`, { cause });
  }
}

/** @param {(signal: AbortSignal) => AsyncIterable<AgUiEvent>} open */
async function follow(open) {
  const { signal } = viewing;
  const timeline = new Timeline();
  conversation.status = "running";
  clearPrompts();
  showProblem("");
  draw();
  scroller.scrollTop = scroller.scrollHeight;
  try {
    for await (const event of open(signal)) {
      signal.throwIfAborted();
      conversation.apply(event);
      timeline.add(event);
      drawSoon();
      if (event.type === "RUN_ERROR") showProblem(event.message);
      if (event.type === "RUN_STARTED") {
        rememberThread();
        refreshThreads();
      }
    }
    if (conversation.status === "running") throw new Error("The connection ended before the run did. Reload to reattach.");
  } finally {
    if (!signal.aborted) settle();
  }
}

/** Hands the thread back to the user once a stream is over, however it ended. */
function settle() {
  if (conversation.status === "running") conversation.status = "failed";
  if (conversation.interrupts.length > 0) conversation.status = "paused";
  draw();
  followingEnd(scroller, () => showPrompts(conversation, (turn) => attempt(() => run(turn))));
  refreshThreads();
}

/** @param {string} content */
function say(content) {
  attempt(() => run({ messages: [{ id: newId(), role: "user", content }] }));
}

async function signIn() {
  api.token = tokenInput.value.trim().replace(/^bearer\s+/i, "");
  sessionStorage.setItem(TOKEN_KEY, api.token);
  agents = [];
  turnTo(newId());
  const listing = await api.agents();
  agents = listing.agents;
  agentPicker.replaceChildren(...agents.map(({ id, name }) => new Option(name ?? id, id, false, id === listing.defaultAgent)));
  draw();
  const threadId = new URLSearchParams(location.hash.slice(1)).get("thread");
  if (threadId) await reopen(threadId);
}

composer.addEventListener("submit", (event) => {
  event.preventDefault();
  if (sendButton.disabled || !messageInput.value.trim()) return;
  say(messageInput.value);
  messageInput.value = "";
});
messageInput.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  composer.requestSubmit();
});
for (const suggestion of suggestions.children) {
  suggestion.addEventListener("click", () => say(suggestion.textContent ?? ""));
}
stopButton.addEventListener("click", () => attempt(() => api.cancel(conversation.threadId)));
byId("new-thread", HTMLButtonElement).addEventListener("click", startThread);
agentPicker.addEventListener("change", startThread);
tokenInput.addEventListener("change", () => attempt(signIn));

tokenInput.value = sessionStorage.getItem(TOKEN_KEY) ?? "";
attempt(signIn);
