// Checks the bill and its parts against real hosts: Claude Code's own cost, and what the mock API received.
// Start it with run.sh.

import assert from "node:assert/strict";

import { inHome, tokens } from "./home.js";
import { hosts } from "./hosts.js";
import { mockApi } from "./mock-api.js";

const MODEL = "claude-opus-5";
const USAGE = { input_tokens: 10_000, cache_read_input_tokens: 100_000, output_tokens: 2000 };
const answer = (more) => ({ text: "Done.", model: MODEL, usage: { ...USAGE, ...more } });
const iteration = (type, more) => ({ type, cache_creation_input_tokens: 0, ...USAGE, ...more });

/** Each has the model's steps, and the host's starts with the flags of each. */
const costs = {
  "fast mode": { steps: [answer({ speed: "fast" })] },
  "a region": { steps: [answer({ inference_geo: "us" })] },
  "an advisor": {
    steps: [answer({ iterations: [iteration("message"), iteration("advisor_message", { model: "claude-opus-5-6", input_tokens: 110_000, cache_read_input_tokens: 0 })] })],
  },
  "a web search": {
    steps: [
      { ...answer(), text: undefined, name: "WebSearch", input: { query: "tax" } },
      answer({ cache_read_input_tokens: 0, server_tool_use: { web_search_requests: 8 } }),
      answer(),
    ],
  },
  "a fork": { steps: [answer(), answer({ input_tokens: 11_000 })], starts: [[], ["--continue", "--fork-session"]] },
};

const fromTap = async (run) => JSON.parse(await run("report", "--json"));
const fromLogs = async (run) => JSON.parse(await run("audit", "--json", "--ledger", "logs-only.sqlite"));

async function checkCost(name, { steps, starts = [[]] }) {
  const [host, api] = [hosts["claude-code"], await mockApi(steps)];
  await inHome(host, api, { "project/README": "" }, async ({ run }) => {
    let own;
    for (const flags of starts) {
      const output = await run("run", "--", ...host.command, "--model", MODEL, "--allowedTools", "WebSearch", "--output-format", "json", ...flags);
      own = JSON.parse(output).total_cost_usd;
    }
    const bills = [(await fromTap(run)).cost.total_usd, (await fromLogs(run)).total_usd, JSON.parse(await run("audit", "--json")).total_usd];
    console.log(`| ${name} | ${[own, ...bills].map((usd) => usd?.toFixed(4)).join(" | ")} |`);
    assert.equal(api.turns.length, steps.length);
    bills.forEach((usd) => assert.ok(Math.abs(usd - own) < 1e-6, `${name}: ${usd} is not ${own}`));
  });
}

const prose = (subject, lines) => Array.from({ length: lines }, (_, line) => `Rule ${line}: check the ${subject} before you change it, and say what you found.\n`).join("");
const [MEMORY, DATA] = [prose("build", 120), prose("ledger", 150)];
const SKILL = `---\nname: triage\ndescription: ${prose("queue", 1)}---\n${prose("ticket", 80)}`;
const texts = (content) => (typeof content === "string" ? [content] : (content ?? []).flatMap((block) => texts(block.text ?? block.content ?? block.output ?? [])));
const definition = ({ name, description, input_schema, parameters, tools }) =>
  tools ? tools.map(definition).join("") : JSON.stringify({ name, description, input_schema, parameters });

/** What a request holds of the largest kinds, and in all, counted without ctxtax. */
function received(body) {
  const items = body.messages ?? body.input;
  const tools = [...(body.tools ?? []), ...items.flatMap((item) => item.tools ?? [])].filter((tool) => !tool.defer_loading);
  const system = body.system ? texts(body.system).slice(1) : texts(body.instructions ?? items.find((item) => item.role === "developer" && item.content).content).slice(0, 1);
  const [said, count] = [texts(items), (all) => all.reduce((sum, text) => sum + tokens(text), 0)];
  const results = items.flatMap((item) => (Array.isArray(item.content) ? item.content : item)).filter((it) => /tool_result|_output$/.test(it.type));
  const kinds = {
    definition: count(tools.map(definition)),
    system: count(system),
    memory: said.some((text) => text.includes(MEMORY.trim())) ? tokens(MEMORY) : 0,
    result: count(texts(results)),
  };
  return { kinds, all: kinds.definition + count(said) + (body.system || body.instructions ? kinds.system : 0) };
}

const readers = {
  "claude-code": { files: { "project/CLAUDE.md": MEMORY, ".claude/skills/triage/SKILL.md": SKILL }, read: { name: "Bash", input: { command: "cat data.txt" }, model: "claude-opus-5-6" } },
  codex: {
    files: { "project/AGENTS.md": MEMORY, ".codex/skills/triage/SKILL.md": SKILL },
    flags: ["--dangerously-bypass-approvals-and-sandbox"],
    read: { item: { type: "custom_tool_call", name: "exec", input: 'text((await tools.exec_command({cmd: "cat data.txt"})).output)' } },
  },
};

async function checkParts(id, { files, read, flags = [] }) {
  const [host, api] = [hosts[id], await mockApi([read, read, { text: "Done.", model: read.model }], (text) => received(JSON.parse(text)).all)];
  await inHome(host, api, { ...files, "project/data.txt": DATA }, async ({ run }) => {
    await run("run", "--host", id, "--", ...host.command, ...flags);
    const views = [await fromTap(run), await fromLogs(run)];
    for (const kind of ["definition", "system", "memory", "result"]) {
      const sent = api.turns.reduce((sum, turn) => sum + received(turn.body).kinds[kind], 0);
      const booked = views.map((view) => view.by_part.filter((it) => it.kind === kind).reduce((sum, it) => sum + it.tokens, 0));
      console.log(`| ${id} | ${kind} | ${sent} | ${booked.join(" | ")} |`);
      if (booked.some((it) => !(Math.abs(it / sent - 1) <= 0.15))) process.exitCode = 1;
    }
  });
}

const chosen = (id) => process.argv.length === 2 || process.argv.includes(id);
console.log("| Case | Claude Code's own cost | Tap | Logs | Both |\n|---|--:|--:|--:|--:|");
for (const [name, cost] of Object.entries(chosen("claude-code") ? costs : {})) {
  await checkCost(name, cost).catch((error) => {
    console.error(error.message);
    process.exitCode = 1;
  });
}
console.log("\n| Host | Kind | Received | Tap | Logs |\n|---|---|--:|--:|--:|");
for (const [id, reader] of Object.entries(readers).filter(([id]) => chosen(id))) await checkParts(id, reader);
