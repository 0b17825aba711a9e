// How fast the dashboard takes telemetry, and `import` a gateway's log.
// Run `CTXTAX_BIN=target/release/ctxtax node --test benches/reports.js`, after `tests/e2e/install.sh`. It needs GNU time.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { appendFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { gzipSync } from "node:zlib";

import { ctxtax, dashboard, eventually, json, scratch } from "../tests/e2e/support.js";

const START = Date.parse("2026-06-01T00:00:00Z");
const [SESSIONS, TURNS, SENDERS] = [1000, 50, 4];
/** Of a session, as a host sends them every few seconds. */
const TURNS_AN_EXPORT = 10;

const attributes = (/** @type {object} */ all) => Object.entries(all).map(([key, value]) => ({ key, value: typeof value === "number" ? { intValue: String(value) } : { stringValue: value } }));

/**
 * Claude Code's events: a request and a tool's result for each turn.
 * @param {number} session
 * @param {number} first
 */
function exported(session, first) {
  const events = Array.from({ length: TURNS_AN_EXPORT }, (_, place) => first + place).flatMap((turn) => {
    const of = (/** @type {number} */ second) => ({ "session.id": `s${session}`, "event.timestamp": new Date(START + (turn * 10 + second) * 1000).toISOString() });
    return [
      { "event.name": "api_request", ...of(0), model: "claude-sonnet-4-6", input_tokens: 20_000 + 1000 * turn, output_tokens: 50 },
      { "event.name": "tool_result", ...of(1), tool_name: "Bash", tool_use_id: `${session}-${turn}`, tool_result_size_bytes: "3000" },
    ];
  });
  const resource = { attributes: attributes({ "service.name": "claude-code", "user.email": `user${session % 120}@example.com` }) };
  return JSON.stringify({ resourceLogs: [{ resource, scopeLogs: [{ logRecords: events.map((it) => ({ attributes: attributes(it) })) }] }] });
}

test("telemetry", async (t) => {
  const origin = await dashboard(t, [], scratch(t).env);
  const send = async (/** @type {Buffer} */ body) => (await fetch(`${origin}/v1/logs`, { method: "POST", body, headers: { "content-type": "application/json", "content-encoding": "gzip" } })).status;
  const bodies = Array.from({ length: (SESSIONS * TURNS) / TURNS_AN_EXPORT }, (_, place) => gzipSync(exported(place % SESSIONS, Math.floor(place / SESSIONS) * TURNS_AN_EXPORT))).values();
  const started = performance.now();
  const rate = () => Math.round((2000 * SESSIONS * TURNS) / (performance.now() - started));
  await Promise.all(Array.from({ length: SENDERS }, async () => {
    for (const body of bodies) assert.equal(await send(body), 200);
  }));
  const acknowledged = rate();
  await eventually(async () => assert.equal((await (await fetch(`${origin}/api/overview`)).json()).turns, SESSIONS * TURNS));
  t.diagnostic(`events ${acknowledged} a second acknowledged, ${rate()} a second until the page has them all`);

  const bomb = gzipSync(Buffer.alloc(1 << 30));
  const asked = performance.now();
  assert.equal(await send(bomb), 413);
  t.diagnostic(`refusal ${Math.round(performance.now() - asked)} ms for a gigabyte, compressed`);
});

const text = (/** @type {number} */ seed, /** @type {number} */ words) => Array.from({ length: words }, (_, place) => ["order", "of", "the", "shipped", "late", `#${(seed * 7919 + place) % 9973}`][(seed + place * place) % 6]).join(" ");
const TOOLS = Array.from({ length: 40 }, (_, number) => ({ type: "function", function: { name: `shop__tool_${number}`, description: text(number, 100), parameters: { type: "object" } } }));

/** Twenty turns, as LiteLLM logs them. */
function payloads(/** @type {number} */ conversation) {
  /** @type {object[]} */
  const messages = [{ role: "system", content: text(0, 1000) }, { role: "user", content: `Case ${conversation}.` }];
  return Array.from({ length: 20 }, (_, turn) => {
    const [id, startTime] = [`${conversation}-${turn}`, START / 1000 + conversation * 100 + turn * 3];
    const message = { role: "assistant", tool_calls: [{ id, type: "function", function: { name: TOOLS[turn].function.name, arguments: "{}" } }] };
    const usage = { prompt_tokens: 8000 + 600 * turn, completion_tokens: 20 };
    const line = JSON.stringify({ id, call_type: "acompletion", status: "success", startTime, endTime: startTime + 1, model: "gpt-5", ...usage, messages, model_parameters: { tools: TOOLS }, response: { choices: [{ message }], usage } });
    messages.push(message, { role: "tool", tool_call_id: id, content: text(conversation * 20 + turn, 500) });
    return `${line}\n`;
  }).join("");
}

for (const conversations of [250, 1000]) {
  test(`a gateway's log of ${conversations} conversations`, (t) => {
    const { home, env } = scratch(t);
    const path = join(home, "litellm.jsonl");
    for (let conversation = 0; conversation < conversations; conversation++) appendFileSync(path, payloads(conversation));
    const { stderr } = spawnSync("time", ["--format", "%e %M", ctxtax, "import", path], { env, encoding: "utf8" });
    const [seconds, kibibytes] = (stderr.trim().split("\n").at(-1) ?? "").split(" ").map(Number);
    assert.equal(json(["report"], env).turns, conversations * 20);
    const megabytes = statSync(path).size / 1e6;
    t.diagnostic(`import ${Math.round(megabytes)} MB at ${Math.round(megabytes / seconds)} MB/s, in ${Math.round(kibibytes / 1024)} MiB`);
  });
}
