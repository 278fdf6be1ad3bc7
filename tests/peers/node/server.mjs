// The server that tests/support/peers.py describes, on the TypeScript SDK.
import { randomUUID } from "node:crypto";
import { writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { McpServer, ResourceTemplate } from "@modelcontextprotocol/sdk/server/mcp.js";
import { SSEServerTransport } from "@modelcontextprotocol/sdk/server/sse.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { z } from "zod";

const said = (text) => ({ content: [{ type: "text", text }] });

function build() {
  const server = new McpServer({ name: "peer", version: "1.0.0" }, { instructions: "A server for tests." });
  const tool = (name, description, inputSchema, run, more = {}) =>
    server.registerTool(name, { description, inputSchema, ...more }, run);

  tool("echo", "Say it back.", { text: z.string() }, ({ text }) => said(text));
  const add = ({ a, b }) => ({ ...said(JSON.stringify({ sum: a + b })), structuredContent: { sum: a + b } });
  tool("add", "Add two numbers.", { a: z.number(), b: z.number() }, add, { outputSchema: { sum: z.number() } });
  tool("fail", "Always fails.", {}, () => {
    throw new Error("it failed");
  });
  tool("count", "Count, with progress.", { to: z.number() }, async ({ to }, extra) => {
    const progressToken = extra._meta?.progressToken;
    for (let progress = 1; progressToken !== undefined && progress <= to; progress++) {
      await extra.sendNotification({ method: "notifications/progress", params: { progressToken, progress, total: to } });
    }
    return said("counted");
  });
  tool("wait", "Wait.", { seconds: z.number(), marker: z.string() }, async ({ seconds, marker }, { signal }) => {
    writeFileSync(marker, "started");
    writeFileSync(marker, await sleep(seconds * 1000, "finished", { signal }).catch(() => "cancelled"));
    return said("waited");
  });
  tool("ask", "Ask for a name.", {}, async (_, { requestId }) => {
    const requestedSchema = { type: "object", properties: { name: { type: "string" } }, required: ["name"] };
    const question = { message: "Your name?", requestedSchema };
    const answer = await server.server.elicitInput(question, { relatedRequestId: requestId });
    return said(answer.action === "accept" ? `Hello, ${answer.content.name}` : answer.action);
  });

  server.registerResource("hello", "note://hello", {}, (uri) => ({ contents: [{ uri: uri.href, text: "Hello" }] }));
  const byName = new ResourceTemplate("note://by-name/{name}", { list: undefined });
  server.registerResource("by_name", byName, {}, (uri, { name }) => ({
    contents: [{ uri: uri.href, text: `A note on ${name}` }],
  }));
  server.registerPrompt("greet", { argsSchema: { name: z.string() } }, ({ name }) => ({
    messages: [{ role: "user", content: { type: "text", text: `Greet ${name}` } }],
  }));
  return server;
}

const sessions = new Map();

async function streamable(request, response) {
  const id = request.headers["mcp-session-id"];
  if (id && !sessions.has(id)) return response.writeHead(404).end();
  let transport = sessions.get(id);
  if (!transport) {
    const onsessioninitialized = (made) => sessions.set(made, transport);
    transport = new StreamableHTTPServerTransport({ sessionIdGenerator: randomUUID, onsessioninitialized });
    await build().connect(transport);
  }
  await transport.handleRequest(request, response);
}

async function eventStream(request, response) {
  if (request.method === "GET") {
    const transport = new SSEServerTransport("/messages", response);
    sessions.set(transport.sessionId, transport);
    return build().connect(transport);
  }
  const transport = sessions.get(new URL(request.url, "http://localhost").searchParams.get("sessionId"));
  return transport ? transport.handlePostMessage(request, response) : response.writeHead(404).end();
}

const [transport, port] = process.argv.slice(2);
if (transport) createServer(transport === "sse" ? eventStream : streamable).listen(Number(port), "127.0.0.1");
else await build().connect(new StdioServerTransport());
