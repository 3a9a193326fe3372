// Graphs for LangGraph's JavaScript server.
import { Annotation, END, interrupt, MessagesAnnotation, START, StateGraph } from "@langchain/langgraph";
import { ToolNode } from "@langchain/langgraph/prebuilt";
import { ChatOpenAI } from "@langchain/openai";
import { createAgent, humanInTheLoopMiddleware, piiMiddleware, tool } from "langchain";

const model = new ChatOpenAI({ model: "whole-calls", apiKey: "none", configuration: { baseURL: process.env.MODEL_URL } });

const taking = (name, type) => ({ type: "object", properties: { [name]: { type } }, required: [name] });
const weather = tool(({ city }) => `${city}: sunny`, { name: "weather", description: "Reports the weather", schema: taking("city", "string") });
const refund = tool(({ amount }) => `refunded ${amount}`, { name: "refund", description: "Pays money back", schema: taking("amount", "number") });

const State = Annotation.Root({ ...MessagesAnnotation.spec, tools: Annotation(), steps: Annotation() });

const react = () =>
  new StateGraph(State)
    .addNode("reply", async (state) => ({ messages: await model.bindTools([weather, ...(state.tools ?? [])]).invoke(state.messages) }))
    .addNode("run", new ToolNode([weather]))
    .addEdge(START, "reply")
    .addConditionalEdges("reply", ({ messages }) => (messages.at(-1).tool_calls?.[0]?.name === "weather" ? "run" : END))
    .addEdge("run", "reply");

export const chat = react().compile();
export const gated = react().compile({ interruptBefore: ["run"] });

export const planner = new StateGraph(State)
  .addSequence({
    propose: () => ({ steps: ["pack", "fly"] }),
    confirm: async ({ steps }) => ({ messages: await model.invoke(interrupt({ steps })) }),
  })
  .addEdge(START, "propose")
  .compile();

export const approval = createAgent({ model, tools: [refund], middleware: [humanInTheLoopMiddleware({ interruptOn: { refund: true } })] });
export const approvalPerCall = createAgent({
  model,
  tools: [refund],
  middleware: [humanInTheLoopMiddleware({ interruptOn: { refund: true }, interruptMode: "per_call" })],
});
export const redacting = createAgent({ model, middleware: [piiMiddleware("email", { strategy: "redact", applyToOutput: true })] });
