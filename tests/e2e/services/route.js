// A chat route of the Vercel AI SDK over a scripted model. Usage: node route.js PACKAGE PORT
//
// The last user message is the script:
//   call NAME JSON   says a word and calls that tool, then quotes its result
//   think            reasons with a signature, then answers
//   show             cites a page and makes an image; the route adds data parts
//   fail, hang       says one word, and then fails or waits
//   anything else    is echoed
import express from "express";
import { z } from "zod";

const [sdk, port] = process.argv.slice(2);
const ai = await import(sdk);
const { MockLanguageModelV3 } = await import(`${sdk}/test`);

/** What the tests may ask about: the latest request, what the model was sent for it, and what the tools have done. */
const seen = { body: undefined, prompt: undefined, refunds: [], aborted: 0 };

const spoken = (kind, text, more) => [
  { type: `${kind}-start`, id: "0" },
  ...text.split(/(?<= )/).map((delta) => ({ type: `${kind}-delta`, id: "0", delta })),
  { type: `${kind}-end`, id: "0", ...more },
];

function reply(prompt) {
  const { role, content } = prompt.at(-1);
  if (role === "tool") {
    const results = content.filter(({ type }) => type === "tool-result");
    return spoken("text", `Result: ${results.map(({ output }) => JSON.stringify(output.value ?? output.type))}`);
  }
  const script = content.find(({ type }) => type === "text").text;
  const [, toolName, input] = /^call (\S+) (.*)$/.exec(script) ?? [];
  if (toolName) {
    const id = `call_${prompt.length}`;
    const pieces = [input.slice(0, 3), input.slice(3)].map((delta) => ({ type: "tool-input-delta", id, delta }));
    const call = { type: "tool-call", toolCallId: id, toolName, input, providerMetadata: { scripted: { item: 7 } } };
    return [...spoken("text", "On it."), { type: "tool-input-start", id, toolName }, ...pieces, { type: "tool-input-end", id }, call];
  }
  switch (script) {
    case "think":
      return [...spoken("reasoning", "Seven squared.", { providerMetadata: { scripted: { signature: "s-1" } } }), ...spoken("text", "It is 49.")];
    case "show":
      return [
        { type: "source", sourceType: "url", id: "s1", url: "https://example.com/cats", title: "Cats" },
        ...spoken("text", "A cat."),
        { type: "file", mediaType: "image/png", data: "iVBORw0KGgo=" },
      ];
    case "fail":
      return [...spoken("text", "Half"), { type: "error", error: new Error("db password hunter2") }];
    case "hang":
      return spoken("text", "Working").slice(0, -1);
    default:
      return spoken("text", `You said ${script}`);
  }
}

const model = new MockLanguageModelV3({
  doStream: async ({ prompt, abortSignal }) => {
    seen.prompt = prompt;
    const parts = reply(prompt);
    const start = (controller) => {
      for (const part of parts) controller.enqueue(part);
      if (parts.at(-1).type === "text-delta") return abortSignal.addEventListener("abort", () => (seen.aborted += 1));
      const finishReason = { unified: parts.at(-1).type === "tool-call" ? "tool-calls" : "stop" };
      controller.enqueue({ type: "finish", finishReason, usage: { inputTokens: { total: 9 }, outputTokens: { total: 3 } } });
      controller.close();
    };
    return { stream: new ReadableStream({ start }) };
  },
});

const tools = {
  weather: ai.tool({ inputSchema: z.object({ city: z.string() }), execute: async ({ city }) => ({ city, degrees: 4 }) }),
  digits: ai.dynamicTool({ inputSchema: z.object({}), execute: async () => "42" }),
  explode: ai.tool({ inputSchema: z.object({}), execute: () => Promise.reject(new Error("it blew up")) }),
  pick_color: ai.tool({ inputSchema: z.object({}) }),
  refund: ai.tool({
    inputSchema: z.object({ amount: z.number() }),
    needsApproval: true,
    execute: async ({ amount }) => {
      seen.refunds.push(amount);
      return `refunded ${amount}`;
    },
  }),
};

const app = express().use(express.json());
app.get("/", (_, response) => response.json(seen));
app.post("/api/chat", async (request, response) => {
  seen.body = request.body;
  const messages = await ai.validateUIMessages({ messages: request.body.messages });
  const abort = new AbortController();
  response.on("close", () => abort.abort());
  const result = ai.streamText({
    model,
    tools,
    messages: await ai.convertToModelMessages(messages),
    stopWhen: ai.stepCountIs(3),
    abortSignal: abort.signal,
    experimental_toolApprovalSecret: "signs approvals so that none is forged",
    onError() {},
  });
  const execute = ({ writer }) => {
    if (messages.at(-1).parts[0].text === "show") {
      writer.write({ type: "data-toast", data: "Drawing", transient: true });
      for (const done of [false, true]) writer.write({ type: "data-progress", id: "p", data: { done } });
    }
    const messageMetadata = ({ part }) => (part.type === "finish" ? { totalUsage: part.totalUsage } : undefined);
    writer.merge(result.toUIMessageStream({ sendSources: true, messageMetadata, onError: (error) => error.message ?? error }));
  };
  ai.pipeUIMessageStreamToResponse({ response, stream: ai.createUIMessageStream({ execute, originalMessages: messages }) });
});
app.listen(Number(port), "127.0.0.1");
