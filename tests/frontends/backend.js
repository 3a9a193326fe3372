// A gateway with the demo agent, which pauses, and a model that repeats what it was last told.
import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { startGateway } from "../e2e/support/gateway.js";
import { startPuppet } from "../e2e/support/puppet.js";

export async function startBackend() {
  const prompts = [];
  const model = createServer(async (request, response) => {
    const { messages } = await json(request);
    prompts.push(messages.map(({ content }) => content));
    const choice = { index: 0, delta: { content: `re: ${messages.at(-1).content}` }, finish_reason: "stop" };
    response.writeHead(200, { "content-type": "text/event-stream" });
    response.end(`data: ${JSON.stringify({ choices: [choice] })}\n\ndata: [DONE]\n\n`);
  });
  await once(model.listen(0, "127.0.0.1"), "listening");
  const puppet = await startPuppet();
  const gateway = await startGateway(`
    [agents.demo]
    kind = "demo"
    [agents.echo]
    url = "http://127.0.0.1:${model.address().port}/v1"
    model = "echo"
    [agents.branching]
    url = "http://127.0.0.1:${model.address().port}/v1"
    model = "echo"
    history = "branch"
    ${puppet.agent("puppet")}
  `);
  return {
    gateway,
    puppet,
    /** The texts of the newest request to the model. */
    lastPrompt: () => prompts.at(-1),
    async stored(threadId) {
      const { body } = await gateway.request("GET", `/v1/threads/${threadId}/messages`);
      return body.messages.filter(({ role }) => role !== "reasoning").map(({ content }) => content);
    },
    async stop() {
      await gateway.stop();
      puppet.stop();
      model.close();
      model.closeAllConnections();
    },
  };
}
