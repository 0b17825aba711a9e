// The suite as a host, the proxy in the middle, and the Python SDK's server behind it.

import assert from "node:assert/strict";
import { test } from "node:test";

import { runSuite } from "./conformance.js";
import { freePort, here, listeningProxy, python, scratch, serve } from "./support.js";

// These scenarios call tools that the fixture server implements for one era only. It fails them
// itself in the other, so there is nothing to bridge; real-servers.test.js bridges such calls.
const needLegacyServer = ["tools-call-sampling", "tools-call-elicitation", "elicitation-sep1034-defaults", "elicitation-sep1330-enums"];
const needModernServer = [
  "basic-elicitation",
  "basic-sampling",
  "basic-list-roots",
  "request-state",
  "multiple-input-requests",
  "multi-round",
  "non-tool-request",
  "result-type",
  "tampered-state",
  "capability-check",
].map((name) => `input-required-result-${name}`);

const pairings = [
  { host: "2025-11-25", server: "legacy", total: 30, exceptions: [] },
  { host: "2026-07-28", server: "modern", total: 37, exceptions: [] },
  { host: "2025-11-25", server: "modern", total: 30, exceptions: needLegacyServer },
  { host: "2026-07-28", server: "legacy", total: 37, exceptions: needModernServer },
];

for (const { host, server, total, exceptions } of pairings) {
  test(`a ${host} host and a ${server} server`, async (t) => {
    const place = scratch(t);
    const port = await freePort();
    const env = { ...place.env, PYTHONPATH: here(".tools/mcp/examples/servers/everything-server") };
    const upstream = await serve(t, port, python, ["-m", "mcp_everything_server", "--port", String(port)], env);
    const proxy = await listeningProxy(t, ["--url", `${upstream}/mcp`, "--protocol", server], place.env);

    const outcome = await runSuite(t, "server", host, ["--url", `${proxy}/mcp`], place);

    assert.equal(outcome.total, total);
    assert.deepEqual(Object.keys(outcome.failures), exceptions, JSON.stringify(outcome.failures, null, 2));
  });
}
