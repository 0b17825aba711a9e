// The dashboard in headless Chromium.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { VIEWS, browse, number } from "./page.js";
import { connect, ctxtax, dashboard, eventually, freePort, here, json, scratch, serve } from "./support.js";

test("the demo, by keyboard", async (t) => {
  const { home, env } = scratch(t);
  const port = await freePort();
  const origin = await serve(t, port, ctxtax, ["demo", "--serve", "--listen", String(port)], { ...env, BROWSER: "true" });
  const { page, complaints, show, figure, assertFits } = await browse(t, env, origin);

  assert.equal(await figure("Tools enabled"), "56/96");
  assert.match(await page.locator(".figure small").nth(2).innerText(), /declared turns · o200k_base/);
  await page.locator(".findings .saving", { hasText: "$" }).first().waitFor();

  await page.getByRole("link", { name: "late-deliveries/filtered-with-a-skill" }).press("Enter");
  await page.locator("#conversation-view svg").first().waitFor();
  for (const part of ["definitions", "carried", "fresh", "discovery", "skills"]) assert.ok(await page.locator(`rect.${part}`).count(), part);
  const drawn = async (name) => {
    const titles = await page.getByRole("group", { name }).locator("rect title").allTextContents();
    return titles.reduce((sum, title) => sum + number(title.split(": ")[1]), 0);
  };
  assert.equal(await drawn("The tax of each turn"), number(await figure("Cumulative tax")));
  // Each bar's dollars are rounded.
  assert.ok(Math.abs((await drawn("The bill of each turn")) - number(await figure("Whole bill"))) < 0.002);

  await show("tools");
  const table = page.getByRole("region", { name: "Tools" });
  await table.getByRole("button", { name: "Definition" }).press("Enter");
  const sizes = (await table.locator("td:nth-child(4)").allInnerTexts()).map(number);
  assert.ok(sizes.length > 96);
  assert.deepEqual(sizes, sizes.toSorted((first, second) => second - first));
  await page.keyboard.press("Enter");
  assert.equal(number(await table.locator("td:nth-child(4)").first().innerText()), sizes.at(-1));
  await page.getByRole("searchbox").pressSequentially("orders refund");
  assert.deepEqual(await table.locator("td:first-child").allInnerTexts(), ["refund_order"]);
  assert.match(await page.getByRole("region", { name: "Servers" }).innerText(), /orders\s+up/);

  await page.getByRole("searchbox").fill("");
  await page.getByRole("checkbox", { name: "never called" }).press("Space");
  await page.reload();
  await table.waitFor();
  assert.deepEqual(new Set(await table.locator("td:nth-child(5)").allInnerTexts()), new Set(["0"]));
  assert.equal(await table.locator("[aria-sort=ascending]").innerText(), "Definition");

  await show("meter");
  assert.equal(await figure("The whole bill falls"), "0.0%");
  for (const name of ["Names only", "Sandbox filtering"]) await page.getByRole("switch", { name }).press("Space");
  await page.locator("pre", { hasText: "filter = true" }).waitFor();
  const lean = number(await figure("The task costs"));
  await page.getByRole("button", { name: "Run task" }).press("Enter");
  await eventually(async () => assert.ok(number(await figure("The task costs")) > lean));
  assert.equal(await figure("Tools in reach"), "56/96");
  await eventually(async () => assert.equal(number(await figure("The task costs")), lean));
  assert.equal(await figure("Tools in reach"), "56/96");

  await page.locator("[name=tools]").press("ArrowLeft");
  await page.getByRole("switch", { name: "Sandbox filtering" }).press("Space");
  await page.locator("pre", { hasNotText: "filter" }).waitFor();
  await page.reload();
  assert.equal(await figure("Tools in reach"), "55/96");
  const downloading = page.waitForEvent("download");
  await page.getByRole("link", { name: "Download ctxtax.toml" }).press("Enter");
  await (await downloading).saveAs(join(home, "ctxtax.toml"));
  const measured = json(["measure", join(home, "ctxtax.toml")], env);
  assert.deepEqual([measured.tools, await figure("Tools in reach")], [{ enabled: 55, total: 96 }, "55/96"]);
  // The page prices the plan from the ledger's sizes, and `measure` builds its real list.
  const modelled = number((await page.getByText("the first turn pays").innerText()).split(" ").at(-1));
  const real = measured.modes.find(({ mode }) => mode === "deferred").per_turn;
  assert.ok(Math.abs(modelled / real - 1) < 0.03, `${modelled} for ${real}`);

  for (const change of [() => page.locator("[name=turns]").press("End"), () => page.getByRole("combobox").selectOption("script"), () => page.getByRole("switch", { name: "Prompt caching" }).press("Space")]) {
    const before = await figure("The task costs");
    await change();
    await eventually(async () => assert.notEqual(await figure("The task costs"), before));
  }

  // A request that fails takes the old figures and the config away, until one works again.
  await page.route("**/api/meter", (route) => (route.request().method() === "POST" ? route.fulfill({ status: 503, body: "it is away" }) : route.continue()));
  await page.locator("[name=turns]").press("Home");
  await page.getByRole("alert").getByText("it is away").waitFor();
  assert.equal(await page.locator(".figure, a[download]:visible").count(), 0);
  await page.unroute("**/api/meter");
  await figure("The task costs");
  complaints.length = 0;

  await show("advice");
  const savings = (await page.locator(".saving").allInnerTexts()).map((text) => Number(text.match(/^(-?)\$([\d.]+)/)?.slice(1).join("") ?? 0));
  assert.ok(savings.length > 3);
  assert.deepEqual(savings, savings.toSorted((first, second) => second - first));

  const background = () => page.evaluate(() => document.defaultView.getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await page.emulateMedia({ colorScheme: "dark" });
  assert.notEqual(await background(), light);
  await page.setViewportSize({ width: 340, height: 700 });
  for (const view of VIEWS) {
    await show(view);
    await assertFits(view);
  }
  assert.deepEqual(complaints, []);
});

test("an empty page says how to get data, fills by itself, and shows markup as text", async (t) => {
  const { home, env } = scratch(t);
  const markup = "<img src=x onerror=alert(1)>";
  const origin = await dashboard(t, [], { ...env, CTXTAX_TOKEN: "the-token" });
  assert.equal((await fetch(origin)).status, 401);
  const httpCredentials = { username: "", password: "the-token" };
  const { page, complaints, show, figure } = await browse(t, env, origin, { httpCredentials });
  for (const view of VIEWS.toReversed()) {
    await show(view);
    assert.match(await page.locator("main").innerText(), view === "trial" ? /No trial has begun/ : /Nothing is recorded yet[^]*ctxtax wrap/);
  }
  const waiting = [];
  for (const view of ["meter", "advice"]) {
    const other = await page.context().browser().newPage({ httpCredentials, viewport: { width: 340, height: 700 } });
    await other.goto(`${origin}/#${view}`);
    await other.getByText("Nothing is recorded yet").waitFor();
    waiting.push(other);
  }

  const tools = [markup, `${markup}2`].map((name) => ({ name, description: `${markup} `.repeat(40), inputSchema: { type: "object" } }));
  writeFileSync(join(home, "tools.json"), JSON.stringify({ tools }));
  const client = await connect(t, ["--name", "<b>server", "--", process.execPath, here("../hosts/catalog-server.js"), join(home, "tools.json")], env);
  await client.callTool({ name: markup, arguments: {}, _meta: { "ctxtax/conversation": `<i>/${markup}` } });
  await page.getByRole("link", { name: markup }).waitFor();
  await Promise.all(waiting.map((other) => other.locator(".figure").first().waitFor()));
  assert.equal(number(await figure("Cumulative tax")), json(["report"], env).cumulative);
  await page.getByRole("link", { name: markup }).click();
  await page.getByRole("heading", { name: markup }).waitFor();

  for (const view of VIEWS.filter((view) => view !== "trial")) {
    await show(view);
    if (view === "meter") await page.locator("summary", { hasText: "<b>server" }).press("Enter");
    await page.getByText(markup).first().waitFor();
    assert.equal(await page.locator("main :is(img, b)").count(), 0);
  }
  assert.deepEqual(complaints, []);
});
