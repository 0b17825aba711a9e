// Serves a saved catalogue. Every call is answered with `rows` rows of JSON.

import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";

const { tools, instructions } = JSON.parse(readFileSync(process.argv[2], "utf8"));
const results = {
  initialize: ({ protocolVersion }) => ({ protocolVersion, instructions: instructions ?? undefined, capabilities: { tools: {} }, serverInfo: { name: "catalog", version: "1" } }),
  "tools/list": () => ({ tools }),
  "tools/call": (params) => {
    const rows = Array.from({ length: params.arguments?.rows ?? 3 }, (_, id) => ({ id, state: id % 3 ? "open" : "closed", title: `Row ${id}` }));
    return { content: [{ type: "text", text: JSON.stringify({ rows }, null, 1) }] };
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const { id, method, params } = JSON.parse(line);
  const outcome = results[method] ? { result: results[method](params) } : { error: { code: -32601, message: "Method not found" } };
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, ...outcome }));
}
