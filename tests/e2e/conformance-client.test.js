// The suite as a server and an issuer, against ctxtax's server-facing side.

import assert from "node:assert/strict";
import { test } from "node:test";

import { runSuite } from "./conformance.js";
import { ctxtax, here, scratch } from "./support.js";

for (const { revision, era, total } of [
  { revision: "2025-11-25", era: "legacy", total: 18 },
  { revision: "2026-07-28", era: "modern", total: 32 },
]) {
  test(`the client scenarios of ${revision}`, async (t) => {
    const { home, env } = scratch(t);
    const command = `${process.execPath} ${here("scenario-host.js")} ${era}`;
    const args = ["--command", command, "--timeout", "180000"];

    const outcome = await runSuite(t, "client", revision, args, { home, env: { ...env, CTXTAX_BIN: ctxtax } });

    assert.deepEqual(outcome, { total, failures: {} });
  });
}
