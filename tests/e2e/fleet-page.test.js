// The page on a fleet's ledger: pushed logs, a lean proxy and a trial.

import assert from "node:assert/strict";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { VIEWS, browse, number } from "./page.js";
import { connect, dashboard, eventually, json, npmServer, scratch } from "./support.js";

const token = (name) => `${name}-0123456789abcdef`;
const CALLERS = `
[[budgets]]
team = "search"
period = "month"
total_usd = 0.01
[teams.payments]
permissions = ["push"]
[teams.search]
permissions = ["push"]
[callers]
ann = { token = "${token("ann")}", team = "payments" }
bob = { token = "${token("bob")}", team = "search" }
cyd = { token = "${token("cyd")}", team = "search" }
lead = { token = "${token("lead")}", team = "search", permissions = ["observe"] }`;

/** In Claude Code's log. The turn at `jump` gets a large result, and the one after the next loses its cache. */
function log(home, id, times, jump) {
  const tools = ["mcp__tickets__export", "mcp__wiki__search"].map((name) => ({ name, description: "Does it. ".repeat(200), input_schema: {} }));
  const turns = times.flatMap((timestamp, place) => {
    const read = place === 0 || place === jump + 2 ? 0 : place > jump + 1 ? 40_000 : 20_000;
    const usage = { input_tokens: 0, cache_read_input_tokens: read, cache_creation_input_tokens: (place > jump ? 40_000 : 20_000) - read, output_tokens: 100 };
    const call = { type: "tool_use", id: `${id}-call`, name: tools[0].name, input: {} };
    const message = { id: `${id}-${place}`, model: "claude-sonnet-4-6", usage, content: place === jump ? [call] : [] };
    const result = place === jump ? [{ type: "tool_result", tool_use_id: call.id, content: " word".repeat(18_000) }] : "Go on.";
    return [{ type: "assistant", cwd: "/work/shop", requestRef: "r", uuid: message.id, timestamp, message }, { type: "user", timestamp, message: { content: result } }];
  });
  const rows = [{ type: "api-request-shape", shapeHash: "s", shape: { tools } }, { type: "api-request", id: "r", shapeHash: "s" }, ...turns];
  mkdirSync(join(home, ".claude/projects/shop"), { recursive: true });
  writeFileSync(join(home, `.claude/projects/shop/${id}.jsonl`), rows.map((row) => `${JSON.stringify({ ...row, sessionId: id })}\n`).join(""));
}

async function fleet(t) {
  const [central, ann, bob] = [scratch(t), scratch(t), scratch(t)];
  writeFileSync(join(central.home, "fleet.toml"), CALLERS);
  const origin = await dashboard(t, ["--config", join(central.home, "fleet.toml")], central.env);
  const minutes = (day, count) => Array.from({ length: count }, (_, minute) => `${day}T10:0${minute}:00Z`);
  log(ann.home, "usual", minutes("2026-06-02", 2));
  log(ann.home, "dear", minutes("2026-06-10", 6), 1);
  log(bob.home, "short", minutes("2026-06-11", 1));

  const config = join(bob.home, "ctxtax.toml");
  const server = `[servers.everything]\ncommand = ${JSON.stringify(process.execPath)}\nargs = [${JSON.stringify(npmServer("server-everything"))}]`;
  writeFileSync(config, `mode = "deferred"\n[trial]\nname = "lean-q1"\nprofile = "lean"\n[profiles.lean]\nfilter = true\n${server}`);
  const host = await connect(t, ["--config", config], bob.env);
  await host.listTools();
  log(bob.home, "in-the-trial", [new Date().toISOString()]);
  await host.callTool({ name: "call_tool", arguments: { name: "echo", arguments: { message: "hi" } } });
  await host.close();
  for (const [name, { env }] of Object.entries({ ann, bob })) json(["push", origin, "--import"], { ...env, CTXTAX_PUSH_TOKEN: token(name) });
  return { origin, env: central.env };
}

for (const [device, viewport] of Object.entries({ desktop: { width: 1280, height: 800 }, phone: { width: 340, height: 700 } })) {
  test(`from a dear week to its cause, by keyboard on a ${device}`, async (t) => {
    const { origin, env } = await fleet(t);
    const { page, complaints, show, figure, assertFits } = await browse(t, env, origin, { viewport, httpCredentials: { username: "", password: token("lead") } });
    const region = (name) => page.getByRole("region", { name, exact: true });
    const billIs = (...flags) => {
      const { total_usd } = json(["report", ...flags], env).cost;
      return eventually(async () => assert.ok(Math.abs(number(await figure("Whole bill")) - total_usd) < 0.005));
    };
    await billIs();
    assert.match(await region("Stopped reporting").innerText(), /cyd[^]*never/);
    assert.match(await region("Budgets").innerText(), /search[^]*over/);

    await page.getByLabel("From").fill("2026-06-01");
    await page.locator("[name=to]").fill("2026-06-30");
    await page.getByRole("button", { name: "Show" }).press("Enter");
    await billIs("--until", "2026-06");
    await page.getByRole("link", { name: "By week" }).press("Enter");
    await page.getByRole("link", { name: /^2026-W24/ }).press("Enter");
    await billIs("--since", "2026-W24", "--until", "2026-W24");
    await region("By team").getByRole("link", { name: "payments" }).press("Enter");
    await billIs("--since", "2026-W24", "--until", "2026-W24", "--team", "payments");
    assert.match(await region("By server").locator("tbody tr").first().innerText(), /tickets/);
    await assertFits("overview");

    await page.getByRole("link", { name: "dear", exact: true }).press("Enter");
    assert.match(await region("Causes").innerText(), /A lost cache[^]*export of tickets/);
    await page.getByRole("group", { name: "The tax of each turn" }).getByRole("link", { name: /^Turn 3/ }).press("Enter");
    await region("New in this turn").waitFor();
    assert.equal(new URL(page.url()).hash, "#conversation/dear?from=2026-06-08&to=2026-06-14&team=payments&of=ann&turn=3");
    await page.reload();
    assert.match(await region("New in this turn").innerText(), /export of tickets/);

    await page.getByRole("link", { name: "team: payments" }).press("Enter");
    await page.getByRole("link", { name: "short" }).waitFor();
    await show("trial");
    assert.equal(await figure("Verdict"), "Undecided");
    assert.match(await page.locator("main").innerText(), /not thereby as good/);
    assert.equal((await region("Arms").locator("td:nth-child(3)").allInnerTexts()).map(number).reduce((one, other) => one + other), 1);

    // The latest conversation with tools of a proxy's was lean, and the Meter starts from there.
    await show("meter");
    assert.ok(await page.getByRole("switch", { name: "Names only" }).isChecked());
    for (const view of VIEWS) {
      await show(view);
      await assertFits(view);
    }
    assert.deepEqual(complaints, []);
  });
}
