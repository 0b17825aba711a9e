// How long the page takes to draw a conversation of 5,000 turns and 1,000 tools, from the link to the painted chart.
// Run `CTXTAX_BIN=target/release/ctxtax node --test benches/page.js`, after `tests/e2e/install.sh`.

import { test } from "node:test";

import { turnsFrom, writeLog } from "../tests/e2e/claude-log.js";
import { browse } from "../tests/e2e/page.js";
import { dashboard, json, scratch } from "../tests/e2e/support.js";

const ROUNDS = 7;
const TOOLS = Array.from({ length: 1000 }, (_, number) => `mcp__server_${number % 20}__tool_${number}`);

for (const [name, compactEvery] of Object.entries({ "compacted every 500 turns": 500, "never compacted": Infinity })) {
  test(name, async (t) => {
    const { home, env } = scratch(t);
    const special = (/** @type {number} */ place) => ({
      tools: place === 0 && TOOLS,
      calls: [[place % 2 ? "Read" : TOOLS[(place / 2) % TOOLS.length], 100]],
      isLost: place % 97 === 96,
      isCompacted: (place + 1) % compactEvery === 0,
    });
    writeLog(home, "long", turnsFrom("2026-06-10T00:00:00Z", 5000, special));
    json(["import"], env);
    const { page, go } = await browse(t, env, await dashboard(t, [], env));
    const times = [];
    for (let round = 0; round < ROUNDS; round++) {
      await go("#trial");
      const started = performance.now();
      await page.evaluate("location.hash = '#conversation/long'");
      await page.waitForFunction(() => document.querySelector("main:not([aria-busy]) [aria-valuemax='5000']"));
      await page.evaluate("new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)))");
      times.push(Math.round(performance.now() - started));
    }
    t.diagnostic(`median ${times.toSorted((one, other) => one - other)[ROUNDS >> 1]} ms, slowest ${Math.max(...times)} ms`);
  });
}
