// How long `status` takes in a status bar, with a log of 50 MB that grows by a turn before each run.
// Run `CTXTAX_BIN=target/release/ctxtax node --test benches/status.js`, after `tests/e2e/install.sh`.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { appendFileSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { turnsFrom, writeLog } from "../tests/e2e/claude-log.js";
import { ctxtax, scratch } from "../tests/e2e/support.js";

const [TURNS, ROUNDS] = [4800, 31];

test("status", (t) => {
  const { home, env } = scratch(t);
  writeLog(home, "long", turnsFrom(Date.now() - TURNS * 10_000, TURNS, (/** @type {number} */ place) => ({ calls: [["Read", 2000]], isCompacted: place % 400 === 9 })));
  const path = join(home, ".claude/projects/shop/long.jsonl");
  const rows = readFileSync(path, "utf8").split(/(?<=\n)/);
  const later = rows.splice(-2 * ROUNDS);
  writeFileSync(path, rows.join(""));
  const times = Array.from({ length: ROUNDS }, () => {
    appendFileSync(path, later.splice(0, 2).join(""));
    const started = performance.now();
    assert.match(execFileSync(ctxtax, ["status"], { env, input: JSON.stringify({ transcript_path: path }), encoding: "utf8" }), /results of Read/);
    return Math.round(performance.now() - started);
  }).toSorted((one, other) => one - other);
  t.diagnostic(`median ${times[ROUNDS >> 1]} ms, slowest ${times.at(-1)} ms, with ${Math.round(statSync(path).size / 1e6)} MB`);
});
