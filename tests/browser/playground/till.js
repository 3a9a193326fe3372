// An MCP server that notes the arguments of each call as they were on the wire, which an SDK's server would round.
import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

const tool = (name, readOnlyHint) => ({ name, inputSchema: { type: "object" }, annotations: { readOnlyHint } });

export async function startTill() {
  const calls = [];
  const methods = {
    initialize: () => ({ protocolVersion: "2025-11-25", capabilities: { tools: {} }, serverInfo: { name: "till", version: "1" } }),
    "tools/list": () => ({ tools: [tool("refund", false), tool("payout", false), tool("search", true)] }),
    async "tools/call"({ name, arguments: args }, body) {
      calls.push(/"arguments":(\{.*?\})/.exec(body)[1]);
      await sleep(args.takesMs ?? 0);
      return { content: [{ type: "text", text: `${name} done` }] };
    },
  };
  const server = createServer(async (request, response) => {
    if (request.method !== "POST") return response.writeHead(405).end();
    const body = await text(request);
    const { id, method, params } = JSON.parse(body);
    if (id === undefined) return response.writeHead(202).end();
    const answer = methods[method] ? { result: await methods[method](params, body) } : { error: { code: -32601, message: "no such method" } };
    response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify({ jsonrpc: "2.0", id, ...answer }));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    url: `http://127.0.0.1:${server.address().port}/mcp`,
    /** The arguments of the calls that mention `word`. */
    did: (word) => calls.filter((args) => args.includes(word)),
    stop: () => server.close().closeAllConnections(),
  };
}
