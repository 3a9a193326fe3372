// Mastra's own server with the CopilotKit route of its docs. The port is the argument.
import { registerCopilotKit } from "@ag-ui/mastra/copilotkit";
import { Agent } from "@mastra/core/agent";
import { Mastra } from "@mastra/core/mastra";
import { createTool } from "@mastra/core/tools";
import { createNodeServer } from "@mastra/deployer/server";
import { LibSQLStore } from "@mastra/libsql";
import { Memory } from "@mastra/memory";
import { z } from "zod";

const weather = createTool({
  id: "weather",
  description: "The weather in a city.",
  inputSchema: z.object({ city: z.string() }),
  execute: async ({ city }) => `sunny in ${city}`,
});

const refund = createTool({
  id: "refund",
  description: "Pays money back.",
  inputSchema: z.object({ amount: z.number() }),
  requireApproval: true,
  execute: async ({ amount }) => `refunded ${amount}`,
});

const workingMemory = { enabled: true, scope: "thread", schema: z.object({ mood: z.string().optional(), note: z.string().optional() }) };

const agent = (id) =>
  new Agent({
    id,
    name: id,
    instructions: `You are ${id}.`,
    model: { id: "scripted/whole-calls", url: process.env.MODEL_URL, apiKey: "none" },
    tools: { weather, refund },
    memory: new Memory({ options: { workingMemory } }),
  });

const agents = Object.fromEntries((process.env.AGENTS ?? "shop").split(",").map((id) => [id, agent(id)]));
const mastra = new Mastra({
  agents,
  storage: new LibSQLStore({ id: "store", url: "file:mastra.db" }),
  server: { host: "127.0.0.1", port: Number(process.argv[2]), apiRoutes: [registerCopilotKit({ path: "/copilotkit", resourceId: "shop" })] },
});
await createNodeServer(mastra, { tools: {} });
