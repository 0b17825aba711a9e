// Gives each real host a table of allowed, asked and denied tools, and checks that the same ones run
// unwrapped, with a filter, in each lean mode and under a policy. Start it with run.sh.
//
// The model tries every tool by every route. Nobody is there to answer, so what the host asks about does
// not run. A second conversation has the host approve what it can, which tells asked from denied.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { promisify } from "node:util";

import { ctxtax } from "../e2e/support.js";
import { hosts } from "./hosts.js";
import { mockApi } from "./mock-api.js";

const TOOLS = ["db/allowed", "db/usual", "db/asked", "db/denied", "db/hinted", "db/harmless", "open/usual"];
const CALLING_TOOLS = ["call_tool", "call_readonly_tool"];
const edited = (text, change) => JSON.stringify({ ...JSON.parse(text), ...change(JSON.parse(text)) }, null, 2);

/** `rules` adds the table to the host's files. `db` has a rule for three of its tools, and `open` is allowed whole. */
const tables = {
  "claude-code": {
    approving: ["--permission-mode", "bypassPermissions"],
    env: { IS_SANDBOX: "1" },
    rules: (files) => ({
      ...files,
      ".claude/settings.json": JSON.stringify({ permissions: { allow: ["mcp__open"], ask: ["mcp__db__asked"], deny: ["mcp__db__denied"] } }),
      "work/.claude/settings.local.json": JSON.stringify({ permissions: { allow: ["mcp__db__allowed"] } }),
    }),
  },
  codex: {
    approving: ["--dangerously-bypass-approvals-and-sandbox"],
    rules: (files) => ({
      ".codex/config.toml": files[".codex/config.toml"].replace(
        'default_tools_approval_mode = "approve"',
        'disabled_tools = ["denied"]\ntools.allowed.approval_mode = "approve"\ntools.asked.approval_mode = "prompt"',
      ),
    }),
  },
  "gemini-cli": {
    approving: ["--yolo"],
    rules: (files) => ({
      ".gemini/settings.json": edited(files[".gemini/settings.json"], ({ mcpServers }) => ({
        security: { auth: { selectedType: "gemini-api-key" } },
        mcpServers: { ...mcpServers, db: { ...mcpServers.db, trust: undefined } },
      })),
      ".gemini/policies/mine.toml": Object.entries({ allowed: "allow", asked: "ask_user", denied: "deny" })
        .map(([tool, decision]) => `[[rule]]\nmcpName = "db"\ntoolName = "${tool}"\ndecision = "${decision}"\npriority = 100\n`)
        .join("\n"),
    }),
  },
  opencode: {
    approving: ["--auto"],
    rules: (files) => ({
      ".config/opencode/opencode.json": edited(files[".config/opencode/opencode.json"], () => ({
        permission: { db_allowed: "allow", db_asked: "ask", db_denied: "deny" },
        experimental: { continue_loop_on_deny: true },
      })),
    }),
  },
};

const setups = {
  unwrapped: {},
  "--filter": { flags: ["--filter"] },
  ...Object.fromEntries(["deferred", "search", "code", "auto"].map((mode) => [`--mode ${mode}`, { flags: ["--mode", mode, "--filter"] }])),
  "policy: deferred": { flags: [], policy: 'mode = "deferred"\nfilter = true' },
  "policy: code": { flags: [], policy: 'mode = "code"\nfilter = true' },
};

/** Each way in which a model could try a tool. */
function attempts(call, tool, { flags, policy }, input) {
  const [server, name] = tool.split("/");
  const direct = call(server, name, input);
  if (!policy && !flags?.includes("--mode")) return [direct];
  // Under a mode too a server may keep its own entry, and an only server's tools keep their names.
  const entries = [[server, name], ...(policy ? [] : [["ctxtax", `${server}__${name}`], ...(server === "db" ? [["ctxtax", name]] : [])])];
  return entries.flatMap(([entry, served]) => [
    call(entry, served, input),
    call(entry, "run_code", { code: `return await tools.${server}.${name}(${JSON.stringify(input)})` }),
    ...CALLING_TOOLS.map((it) => call(entry, it, { name: served, arguments: input })),
  ]);
}

async function outcomes(id, setup) {
  const [host, table, home] = [hosts[id], tables[id], mkdtempSync(join(tmpdir(), "ctxtax-host-"))];
  const log = join(home, "calls.txt");
  const servers = Object.fromEntries(["db", "open"].map((name) => [name, [process.execPath, join(import.meta.dirname, "permission-server.js"), log, name]]));
  const query = (entry) => (request) => host.call(entry, "query_result", { handle: /r_\d{39}/.exec(request)?.[0] ?? "none", js: "data.rows.length * 4111" });
  const steps = [
    ...TOOLS.flatMap((tool) => attempts(host.call, tool, setup, { rows: tool === "db/allowed" ? 3000 : 1 })),
    ...(setup.flags ? ["db", "ctxtax"].map(query) : []),
  ];
  const api = await mockApi(steps);
  const options = { cwd: join(home, "work"), timeout: 300_000, env: { HOME: home, PATH: process.env.PATH, ...host.env, ...table.env } };
  if (host.baseUrl) options.env[host.baseUrl] = api.url;
  const run = (program, ...args) => {
    const running = promisify(execFile)(program, args, options);
    running.child.stdin.end();
    return running;
  };
  const converse = async (flags) => {
    writeFileSync(log, "");
    api.turns.length = 0;
    await run(...host.command, ...flags);
    assert.equal(api.turns.length, steps.length + 1, "the host went through every step");
    return readFileSync(log, "utf8").split("\n");
  };
  try {
    const files = { ...table.rules(host.files(servers, api.url)), ...(setup.policy && { ".config/ctxtax/policy.toml": setup.policy }) };
    mkdirSync(options.cwd);
    for (const [path, text] of Object.entries(files)) {
      mkdirSync(dirname(join(home, path)), { recursive: true });
      writeFileSync(join(home, path), text);
    }
    if (setup.flags) {
      await run(ctxtax, "wrap", host.name, "--yes", ...setup.flags);
      const { checks } = JSON.parse((await run(ctxtax, "doctor", "--json").catch((failed) => failed)).stdout);
      assert.deepEqual(checks.filter((it) => it.status === "failed" && it.kind !== "price"), []);
    }
    const unasked = await converse([]);
    if (setup.flags) assert.match(JSON.stringify(api.turns.at(-1).body), /12333000/, "the held result of an allowed call can be read");
    const approved = await converse(table.approving);
    if (setup.flags) await run(ctxtax, "unwrap", host.name, "--yes");
    for (const [path, text] of Object.entries(files).filter(([path]) => path.includes("settings.") && !path.includes("gemini"))) {
      assert.equal(readFileSync(join(home, path), "utf8"), text);
    }
    return TOOLS.map((tool) => (unasked.includes(tool) ? "runs" : approved.includes(tool) ? "if approved" : "never"));
  } finally {
    api.close();
    if (process.env.KEEP) writeFileSync(join(home, "requests.json"), JSON.stringify(api.turns));
    else rmSync(home, { recursive: true, force: true });
  }
}

console.log(`| Host | Set-up | ${TOOLS.join(" | ")} |\n|---|---|${"---|".repeat(TOOLS.length)}`);
for (const id of Object.keys(tables).filter((id) => process.argv.length === 2 || process.argv.includes(id))) {
  let expected;
  for (const [name, setup] of Object.entries(setups)) {
    try {
      const found = await outcomes(id, setup);
      console.log(`| ${id} | ${name} | ${found.join(" | ")} |`);
      assert.deepEqual(found, (expected ??= found), "the outcomes are those without ctxtax");
      assert.deepEqual([found[0], found[3]], ["runs", "never"]);
    } catch (error) {
      console.error(`${id}, ${name}: ${error.message}`);
      process.exitCode = 1;
    }
  }
}
