// What tests/peers/python_client.py does, with the TypeScript SDK's client.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { SSEClientTransport } from "@modelcontextprotocol/sdk/client/sse.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { ElicitRequestSchema, ProgressNotificationSchema } from "@modelcontextprotocol/sdk/types.js";

function transportTo(way) {
  if (Array.isArray(way)) return new StdioClientTransport({ command: way[0], args: way.slice(1), env: process.env });
  return new (way.endsWith("/sse") ? SSEClientTransport : StreamableHTTPClientTransport)(new URL(way));
}

for (const way of JSON.parse(process.argv[2])) {
  const client = new Client({ name: "peer", version: "1.0.0" }, { capabilities: { elicitation: {} } });
  const progress = [];
  client.setRequestHandler(ElicitRequestSchema, () => ({ action: "accept", content: { name: "Ada" } }));
  // The SDK's own `onprogress` misses what arrives in the same read as the reply.
  client.setNotificationHandler(ProgressNotificationSchema, ({ params }) => {
    if (params.progressToken === "mine") progress.push(params.progress);
  });
  await client.connect(transportTo(way));
  const call = (name, args, more = {}) => client.callTool({ name, arguments: args, ...more });
  const seen = {
    tools: (await client.listTools()).tools.map((tool) => tool.name).sort(),
    echo: (await call("echo", { text: "café\u2028☕" })).content[0].text,
    add: (await call("add", { a: 2, b: 3 })).structuredContent,
    fail: (await call("fail", {})).isError,
    count: (await call("count", { to: 3 }, { _meta: { progressToken: "mine" } })).content[0].text,
    ask: (await call("ask", {})).content[0].text,
    resource: (await client.readResource({ uri: "note://hello" })).contents[0].text,
    prompt: (await client.getPrompt({ name: "greet", arguments: { name: "Ada" } })).messages[0].content.text,
    progress,
  };
  console.log(JSON.stringify(seen));
  await client.close();
}
