// Plays one conversation through @ag-ui/langgraph and through the gateway, and compares what the real client ends with.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { HttpAgent } from "@ag-ui/client";
import { LangGraphAgent } from "@ag-ui/langgraph";
import { checkStream } from "../e2e/support/checks.js";

/** Keys of a graph's state that hold the conversation and the page's tools. The page has those already. */
const PRIVATE_KEYS = ["messages", "tools", "ag-ui", "copilotkit"];

const parsed = (text) => {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
};

/** A message without its ids, which differ from run to run. */
function describe({ role, content, toolCalls = [] }) {
  const parts = Array.isArray(content) ? content.map((part) => part.text ?? `<${part.type}>`) : [content];
  const calls = toolCalls.map(({ function: call }) => `${call.name}(${JSON.stringify(parsed(call.arguments))})`);
  return `${role}: ${[...parts, ...calls].filter(Boolean).join(" ")}`;
}

/** What an app does with its agent, whichever that is. */
class Page {
  /** The value of every pause, as the page gets it. */
  questions = [];
  /** The custom events that are no pause. */
  custom = [];
  /** Each state that the page has had. */
  states = [];
  #interrupts = [];

  constructor(agent, { tools = [], state = {} }, checkEvents = () => {}) {
    Object.assign(this, { agent, tools, checkEvents });
    agent.setState(state);
  }

  say(content) {
    this.agent.addMessage({ id: randomUUID(), role: "user", content });
    return this.run();
  }

  /** Runs the page's tool `name`, as CopilotKit does: its result goes right behind the call. */
  runTool(name, content) {
    const messages = [...this.agent.messages];
    const at = messages.findLastIndex(({ toolCalls }) => toolCalls?.some((call) => call.function.name === name));
    assert.ok(at >= 0, `nothing has called ${name}`);
    const call = messages[at].toolCalls.find((call) => call.function.name === name);
    messages.splice(at + 1, 0, { id: randomUUID(), role: "tool", toolCallId: call.id, content });
    this.agent.setMessages(messages);
    return this.run();
  }

  /** Answers a pause in the way that it was announced. */
  answer(payload) {
    const [interrupt] = this.#interrupts;
    if (!interrupt) return this.run({ forwardedProps: { command: { resume: payload } } });
    return this.run({ resume: [{ interruptId: interrupt.id, status: "resolved", payload }] });
  }

  regenerate() {
    const { messages } = this.agent;
    this.agent.setMessages(messages.slice(0, messages.findLastIndex(({ role }) => role === "user") + 1));
    return this.run();
  }

  async run(parameters) {
    const events = [];
    let input;
    await this.agent.runAgent({ tools: this.tools, ...parameters }, {
      onRunInitialized: (run) => void (input = structuredClone(run.input)),
      onEvent: ({ event }) => void events.push(event),
      onStateChanged: ({ state }) => void this.states.push(structuredClone(state)),
    });
    assert.equal(events.at(-1).type, "RUN_FINISHED", JSON.stringify(events.at(-1)));
    this.checkEvents(input, events);
    this.#interrupts = events.at(-1).outcome?.interrupts ?? [];
    this.questions.push(...this.#interrupts.map(({ metadata }) => metadata?.value ?? metadata?.langgraph?.raw));
    for (const { name, value } of events.filter(({ type }) => type === "CUSTOM")) {
      if (name === "on_interrupt") this.questions.push(parsed(value));
      else this.custom.push({ name, value });
    }
  }

  get outcome() {
    const state = Object.fromEntries(Object.entries(this.agent.state).filter(([key]) => !PRIVATE_KEYS.includes(key)));
    const predictions = this.custom.filter(({ name }) => name === "PredictState").map(({ value }) => value);
    return { messages: this.agent.messages.map(describe), state, questions: this.questions, predictions };
  }
}

/**
 * Runs `play(page)` on `graph` both ways, and resolves to the page that went through the gateway.
 *
 * The two must end the same, apart from `differences`. Each of those names a part of the outcome, says why it differs,
 * and has a function from the adapter's value to the gateway's.
 * The gateway's store must agree with its page.
 */
export async function compare({ server, gateway, schema }, graph, { play, differences = {}, outcomes = false, ...app }) {
  const options = { deploymentUrl: server.url, graphId: graph, enableLegacyOnInterruptEvent: !outcomes };
  const adapter = new LangGraphAgent({ ...options, threadId: randomUUID() });
  if (schema) adapter.client.assistants.getSchemas = async () => ({ input_schema: schema, output_schema: schema });
  const direct = new Page(adapter, app);
  const url = gateway.endpoint(outcomes ? `${graph}-outcomes` : graph);
  const proxied = new Page(new HttpAgent({ url, threadId: randomUUID() }), app, checkStream);
  await play(direct);
  await play(proxied);

  const expected = direct.outcome;
  for (const [part, { why, gateway: change }] of Object.entries(differences)) {
    expected[part] = change(expected[part]);
    assert.notDeepEqual(expected[part], direct.outcome[part], `this is no difference any more: ${why}`);
  }
  assert.deepEqual(proxied.outcome, expected);

  const { body } = await gateway.request("GET", `/v1/threads/${proxied.agent.threadId}/messages`);
  assert.deepEqual(body.messages.map(describe).sort(), proxied.outcome.messages.sort(), "the store differs from the page");
  return proxied;
}
