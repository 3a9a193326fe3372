// The model behind every graph: a scripted Chat Completions server, which the graphs reach with their stock clients.
//
// The last user message is the script:
//   call NAME JSON [+ NAME JSON]...   calls those tools, then quotes their results
//   think                             reasons, then answers
//   tag                               reasons in tags, then answers
//   untagged                          the same, where the template has opened the tag
//   reveal                            gives away an email address
//   hang                              says one word and waits until the connection closes
//   refuse                            answers 400 with text that must not reach a browser
//   anything else                     is echoed
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";

export const SECRET = "db password hunter2";

const textOf = ({ content }) => (Array.isArray(content) ? content.map((part) => part.text ?? "").join("") : content);
const words = (text) => text.split(/(?<= )/).map((content) => ({ content }));

/** Unless they are to be `whole`, every call starts before any gets the rest of its arguments. */
function callDeltas(script, whole) {
  const calls = script.split(" + ").map((call) => /^(\S+) (.*)$/.exec(call));
  const heads = calls.map(([, name, args], index) => {
    const start = { name, arguments: whole ? args : args.slice(0, 1) };
    return { index, id: `call_${randomUUID()}`, type: "function", function: start };
  });
  const tails = whole ? [] : calls.map(([, , args], index) => ({ index, function: { arguments: args.slice(1) } }));
  return [...heads, ...tails].map((piece) => ({ tool_calls: [piece] }));
}

function reply({ model, messages }, scriptIn) {
  const results = messages.slice(messages.findLastIndex(({ role }) => role !== "tool") + 1);
  if (results.length) return words(`Result: ${results.map(textOf).sort().join("; ")}`);
  const script = scriptIn(textOf(messages.findLast(({ role }) => role === "user")));
  if (script.startsWith("call ")) return callDeltas(script.slice(5), model === "whole-calls");
  if (script === "think") return [{ reasoning_content: "Seven " }, { reasoning_content: "squared." }, ...words("It is 49.")];
  if (script === "tag") return words("<think>Seven squared.</think>\n\nIt is 49.");
  if (script === "untagged") return words("Seven squared.\n</think>\n\nIt is 49.");
  if (script === "reveal") return words("Write to ada@example.com today.");
  return words(script === "hang" ? "Working" : `You said ${script}`);
}

/** What hosted providers refuse: a call that is not followed by its result, or a result that follows no call. */
function historyFault(messages) {
  let open = new Set();
  for (const message of messages) {
    if (message.role === "tool") {
      if (!open.delete(message.tool_call_id)) return "a tool result follows no call";
    } else {
      if (open.size) break;
      open = new Set(message.tool_calls?.map((call) => call.id));
    }
  }
  return open.size ? "a tool call has no result" : undefined;
}

function stream(response, body, deltas, finished) {
  const head = { id: `chatcmpl-${randomUUID()}`, object: "chat.completion.chunk", created: 1, model: body.model };
  const send = (chunk) => response.write(`data: ${JSON.stringify({ ...head, ...chunk })}\n\n`);
  response.writeHead(200, { "content-type": "text/event-stream" });
  for (const delta of deltas) send({ choices: [{ index: 0, delta: { role: "assistant", ...delta } }] });
  if (!finished) return;
  send({ choices: [{ index: 0, delta: {}, finish_reason: deltas[0].tool_calls ? "tool_calls" : "stop" }] });
  send({ choices: [], usage: { prompt_tokens: 9, completion_tokens: 3, total_tokens: 12 } });
  response.end("data: [DONE]\n\n");
}

/** The gateway's own prompt has the state after the words. */
const beforeCallerData = (text) => text.split("\n\n# Caller data")[0];

/** `scriptIn` finds the user's words in a message to which a framework has added its own. */
export async function startModel({ scriptIn = beforeCallerData } = {}) {
  const model = {
    /** The body of the latest request. */
    request: undefined,
    /** How many replies are still being sent. */
    open: 0,
    /** `role: text` for each message of the latest request, without the system prompt. */
    get history() {
      const messages = this.request.messages.filter(({ role }) => role !== "system");
      return messages.map((message) => `${message.role}: ${textOf(message) ?? ""}`.trim());
    },
    get toolNames() {
      return this.request.tools.map((tool) => tool.function.name);
    },
    stop: () => server.close().closeAllConnections(),
  };
  const server = createServer(async (request, response) => {
    const body = await json(request);
    model.request = body;
    model.open += 1;
    response.on("close", () => (model.open -= 1));
    const last = textOf(body.messages.at(-1));
    const fault = last === "refuse" ? SECRET : historyFault(body.messages);
    if (fault) {
      response.writeHead(400, { "content-type": "application/json" }).end(JSON.stringify({ error: { message: fault } }));
    } else {
      stream(response, body, reply(body, scriptIn), scriptIn(last ?? "") !== "hang");
    }
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  model.url = `http://127.0.0.1:${server.address().port}/v1`;
  return model;
}
