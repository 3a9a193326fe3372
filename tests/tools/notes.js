// The server of notes.py on the TypeScript SDK: `notes.js stdio`, or `notes.js sessions|stateless PORT`.
import { randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { z } from "zod";

const [mode, port] = process.argv.slice(2);
const said = (text) => ({ content: [{ type: "text", text }] });

function notes() {
  const server = new McpServer({ name: "notes", version: "1" }, { instructions: "Keep notes short." });
  const own = [];
  server.registerTool("note", { inputSchema: { text: z.string() } }, ({ text }) => said((own.push(text), own.join(","))));
  // Its question names no call, and comes on the session's own stream.
  server.registerTool("plan", { inputSchema: { guest: z.string() } }, async ({ guest }) => {
    const requestedSchema = { type: "object", properties: { at: { type: "string" } } };
    const { content } = await server.server.elicitInput({ message: `When does ${guest} come?`, requestedSchema });
    return said(`${guest} comes at ${content.at}`);
  });
  return server;
}

const sessions = new Map();

async function serve(request, response) {
  const id = request.headers["mcp-session-id"];
  if (request.url !== "/mcp" || (id && !sessions.has(id))) return response.writeHead(404).end();
  let transport = sessions.get(id);
  if (!transport) {
    const sessionIdGenerator = mode === "sessions" ? randomUUID : undefined;
    transport = new StreamableHTTPServerTransport({ sessionIdGenerator, onsessioninitialized: (id) => sessions.set(id, transport) });
    await notes().connect(transport);
  }
  await transport.handleRequest(request, response);
}

if (mode === "stdio") await notes().connect(new StdioServerTransport());
else createServer(serve).listen(port, "127.0.0.1");
