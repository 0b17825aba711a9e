// The shipped scrape config, rules and boards, against a real Prometheus and real traffic.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { shipped, startPrometheus } from "./prometheus.js";
import { connect, dashboard, eventually, here, json, npmServer, scratch } from "./support.js";

const boards = readdirSync(shipped()).filter((name) => name.endsWith(".json")).map((name) => JSON.parse(readFileSync(shipped(name), "utf8")));
const promtool = (args, input) => execFileSync("promtool", args, { input, encoding: "utf8", stdio: "pipe" });

test("promtool accepts the config, and the rules pass their tests", () => {
  assert.match(promtool(["check", "config", shipped("prometheus.yml")]), /SUCCESS: 10 rules/);
  assert.match(promtool(["test", "rules", shipped("rules.test.yml")]), /SUCCESS/);
});

test("the boards take their data source from a variable, and their panels do not overlap", () => {
  assert.equal(new Set(boards.map(({ uid }) => uid)).size, 4);
  for (const { templating, panels } of boards) {
    assert.deepEqual([templating.list[0].type, templating.list[0].query], ["datasource", "prometheus"]);
    const known = [...templating.list.map(({ name }) => name), "__rate_interval"];
    const cells = panels.flatMap(({ gridPos: { x, y, w, h } }) => Array.from({ length: w * h }, (_, cell) => `${x + (cell % w)} ${y + Math.floor(cell / w)}`));
    assert.equal(new Set(cells).size, cells.length);
    for (const panel of panels) {
      assert.equal(panel.datasource.uid, "${datasource}");
      for (const [, name] of JSON.stringify(panel).matchAll(/\$\{?(\w+)/g)) assert.ok(known.includes(name), name);
    }
  }
});

test("every panel has data, with the totals of the report", async (t) => {
  const place = scratch(t);
  const config = join(place.home, "mcp.json");
  const everything = { command: process.execPath, args: [npmServer("server-everything")], disabled_tools: ["get-env"] };
  writeFileSync(config, JSON.stringify({ mcpServers: { everything, broken: { command: "false" } } }));
  const settings = join(place.home, "dashboard.toml");
  const callers = "[listener]\ntoken = 'the-token'\n[teams.red]\n[callers.ann]\ntoken = 'never-used-0123456789'\nteam = 'red'\npermissions = ['push']";
  writeFileSync(settings, `[[budgets]]\nperiod = 'month'\ntotal_usd = 0.001\n${callers}`);
  const origin = await dashboard(t, ["--config", settings, "--model", "gpt-5"], place.env);
  const query = await startPrometheus(t, place, origin);

  const converse = async () => {
    const plain = await connect(t, ["--config", config], place.env);
    const lean = await connect(t, ["--config", config, "--mode", "deferred", "--filter"], place.env);
    const echo = { name: "everything__echo", arguments: { message: "many words ".repeat(4000) } };
    await plain.callTool({ ...echo, _meta: { "ctxtax/turn": 2 } });
    await lean.callTool({ name: "describe_tools", arguments: { names: [echo.name] }, _meta: { "ctxtax/turn": 1 } });
    await lean.callTool({ name: "call_tool", arguments: { ...echo, js: "text.length" }, _meta: { "ctxtax/turn": 2 } });
    await Promise.all([plain.close(), lean.close()]);
  };
  // A rate needs a series to grow after it was first scraped.
  for (const turns of [6, 12]) {
    await converse();
    await eventually(async () => assert.deepEqual(await query("sum(ctxtax_turns_total)"), [turns]));
  }

  const panels = new Map(boards.flatMap((board) => board.panels.map((panel) => [`${board.uid}/${panel.title}`, panel.targets])));
  const values = async (title) => (await Promise.all(panels.get(title).map(({ expr }) => query(expr)))).flat();
  for (const [title, targets] of panels) {
    for (const { expr } of targets) assert.notDeepEqual(await query(expr), [], `${title}: ${expr}`);
  }
  const report = json(["report", "--model", "gpt-5"], place.env);
  const cents = (amounts) => amounts.map((usd) => usd.toFixed(9));
  assert.deepEqual(cents(await values("ctxtax-bill/All time")), cents([report.cost.total_usd, report.cost.usd]));
  await eventually(async () => assert.deepEqual(await query('ALERTS{alertname="CtxtaxDollarsOverBudget",alertstate="firing"}'), [1]));
  assert.deepEqual(await values("ctxtax-tax-overview/Tools"), [report.tools.enabled, report.tools.total]);
  assert.deepEqual(await values("ctxtax-tax-overview/Tax per turn"), [report.cumulative / report.turns]);
  assert.deepEqual(await values("ctxtax-tax-overview/Cumulative tax"), [report.cumulative]);
  assert.deepEqual(await values("ctxtax-tax-overview/Net saving"), [report.saving]);
  assert.deepEqual(await values("ctxtax-mode-comparison/Paid, and always-on"), [report.cumulative, report.always_on]);
  assert.deepEqual(await query("sum(ctxtax_turn_tax_tokens_sum)"), [report.cumulative]);
  assert.deepEqual(await query('ctxtax_sandbox_runs_total{language="js",outcome="ok"}'), [2]);
  await eventually(async () => assert.deepEqual(await query('ALERTS{alertname="CtxtaxServerDown",server="broken"}'), [1]));
  await eventually(async () => assert.equal((await query("team:ctxtax_turn_tax_tokens:mean1h")).length, 1));

  const exposed = await (await fetch(`${origin}/metrics`, { headers: { authorization: "Bearer the-token" } })).text();
  assert.equal(promtool(["check", "metrics"], exposed), "");
  const manual = readFileSync(here("../../docs/reference/metrics.md"), "utf8");
  for (const [, name] of exposed.matchAll(/^# TYPE (\w+)/gm)) assert.match(manual, new RegExp(`\`${name}[\`{]`));
});
