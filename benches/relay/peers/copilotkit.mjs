// CopilotKit's runtime with its built-in agent. Arguments: the port, and the upstream's base URL.
import { createServer } from "node:http";
import { createOpenAI } from "@ai-sdk/openai";
import { BuiltInAgent, CopilotRuntime } from "@copilotkit/runtime/v2";
import { createCopilotNodeListener } from "@copilotkit/runtime/v2/node";

/** @type {string[]} */
const [port, baseURL] = process.argv.slice(2);
const model = createOpenAI({ baseURL, apiKey: "unused" }).chat("mock");
const runtime = new CopilotRuntime({ agents: { default: new BuiltInAgent({ model }) } });

createServer(createCopilotNodeListener({ runtime, basePath: "/" })).listen({
  host: "127.0.0.1",
  port: Number(port),
  backlog: 4096,
});
