// An agent on the official TypeScript client. It answers each message until its operator interrupts it.
import assert from "node:assert";
import { Client, SSEClientTransport, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const [kind, mode, home] = process.argv.slice(2);
const options = { requestInit: { headers: { Authorization: `Bearer ${process.env.TOKEN}` } } };
const transports = {
  stdio: () => new StdioClientTransport({ command: "waypost", args: ["--home", home, "mcp"] }),
  mcp: () => new StreamableHTTPClientTransport(new URL("/mcp", process.env.URL), options),
  sse: () => new SSEClientTransport(new URL("/sse", process.env.URL), options),
};

const client = new Client({ name: "partner", version: "0" }, { versionNegotiation: { mode } });
const woken = new Promise((resolve) => {
  client.fallbackNotificationHandler = async (notification) => resolve(notification);
});
await client.connect(transports[kind]());
const { tools } = await client.listTools();
assert(tools.some((tool) => tool.name === "inbox"));

async function call(name, args) {
  const result = await client.callTool({ name, arguments: args });
  assert(!result.isError, result.content[0].text);
  return result.content[0].text;
}

if (kind === "stdio") {
  assert.equal((await woken).method, "notifications/claude/channel");
}
for (let text = ""; !text.includes('<operator order="interrupt"'); ) {
  text = await call("inbox", {});
  for (const [, , from, body] of text.matchAll(/^<(untrusted-\w+) .*?from_peer="(.+?)".*>\n(.*)\n<\/\1>$/gm)) {
    text += await call("send", { to: from, body: `re: ${body}` });
  }
}
await client.close();
