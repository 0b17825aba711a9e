// The page on a fleet's ledger in PostgreSQL: pushed logs, a lean proxy and a trial.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { turnsFrom, writeLog } from "./claude-log.js";
import { DEVICES, assertShows, browse, number } from "./page.js";
import { startPostgres } from "./postgres.js";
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

const TOOLS = ["mcp__tickets__export", "mcp__wiki__search"];
const log = (home, id, start, count, of = () => ({})) => writeLog(home, id, turnsFrom(start, count, (place) => ({ tools: place === 0 && TOOLS, ...of(place) })));

async function fleet(t) {
  const [central, ann, bob] = [scratch(t), scratch(t), scratch(t)];
  central.env.CTXTAX_LEDGER = (await startPostgres(t)).verified();
  writeFileSync(join(central.home, "fleet.toml"), CALLERS);
  const origin = await dashboard(t, ["--config", join(central.home, "fleet.toml")], central.env);
  log(ann.home, "usual", "2026-06-01T10:00:00Z", 2);
  log(ann.home, "dear", "2026-06-10T10:00:00Z", 6, (place) => ({ calls: place === 1 ? [[TOOLS[0], 18_000]] : [], isLost: place === 3 }));
  log(bob.home, "long", "2026-06-04T10:00:00Z", 20);
  log(bob.home, "short", "2026-06-11T10:00:00Z", 1);

  const config = join(bob.home, "ctxtax.toml");
  const server = `[servers.everything]\ncommand = ${JSON.stringify(process.execPath)}\nargs = [${JSON.stringify(npmServer("server-everything"))}]`;
  writeFileSync(config, `mode = "deferred"\n[trial]\nname = "lean-q1"\nprofile = "lean"\n[profiles.lean]\nfilter = true\n${server}`);
  const host = await connect(t, ["--config", config], bob.env);
  await host.listTools();
  log(bob.home, "in-the-trial", Date.now(), 1);
  await host.callTool({ name: "call_tool", arguments: { name: "echo", arguments: { message: "hi" } } });
  await host.close();
  for (const [name, { env }] of Object.entries({ ann, bob })) json(["push", origin, "--import"], { ...env, CTXTAX_PUSH_TOKEN: token(name) });
  return { origin, env: central.env };
}

for (const [device, viewport] of Object.entries(DEVICES)) {
  test(`from a dear week to its cause, by keyboard on a ${device}`, async (t) => {
    const { origin, env } = await fleet(t);
    const { page, complaints, show, settled, figure, region, rows, assertFits, sweep } = await browse(t, env, origin, { viewport, httpCredentials: { username: "", password: token("lead") } });
    const bill = (...flags) => json(["report", ...flags], env).cost.total_usd;
    const billIs = async (...flags) => {
      const usd = bill(...flags);
      await eventually(async () => assertShows(await figure("Whole bill"), usd));
      await settled();
    };
    await billIs();
    assert.match(await region("Stopped reporting").innerText(), /cyd[^]*never/);
    assert.match(await region("Budgets").innerText(), /search[^]*over/);

    await page.getByRole("textbox", { name: "From" }).fill("2026-06-01");
    await page.locator("[name=to]").fill("2026-06-30");
    await page.getByRole("button", { name: "Show", exact: true }).press("Enter");
    await billIs("--until", "2026-06");
    await page.getByRole("link", { name: "By week" }).press("Enter");
    await page.getByRole("link", { name: "Show only this week" }).waitFor();
    await settled();
    const trend = page.getByRole("slider", { name: "The bill over time" });
    await trend.press("End");
    assert.match(await trend.getAttribute("aria-valuetext"), /^2026-W27.*partial week/);
    for (const key of ["Home", "ArrowRight", "Enter"]) await page.keyboard.press(key);
    await billIs("--since", "2026-W24", "--until", "2026-W24");

    // One team's rise and the other's fall do not hide in the change of the whole.
    const change = (team) => ["2026-W24", "2026-W23"].map((week) => bill("--since", week, "--until", week, "--team", team)).reduce((now, before) => 100 * (now / before - 1));
    const changes = [["payments", `+${change("payments").toFixed(1)}%`], ["search", `${change("search").toFixed(1)}%`]];
    await eventually(async () => assert.deepEqual((await rows("By team")).map((row) => [row[0], row[4]]), changes));
    assert.equal(await region("By team").getByRole("img").count(), 2);
    await region("By team").getByRole("link", { name: "payments" }).press("Enter");
    await billIs("--since", "2026-W24", "--until", "2026-W24", "--team", "payments");
    assert.match(await region("By server").locator("tbody tr").first().innerText(), /tickets/);
    await assertFits("overview");

    await page.getByRole("link", { name: "dear", exact: true }).press("Enter");
    await region("Dearest parts").getByRole("row", { name: "results of tickets/export" }).getByRole("button", { name: "Turn 3" }).press("Enter");
    await region("Added").waitFor();
    assert.equal(new URL(page.url()).hash, "#conversation/dear?from=2026-06-08&to=2026-06-14&team=payments&of=ann&turn=3");
    await page.reload();
    assert.match(await region("Added").innerText(), /results of tickets\/export/);
    await page.getByRole("slider", { name: "The context of each turn" }).press("ArrowRight");
    await page.locator("strong", { hasText: "It lost its cache" }).waitFor();
    await assertFits("conversation");

    await page.getByRole("link", { name: "team: payments" }).press("Enter");
    await page.getByRole("link", { name: "short" }).waitFor();
    await show("trial");
    assert.equal(await figure("Verdict"), "Undecided");
    assert.match(new URL(page.url()).hash, /trial=lean-q1/);
    assert.match(await page.locator("main").innerText(), /not thereby as good/);
    assert.equal((await region("Arms").locator("td:nth-child(3)").allInnerTexts()).map(number).reduce((one, other) => one + other), 1);
    if (device === "desktop") await sweep();
    assert.deepEqual(complaints, []);
  });
}
