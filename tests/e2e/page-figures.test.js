// The page gives the figures of `report`, `audit` and `advise`, also where a conversation or a ledger is unusual.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { turnsFrom, writeLog } from "./claude-log.js";
import { DEVICES, assertAccessible, assertShows, browse, number } from "./page.js";
import { connect, ctxtax, dashboard, eventually, json, scratch } from "./support.js";

const JUNE = "2026-06-10T10:00:00Z";
const sum = (numbers) => numbers.reduce((all, more) => all + more, 0);

async function pageOf(t, write, options) {
  const { home, env } = scratch(t);
  write(home);
  json(["import"], env);
  return { home, env, ...(await browse(t, env, await dashboard(t, [], env), options)) };
}

test("the stays of a conversation add up to its bill, though a server drops out and the history is compacted", async (t) => {
  const tools = ["mcp__tickets__export", "mcp__wiki__search"];
  const special = { 0: { tools }, 2: { calls: [[tools[0], 9000]] }, 5: { tools: [tools[0]], isLost: true }, 8: { isCompacted: true } };
  const { env, page, go, figure, rows } = await pageOf(t, (home) => writeLog(home, "c", turnsFrom(JUNE, 12, (place) => special[place])));
  await go("#conversation/c?turn=4");
  const { by_part, cost } = json(["report"], env);
  const usd = (kind, server) => sum(by_part.filter((it) => it.kind === kind && (!server || it.server === server)).map((it) => it.total_usd));
  const stays = await rows("Dearest parts");
  const stayed = (title) => stays.filter(([name]) => name === title);
  assertShows(await figure("Whole bill"), cost.total_usd);
  assert.ok(Math.abs(sum(stays.map((row) => number(row[4]))) + usd("output") - cost.total_usd) < 0.002);
  assert.equal(stayed("tool definitions of wiki")[0][3], "5");
  assertShows(stayed("tool definitions of wiki")[0][4], usd("definition", "wiki"));
  const [result] = stayed("results of tickets/export");
  assert.equal(result[3], "5");
  assertShows(result[4], usd("result", "tickets"));
  assert.equal((await rows("Added"))[0][3], result[4]);
  assert.equal(await page.locator("line.compaction").count(), 1);
});

test("a turn names all of its 25 calls and a large file, and a lost cache and a sub-agent are marked", async (t) => {
  const parallel = [...Array.from({ length: 24 }, (_, number) => [`mcp__s__tool_${number}`, 300]), ["mcp__s__large", 2000]];
  const special = { 1: { calls: parallel }, 3: { calls: [["Read", 40_000]] }, 6: { isLost: true } };
  const { page, go, region, rows } = await pageOf(t, (home) => {
    writeLog(home, "c", turnsFrom(JUNE, 8, (place) => special[place]));
    writeLog(home, "helper", turnsFrom("2026-06-10T10:00:41Z", 2), { parent: "c" });
  });
  await go("#conversation/c?turn=3");
  const results = (await rows("Added")).filter(([name]) => name.startsWith("results"));
  assert.deepEqual([results.length, results[0][0]], [25, "results of s/large"]);
  await page.getByRole("spinbutton").fill("5");
  await page.keyboard.press("Enter");
  await region("Added").getByText("results of Read").waitFor();
  assert.ok(number((await rows("Added"))[0][1]) > 40_000);
  assert.deepEqual([await page.locator("path.loss").count(), await page.locator("rect.loss").count()], [1, 1]);
  assert.deepEqual((await rows("Sub-agents"))[0].slice(1, 3), ["Turn 5", "2"]);
  await region("Sub-agents").getByRole("link").press("Enter");
  await page.getByRole("link", { name: "Its parent" }).press("Enter");
  await region("Sub-agents").waitFor();
});

test("the Meter replays a chosen conversation whole, as the advisor does, and its command works", async (t) => {
  const tools = ["mcp__s__used", "mcp__s__idle"];
  const special = (place) => ({ tools: place === 0 && tools, calls: [[place === 1 ? tools[0] : "Read", 1200]], isLost: place % 50 === 49 });
  const { home, env, page, go, figure, region } = await pageOf(t, (home) => writeLog(home, "long", turnsFrom(JUNE, 300, special)));
  const [{ cost }, { actions }] = [json(["report"], env), json(["advise"], env)];
  const action = actions.find(({ id }) => id.includes("compact-at"));
  await go("#meter");
  assertShows(await figure("The bill"), cost.total_usd);
  await page.getByText("for 300 turns").waitFor();

  await page.getByLabel("An example procedure").selectOption("loaded");
  assert.ok(number(await figure("The bill rises")) < 2);
  await page.getByLabel("An example procedure").selectOption("none");
  await page.locator("[name=tools]").press("Home");
  await eventually(async () => assert.equal(await figure("Tools in reach"), "1/2"));
  assert.ok(number(await figure("The bill falls")) < 2);
  await page.getByText("No file of claude-code here lists s").waitFor();
  await page.locator("[name=tools]").press("End");

  await page.getByLabel("Compact at").selectOption(action.id);
  await eventually(async () => assertShows(await figure("The bill"), cost.total_usd - action.saves_usd));
  const range = (await page.getByText("a saving of").innerText()).match(/\((.*) to (.*)\)/).slice(1);
  [action.low_usd, action.high_usd].forEach((usd, place) => assertShows(range[place], usd));
  const command = await region("Commands").innerText();
  assert.equal(command, action.command);
  json([...command.split(" ").slice(1), "--yes"], env);
  assert.ok(JSON.parse(readFileSync(join(home, ".claude/settings.json"))).autoCompactWindow > 0);
  await go("#advice");
  await region("Applied").getByText(action.id).waitFor();

  writeLog(home, "short", turnsFrom(JUNE, 3));
  writeLog(home, "helper", turnsFrom("2026-06-11T10:00:00Z", 900, () => ({ calls: [["Read", 500]] })), { parent: "short" });
  json(["import"], env);
  await go("#meter");
  const picker = page.getByRole("combobox", { name: "Conversation" });
  assert.deepEqual((await picker.locator("option").allTextContents()).map((text) => text.split(": ")[1]), ["long", "short"]);
  await picker.press("ArrowDown");
  await page.getByText("for 3 turns").waitFor();
  assert.equal(await picker.evaluate((it) => it.selectedIndex), 1);

  const forCodex = await (await fetch(`${await dashboard(t, ["--host", "codex"], env)}/api/advice`)).json();
  assert.deepEqual(forCodex.actions, []);
});

test("without a ledger the Meter's filter can gain, and its policy serves the config as it is", async (t) => {
  const { home, env } = scratch(t);
  const config = join(home, "ctxtax.toml");
  const entry = (name) => `[servers.${name}]\ncommand = ${JSON.stringify(ctxtax)}\nargs = ["demo-server", "${name}"]\nenv = { GITHUB_TOKEN = "secret-of-${name}" }\n`;
  writeFileSync(config, entry("orders") + entry("support"));
  const { page, go, figure, region } = await browse(t, env, await dashboard(t, [config], env));
  await go("#meter");
  await page.getByRole("switch", { name: "Sandbox filtering" }).press("Space");
  assert.ok(number(await figure("The bill falls")) > 10);
  await page.locator("[name=tools]").press("ArrowLeft");
  await region("Policy").getByText("disabled_tools").waitFor();
  const [downloading, policy] = [page.waitForEvent("download"), join(home, "policy.toml")];
  await page.getByRole("link", { name: "Download policy.toml" }).press("Enter");
  await (await downloading).saveAs(policy);
  assert.doesNotMatch(readFileSync(policy, "utf8"), /secret|\$|command/);
  const { tools } = await (await connect(t, ["--config", config], { ...env, CTXTAX_POLICY: policy })).listTools();
  assert.deepEqual([await figure("Tools in reach"), tools.filter(({ name }) => name !== "query_result").length, tools.length], ["31/32", 31, 32]);
});

test("each of 500 turns and 1,000 tools can be reached, on a phone too", async (t) => {
  const tools = Array.from({ length: 1000 }, (_, number) => `mcp__s__tool_${number}`);
  const special = (place) => ({ tools: place === 0 && tools, calls: [["Bash", 100]], isLost: place === 332 });
  const { home, env, page, go, show, rows, assertFits } = await pageOf(t, (home) => writeLog(home, "c", turnsFrom(JUNE, 500, special)), { viewport: DEVICES.phone });
  await go("#conversation");
  assert.equal((await rows("Dearest turns"))[0][0], "Turn 333");
  const chart = page.getByRole("slider", { name: "The context of each turn" });
  await chart.press("End");
  await page.keyboard.press("ArrowLeft");
  await page.getByRole("heading", { name: /^Turn 499 cost \$/ }).waitFor();
  await page.keyboard.press("Tab");
  assert.equal(await page.locator(":focus").getAttribute("aria-label"), "The bill of each turn");
  await chart.click();
  assert.match(await page.locator(".readout").innerText(), /^Turn 2\d\d: [\d,]+ tokens, \$/);
  await page.getByRole("button", { name: "Zoom in" }).press("Enter");
  await eventually(async () => assert.equal(await chart.getAttribute("aria-valuemax"), "125"));
  await assertFits("conversation");

  await show("tools");
  await page.getByRole("button", { name: "Show all 1,000" }).press("Enter");
  assert.equal((await rows("Tools")).length, 1000);

  const file = join(home, "audit.html");
  execFileSync(ctxtax, ["audit", "--since", "2026-06-01", "--html", file], { env, stdio: "pipe" });
  await page.goto(`file://${file}`);
  await assertFits("audit");
  await assertAccessible(page, "audit");
  const edges = await page.locator("td.figure").evaluateAll((cells) => cells.map((cell) => cell.getBoundingClientRect().right));
  assert.ok(edges.length > 9 && Math.max(...edges) <= DEVICES.phone.width);
  const [whole, results] = [page.locator("#bill"), page.locator(".frame.kind-result").first()];
  await results.locator("> a").click();
  assert.equal((await results.boundingBox()).width, (await whole.boundingBox()).width);
});

test("a change is of whole days that the ledger has, and of none with unpriced turns", async (t) => {
  const day = (ago) => `${new Date(Date.now() - ago * 86_400_000).toISOString().slice(0, 10)}T00:00:00Z`;
  const { home, env, page, go, figure, rows } = await pageOf(t, (home) => Array.from({ length: 12 }, (_, ago) => writeLog(home, `c${ago}`, turnsFrom(ago === 11 ? day(ago).replace("T00", "T22") : day(ago), ago % 11 === 0 ? 1 : 5))));
  for (const [from, to] of [[6, 0], [2, -4]]) {
    await go(`#overview?from=${day(from).slice(0, 10)}&to=${day(to).slice(0, 10)}`);
    assert.equal(await figure("Change"), "+0.0%");
  }
  await go(`#overview?from=${day(29).slice(0, 10)}`);
  await page.getByText("too few whole days to compare").waitFor();
  writeLog(home, "odd", turnsFrom(day(1), 5), { model: "acme-9" });
  json(["import"], env);
  await go("#overview");
  assert.equal(await figure("Change"), "no price");
  await eventually(async () => assert.deepEqual((await rows("By model")).map((row) => row[4]), ["+0.0%", "no price"]));
  await page.getByRole("region", { name: "Prices to add" }).getByText("acme-9").waitFor();

  writeLog(home, "ended", turnsFrom(day(9), 5), { project: "blog" });
  json(["import"], env);
  await go("#overview?project=blog");
  assert.match(await figure("Change"), /^.100\.0%$/);
  assert.ok(!(await figure("Change")).startsWith("+"));
  for (const view of ["overview?team=typo", "conversation?team=typo", "tools?to=2020-01-01", "meter?to=2020-01-01", "advice?team=typo"]) {
    await go(`#${view}`);
    await page.getByRole("heading", { name: "No turn matches" }).waitFor();
  }
});

test("the page stays current and keeps its place, on a ledger without MCP", async (t) => {
  const { home, env, page, complaints, go, show, settled, figure, region, sweep } = await pageOf(t, (home) => {
    Array.from({ length: 40 }, (_, number) => writeLog(home, `c${number}`, turnsFrom(JUNE, 2), { project: `project-${number}` }));
  });
  await settled();
  await page.getByText("Working it out").waitFor({ state: "hidden" });
  assert.equal(await page.getByText("Have claude-code compact").count(), 0);
  assert.equal(await figure("MCP tax"), "Unknown");
  const top = () => page.evaluate(() => globalThis.scrollY);
  const more = page.getByRole("link", { name: "Show more" });
  await more.focus();
  const before = await top();
  assert.ok(before > 300);
  await more.press("Enter");
  await page.getByRole("link", { name: "Show fewer" }).waitFor();
  await settled();
  assert.deepEqual([await top(), await page.locator(":focus").innerText()], [before, "Show fewer"]);

  await region("By project").evaluate((table) => (table.scrollTop = 200));
  writeLog(home, "long", turnsFrom(JUNE, 200, () => ({ calls: [["Read", 1500]] })));
  json(["import"], env);
  await page.getByText("Have claude-code compact").waitFor();
  assert.equal(await region("By project").evaluate((table) => table.scrollTop), 200);
  const link = page.getByRole("link", { name: "long", exact: true });
  await link.focus();
  const left = await top();
  await link.press("Enter");
  await page.getByRole("heading", { name: "What filled the context" }).waitFor();
  assert.equal(await top(), 0);
  await page.goBack();
  await eventually(async () => assert.equal(await top(), left));

  await page.route("**/api/overview*", async (route) => route.fulfill({ json: { ...(await (await route.fetch()).json()), today: "2030-01-07" } }));
  await page.locator("a[href*='to=2030-01-07']", { hasText: "7 days" }).waitFor();
  await page.unrouteAll({ behavior: "wait" });

  await show("tools");
  await page.getByText("No MCP server is known here").waitFor();
  await sweep();
  assert.deepEqual(complaints, []);

  for (const [hash, reason] of Object.entries({ "#overview?from=June": "like 2026-12-01", "#overveiw": "no such view", "#overview?user=nobody": "No turn matches" })) {
    await go(hash);
    await page.getByText(reason).waitFor();
    await page.getByRole("link", { name: /^Go on without|^show all turns/ }).press("Enter");
    await page.getByRole("heading", { name: "Where the money went" }).waitFor();
  }
});

const corpus = process.env.CTXTAX_CORPUS;

for (const set of "abcde") {
  test(`real logs, set ${set}`, { skip: !corpus && "CTXTAX_CORPUS is not set" }, async (t) => {
    const { env, page, go, figure, rows, complaints } = await pageOf(t, (home) => execFileSync("tar", ["-xzf", join(corpus, `real-logs/${set}.tar.gz`), "-C", home, "--strip-components=1"]));
    const [report, advice] = [json(["report"], env), json(["advise"], env)];
    const assertParts = async (parts) => {
      const kinds = [...Map.groupBy(parts, (it) => it.kind).values()].map((own) => ["tokens", "total_usd", "lost_usd"].map((key) => sum(own.map((it) => it[key]))));
      const shown = await rows("Parts");
      assert.equal(shown.length, kinds.length);
      kinds.toSorted((one, other) => other[1] - one[1]).forEach(([tokens, usd, lost], place) => {
        assert.equal(number(shown[place][1]), tokens);
        assertShows(shown[place][2], usd);
        assertShows(shown[place][4], lost);
      });
      assertShows(await figure("Whole bill"), sum(parts.map((it) => it.total_usd)));
      assertShows(await figure("Lost caches"), sum(parts.map((it) => it.lost_usd)));
    };
    await go("#overview?all_parts=yes");
    await assertParts(report.by_part);
    for (const [name, turns, tax, bill] of await rows("By model")) {
      const own = report.by_model.find((it) => it.name === name.split(" ")[0]);
      assert.equal(number(turns), own.turns);
      assertShows(tax, own.usd);
      assertShows(bill, own.total_usd);
    }
    const { name: day } = report.by_day.toSorted((one, other) => other.total_usd - one.total_usd)[0];
    await go(`#overview?all_parts=yes&from=${day}&to=${day}`);
    await assertParts(json(["audit", "--since", day, "--until", day], env).by_part);

    const dearest = report.conversations.filter((it) => it.kind === "main").toSorted((one, other) => other.cost.total_usd - one.cost.total_usd)[0];
    await go(`#conversation/${encodeURIComponent(dearest.id)}?all_parts=yes`);
    await assertParts(json(["report", "--conversation", dearest.id], env).by_part);
    for (const [turn, , , , usd] of await rows("Dearest turns")) assertShows(usd, dearest.turns[number(turn.split(" ")[1]) - 1].total_usd);
    await go("#meter");
    assertShows(await figure("The bill"), dearest.cost.total_usd);

    await go("#advice");
    assertShows(await figure("Together they save"), advice.together.saves_usd);
    const savings = await page.locator("section .saving").evaluateAll((all) => all.map((it) => it.firstChild.textContent));
    assert.equal(savings.length, advice.actions.length);
    savings.forEach((text, place) => assertShows(text, advice.actions[place].saves_usd));
    assert.deepEqual(complaints, []);
  });
}
