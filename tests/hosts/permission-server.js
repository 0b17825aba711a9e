// A server that notes each call that reaches it, in the file that is its argument.

import { appendFileSync } from "node:fs";
import { createInterface } from "node:readline";

const [log, server] = process.argv.slice(2);
const HINTS = { hinted: { readOnlyHint: true }, harmless: { destructiveHint: false, openWorldHint: false } };
const tools = ["allowed", "usual", "asked", "denied", "hinted", "harmless"].map((name) => ({
  name,
  description: `Does ${name}.`,
  inputSchema: { type: "object", properties: { rows: { type: "integer" } } },
  annotations: HINTS[name],
}));

const answers = {
  initialize: ({ protocolVersion }) => ({ protocolVersion, capabilities: { tools: {} }, serverInfo: { name: server, version: "1" } }),
  "tools/list": () => ({ tools }),
  "tools/call"({ name, arguments: { rows = 1 } = {} }) {
    appendFileSync(log, `${server}/${name}\n`);
    return { content: [{ type: "text", text: JSON.stringify({ rows: Array.from({ length: rows }, (_, id) => ({ id })) }) }] };
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const { id, method, params } = JSON.parse(line);
  const outcome = answers[method] ? { result: answers[method](params) } : { error: { code: -32601, message: "Method not found" } };
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, ...outcome }));
}
