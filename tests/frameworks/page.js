// What an app does with its agent, whether that is a framework's own endpoint or the gateway.
import { randomUUID } from "node:crypto";

const parsed = (text) => {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
};

/** Tools that are called at once finish in any order. */
function withResultsSorted(all) {
  const groups = [];
  for (const line of all) {
    if (line.startsWith("tool: ") && groups.at(-1)?.[0].startsWith("tool: ")) groups.at(-1).push(line);
    else groups.push([line]);
  }
  return groups.flatMap((group) => group.sort());
}

/**
 * One line for each text, call and result, without ids. Where a framework cuts a reply into messages, and whether it
 * leaves empty ones, makes no difference to a reader.
 */
export function lines(messages) {
  const all = messages.flatMap(({ role, content, toolCalls = [], subagentRunId }) => {
    const who = subagentRunId ? `subagent's ${role}` : role;
    const text = typeof content === "string" ? content.trim() : JSON.stringify(content);
    const calls = toolCalls.map(({ function: call }) => `${who} calls ${call.name}(${JSON.stringify(parsed(call.arguments))})`);
    return [...(text ? [`${who}: ${text}`] : []), ...calls];
  });
  return withResultsSorted(all.map((line) => line.replaceAll(/call_[\w-]{36}/g, "CALL_ID")));
}

export class Page {
  /** Every event of every run. */
  events = [];
  /** How each run ended. */
  endings = [];
  tools = [];

  /** `connect(threadId)` makes the real client. */
  constructor(connect, checkEvents = () => {}) {
    Object.assign(this, { agent: connect(randomUUID()), checkEvents });
  }

  get interrupts() {
    return this.events.at(-1).outcome?.interrupts ?? [];
  }

  say(content, options) {
    this.agent.addMessage({ id: randomUUID(), role: "user", content });
    return this.run(options);
  }

  /** Answers the last call of `name`, as CopilotKit does: its result goes right behind the call. */
  giveResult(name, content) {
    const messages = [...this.agent.messages];
    const isNamed = (call) => call.function.name === name;
    const at = messages.findLastIndex(({ toolCalls }) => toolCalls?.some(isNamed));
    messages.splice(at + 1, 0, { id: randomUUID(), role: "tool", toolCallId: messages[at].toolCalls.find(isNamed).id, content });
    this.agent.setMessages(messages);
    return this.run();
  }

  resume(payload) {
    return this.run({ resume: this.interrupts.map(({ id }) => ({ interruptId: id, status: "resolved", payload })) });
  }

  /** Drops the last answer. */
  regenerate() {
    const { messages } = this.agent;
    this.agent.setMessages(messages.slice(0, messages.findLastIndex(({ role }) => role === "user") + 1));
    return this.run();
  }

  /** `stopOn(event)` picks the event at which the user presses stop. */
  async run({ stopOn, ...parameters } = {}) {
    const events = [];
    let input;
    let isStopped = false;
    const subscriber = {
      onRunInitialized: (run) => void (input = structuredClone(run.input)),
      onEvent: ({ event }) => {
        events.push(event);
        if (isStopped || !stopOn?.(event)) return;
        isStopped = true;
        this.agent.abortRun();
      },
    };
    await this.agent.runAgent({ tools: this.tools, ...parameters }, subscriber).catch((error) => {
      if (!isStopped) events.push({ type: "RUN_ERROR", message: `the client gave up: ${error.message}` });
    });
    this.events.push(...events);
    if (isStopped) return void this.endings.push("stopped");
    this.checkEvents(input, events);
    this.endings.push(events.at(-1).type === "RUN_ERROR" ? "error" : this.interrupts.length ? "paused" : "finished");
  }
}
