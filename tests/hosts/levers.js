// Runs a scripted conversation in each real host before and after `apply`, and a trial of the compaction size.
// Start it with run.sh.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";

import { ctxtax } from "../e2e/support.js";
import { inHome, tokens } from "./home.js";
import { codex, hosts } from "./hosts.js";
import { mockApi } from "./mock-api.js";

const DATA = Array.from({ length: 380 }, (_, line) => `Rule ${line}: check the ledger before you change it, and say what you found.\n`).join("");
const SUMMARY = DATA.slice(0, 10_000);
const SERVERS = { orders: [ctxtax, "demo-server", "orders"], calendar: [ctxtax, "demo-server", "calendar"] };
const ASKS_FOR_SUMMARY = /CONTEXT CHECKPOINT COMPACTION|create a detailed summary of the conversation|<state_snapshot>/;
/** Claude's tokens to each of o200k's. */
const CLAUDE_RATIO = 1.3;

/** A model that plays `script`, with a prompt cache. `script` gives the step of that number from the latest message. */
function model() {
  const sizes = new Map();
  let cache, script, played, summaries;
  const usageOf = (body, output) => {
    const pieces = [body.tools, body.system?.slice(1), body.instructions, ...(body.messages ?? body.input ?? [])].filter(Boolean);
    const plain = (key, value) => (key === "cache_control" ? undefined : key === "content" && typeof value === "string" ? [{ type: "text", text: value }] : value);
    let [input, read, prefix] = [0, 0, ""];
    for (const text of pieces.map((piece) => JSON.stringify(piece, plain))) {
      const key = text.replace(/(toolu|call|fc|msg)_\d+/g, "");
      if (!sizes.has(key)) sizes.set(key, tokens(text.replaceAll("\\n", "\n")));
      input += Math.round(sizes.get(key) * (body.system ? CLAUDE_RATIO : 1));
      prefix = createHash("sha256").update(prefix + text).digest("hex");
      if (cache.has(prefix)) read = input;
      cache.add(prefix);
    }
    if (body.input) return { input_tokens: input, input_tokens_details: { cached_tokens: read }, output_tokens: output, total_tokens: input + output };
    const lifetime = JSON.stringify(body).includes('"ttl":"1h"') ? "ephemeral_1h_input_tokens" : "ephemeral_5m_input_tokens";
    return { input_tokens: 0, cache_read_input_tokens: read, cache_creation_input_tokens: input - read, cache_creation: { [lifetime]: input - read }, output_tokens: output };
  };
  return {
    play: (steps) => ([cache, script, played, summaries] = [new Set(), steps, 0, 0]),
    summaries: () => summaries,
    answer(body, hasTools) {
      const latest = JSON.stringify((body.messages ?? body.input ?? body.contents).slice(-2));
      const isSummary = ASKS_FOR_SUMMARY.test(latest);
      summaries += isSummary;
      const step = isSummary ? { text: SUMMARY } : (hasTools && script(played++, latest)) || { text: "Done." };
      return { model: body.model, ...step, usage: step.usage ?? (body.contents ? {} : usageOf(body, isSummary ? 3000 : 40)) };
    },
  };
}

const claude = { ...hosts["claude-code"], command: [...hosts["claude-code"].command, "--allowedTools", "Bash,Read"] };
const sandboxless = (host) => ({ ...host, command: [...host.command, "--dangerously-bypass-approvals-and-sandbox"] });
const players = {
  "claude-code": {
    host: claude,
    listing: { ...claude, env: { ...claude.env, ENABLE_TOOL_SEARCH: "false" } },
    file: ".claude/settings.json",
    shell: (command) => ({ name: "Bash", input: { command } }),
    rest: (latest) => latest.includes("saved to:") && { name: "Read", input: { file_path: latest.match(/saved to: (\S+?\.txt)/)[1] } },
  },
  codex: {
    host: sandboxless(codex("gpt-5.5")),
    listing: sandboxless(codex("gpt-4.1")),
    file: ".codex/config.toml",
    shell: (cmd) => ({ name: "exec_command", input: { cmd } }),
    rest: (latest) => latest.includes("truncated") && { name: "exec_command", input: { cmd: "sh part.sh" } },
  },
  "gemini-cli": {
    host: { ...hosts["gemini-cli"], command: [...hosts["gemini-cli"].command, "--yolo"] },
    file: ".gemini/settings.json",
    shell: (command) => ({ name: "run_shell_command", input: { command } }),
  },
  opencode: { host: hosts.opencode, file: ".config/opencode/opencode.json", shell: (command) => ({ name: "bash", input: { command, description: "Print" } }) },
};
const FILES = { "project/data.txt": DATA, "project/all.sh": "cat data.txt", "project/part.sh": "head -c 3500 data.txt" };

/** So many large results, and then so many small ones. The rest of every second result that was cut is fetched. */
const reading = (player, large, small) => {
  let [made, cut] = [0, 0];
  return (_, latest) => {
    const rest = player.rest?.(latest);
    if (rest && cut++ % 2 === 0) return rest;
    made += 1;
    return made <= large + small && player.shell(made <= large ? "sh all.sh" : `echo ${made}`);
  };
};
const ordering = (host) => (step) => step < 8 && host.call("orders", "get_order", { id: `order-${1040 + step}` });
const sent = (api) => JSON.stringify(api.turns.at(-1).body);

/** For each lever: the script, and what must have changed in the requests. */
const cases = (player) => ({
  "compact-at": { script: () => reading(player, 26, 30), check: (before, after, summaries) => summaries > 0 && after.length < before.length },
  cache: { only: "claude-code", settings: { promptCacheTtl: "1h" }, script: () => reading(player, 3, 0), check: (before, after) => before.includes('"1h"') && !after.includes('"1h"') },
  limit: { script: () => reading(player, 6, 40), check: (before, after) => after.length < before.length - DATA.length },
  "unused-off": { only: "claude-code", script: () => reading(player, 0, 22), check: (before, after) => before.includes('"name":"Agent"') && !after.includes('"name":"Agent"') },
  "servers-off": { hasServers: true, script: ordering, check: (before, after) => before.includes("list_events") && !after.includes("list_events") },
  "mcp-tools": { hasServers: true, script: ordering, check: (before, after) => before.includes("list_shipments") && !after.includes("list_shipments") },
});

async function withPlayer(player, { hasServers, settings }, work) {
  const [host, mind] = [(hasServers && player.listing) || player.host, model()];
  const api = await mockApi(mind.answer);
  const files = { ...FILES, ...host.files(hasServers ? SERVERS : {}, api.url) };
  if (player === players["claude-code"]) files[player.file] = JSON.stringify({ permissions: { allow: ["mcp__orders"] }, ...settings });
  if (player === players["gemini-cli"]) files[player.file] = JSON.stringify({ ...JSON.parse(files[player.file]), security: { auth: { selectedType: "gemini-api-key" } } });
  await inHome(host, api, files, async ({ home, start, run }) => {
    const text = () => readFileSync(join(home, player.file), "utf8");
    const converse = async (script, ...flags) => {
      mind.play(script);
      await start(...host.command, ...flags);
      return sent(api);
    };
    await work({ host, home, run, text, converse, summaries: mind.summaries, json: async (...args) => JSON.parse(await run(...args, "--json")) });
  });
}

/** The advisor has to offer the lever by itself, and the saving has to lie in its range. */
const checkSaving = (name, lever, { script, check, ...setup }) =>
  withPlayer(players[name], setup, async ({ host, run, json, text, converse, summaries }) => {
    const before = await converse(script(host));
    const [bill, original] = [(await json("audit", "--yes")).total_usd, text()];
    const { actions } = await json("advise");
    const action = actions.find((it) => it.id.startsWith(`${name}.${lever}`));
    assert.ok(action, `only ${actions.map((it) => it.id)} are advised`);
    await run("apply", action.id, "--yes");
    const after = await converse(script(host));
    const saving = 2 * bill - (await json("audit")).total_usd;
    console.log(`| ${action.id} | ${[bill, action.low_usd, action.saves_usd, action.high_usd, saving].map((usd) => usd.toFixed(3)).join(" | ")} |`);
    assert.ok(check(before, after, summaries()), "the requests did not change as predicted");
    assert.ok(action.low_usd <= saving && saving <= action.high_usd, "the saving is out of its range");
    await run("undo", action.id, "--yes");
    assert.equal(text(), original);
  });

/** Changes that are named by hand, and a text that each takes out of the requests. */
const effects = {
  "claude-code": { "limit.shell+2000": "Rule 300" },
  codex: { "unused-off.tool:agents": "spawn_agent" },
  "gemini-cli": { "limit.tool+2000": "Rule 150", "unused-off.tool:agents": "<available_subagents>", "unused-off.tool:skills": "skill-creator", "servers-off.calendar": "list_events", "mcp-tools.orders/get_order": "list_shipments" },
  opencode: { "limit.tool+2000": "Rule 150", "unused-off.tool:task": '"name":"task"', "unused-off.tool:todowrite": '"name":"todowrite"', "servers-off.calendar": "list_events", "mcp-tools.orders/list_shipments": '"name":"orders_list_shipments"' },
};

const checkEffects = (name) =>
  withPlayer(players[name], { hasServers: true }, async ({ run, text, converse }) => {
    const changes = Object.entries(effects[name]);
    const [before, ids] = [await converse(reading({ shell: players[name].shell }, 1, 0)), changes.map(([id]) => `${name}.${id}`)];
    const original = text();
    await run("apply", ...ids, "--yes");
    const after = await converse(reading({ shell: players[name].shell }, 1, 0));
    assert.deepEqual(changes.map(([id, gone]) => [id, before.includes(gone), after.includes(gone)]), changes.map(([id]) => [id, true, false]));
    await run("undo", ...ids, "--yes");
    assert.equal(text(), original);
  });

/** It compacts only what came before its latest prompt. */
const checkGeminisCompaction = () =>
  withPlayer(players["gemini-cli"], {}, async ({ run, converse, summaries }) => {
    const large = (step) => step < 3 && { ...players["gemini-cli"].shell(`sh all.sh; echo ${step}`), usage: { promptTokenCount: 150_000 } };
    await converse(large);
    await converse(large, "--resume", "latest");
    assert.equal(summaries(), 0);
    await run("apply", "gemini-cli.compact-at.100000", "--yes");
    await converse(large, "--resume", "latest");
    assert.ok(summaries() > 0);
  });

/** A conversation was in the changed arm if its host compacted it. */
const checkTrial = (name, flags) =>
  withPlayer(players[name], {}, async ({ home, run, json, text, converse, summaries }) => {
    const [id, original, had] = [`${name}.compact-at.100000`, text(), [0, 0]];
    await run("apply", id, "--trial", "--yes");
    const large = { input_tokens: 120_000, output_tokens: 10, total_tokens: 120_010, cache_read_input_tokens: 0 };
    while (Math.min(...had) < 2) {
      // A start so soon after a draw is in neither arm.
      await new Promise((resolve) => setTimeout(resolve, 100));
      await converse((step) => step < 5 && { ...players[name].shell(`echo ${step}`), usage: step === 3 ? large : undefined }, ...flags);
      had[Math.sign(summaries())] += 1;
    }
    await run("undo", id, "--yes");
    await run("import");
    const { arms } = await json("trial");
    console.log(`${name}: the hosts had ${had.join(" and ")} conversations in the two arms`);
    assert.deepEqual(arms.map((arm) => arm.conversations), had);
    assert.ok(text() === original && !existsSync(join(home, ".codex/hooks.json")));
  });

const chosen = (...words) => process.argv.slice(2).every((word) => words.includes(word)) || process.argv.slice(2).every((word) => word in hosts) && process.argv.includes(words[0]);
async function attempt(words, check) {
  if (!chosen(...words)) return;
  await check().catch((error) => {
    console.error(`${words.join(" ")}: ${error.message}`);
    process.exitCode = 1;
  });
}

console.log("| Action | Bill | Low | Predicted | High | Saved |\n|---|--:|--:|--:|--:|--:|");
for (const name of ["claude-code", "codex"]) {
  for (const [lever, it] of Object.entries(cases(players[name])).filter(([, it]) => (it.only ?? name) === name)) {
    await attempt([name, lever], () => checkSaving(name, lever, it));
  }
}
for (const name of Object.keys(effects)) await attempt([name, "effects"], () => checkEffects(name));
await attempt(["gemini-cli", "compact-at"], checkGeminisCompaction);
await attempt(["claude-code", "trial"], () => checkTrial("claude-code", []));
await attempt(["codex", "trial"], () => checkTrial("codex", ["--dangerously-bypass-hook-trust"]));
