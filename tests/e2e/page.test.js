// The dashboard in headless Chromium.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { VIEWS, browse, number } from "./page.js";
import { connect, ctxtax, dashboard, eventually, freePort, here, json, scratch, serve } from "./support.js";

test("the demo, by keyboard", async (t) => {
  const { env } = scratch(t);
  const port = await freePort();
  const origin = await serve(t, port, ctxtax, ["demo", "--serve", "--listen", String(port)], { ...env, BROWSER: "true" });
  const { page, complaints, show, figure, rows, sweep } = await browse(t, env, origin);

  assert.equal(await figure("Tools enabled"), "56/96");
  await page.getByText("declared turns · o200k_base").waitFor();
  await page.getByRole("button", { name: "Tool definitions" }).press("Enter");
  await page.getByRole("button", { name: "orders (MCP)" }).press("Enter");
  await page.reload();
  assert.ok((await rows("Parts")).some(([name]) => name.endsWith("_orders")));
  await page.locator(".frame > a").first().click();
  assert.equal(new URL(page.url()).hash, "#overview");

  await page.getByRole("link", { name: "late-deliveries/filtered-with-a-skill" }).press("Enter");
  await page.getByRole("slider", { name: "The context of each turn" }).press("End");
  assert.match(await page.getByRole("region", { name: "Paid for" }).innerText(), /Searches for tools/);
  for (const kind of ["definition", "result", "lookup", "skill"]) assert.ok(await page.locator(`path.kind-${kind}`).count(), kind);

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
  assert.deepEqual((await rows("Tools")).filter(([name, server]) => name.startsWith("(") || server.startsWith("(")), []);
  assert.equal(await table.locator("[aria-sort=ascending]").innerText(), "Definition");

  await show("meter");
  assert.equal(await figure("Change"), "None yet");
  const paid = await figure("The bill");
  for (const name of ["Names only", "Sandbox filtering"]) await page.getByRole("switch", { name }).press("Space");
  await page.locator("pre", { hasText: "filter = true" }).waitFor();
  await eventually(async () => assert.equal(await page.locator(".steps .number").count(), 3));
  const lean = await figure("The bill");
  assert.notEqual(lean, paid);
  await page.getByRole("button", { name: "Run task" }).press("Enter");
  await eventually(async () => assert.equal(await figure("The bill"), paid));
  await eventually(async () => assert.equal(await figure("The bill"), lean));

  await page.locator("[name=tools]").press("ArrowLeft");
  await page.getByRole("switch", { name: "Sandbox filtering" }).press("Space");
  await page.locator("pre", { hasNotText: "filter" }).waitFor();
  await page.reload();
  assert.equal(await figure("Tools in reach"), "55/96");
  assert.match(await page.getByRole("region", { name: "Policy" }).innerText(), /^version = 1\s+mode = "deferred"\s+\[servers.\w+]\s+disabled_tools = \["\w+"]\s*$/);
  const without = number(await figure("The bill"));
  await page.getByLabel("An example procedure").selectOption("script");
  await eventually(async () => assert.ok(number(await figure("The bill")) > without));

  // A request that fails takes the old figures and the config away, until one works again.
  await page.route("**/api/meter?*", (route) => (route.request().method() === "POST" ? route.fulfill({ status: 503, body: "it is away" }) : route.continue()));
  await page.locator("[name=tools]").press("Home");
  await page.getByRole("alert").getByText("it is away").waitFor();
  assert.equal(await page.locator(".figure, a[download]:visible").count(), 0);
  await page.unroute("**/api/meter?*");
  await figure("The bill");
  complaints.length = 0;

  await show("advice");
  const savings = (await page.locator("details .saving").allInnerTexts()).map((text) => Number(text.match(/^(-?)\$([\d.]+)/)?.slice(1).join("") ?? 0));
  assert.ok(savings.length > 3);
  assert.deepEqual(savings, savings.toSorted((first, second) => second - first));

  const background = () => page.evaluate(() => document.defaultView.getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await page.emulateMedia({ colorScheme: "dark" });
  assert.notEqual(await background(), light);
  await sweep();
  assert.deepEqual(complaints, []);
});

test("an empty page says how to get data, fills by itself, and shows markup as text", async (t) => {
  const { home, env } = scratch(t);
  const markup = "<img src=x onerror=alert(1)>";
  const origin = await dashboard(t, [], { ...env, CTXTAX_TOKEN: "the-token" });
  const refused = await fetch(origin);
  assert.equal(refused.status, 401);
  assert.match(await refused.text(), /the token as the password/);
  const httpCredentials = { username: "", password: "the-token" };
  const { page, complaints, show, figure, sweep } = await browse(t, env, origin, { httpCredentials });
  await sweep();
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
  await Promise.all(waiting.map((other) => other.getByText("Nothing is recorded yet").waitFor({ state: "hidden" })));
  await page.getByText(`${json(["report"], env).cumulative.toLocaleString("en")} tokens`).first().waitFor();
  assert.equal(await figure("Tools enabled"), "2/2");
  await page.getByRole("link", { name: markup }).click();
  await page.getByRole("heading", { name: markup }).waitFor();

  for (const view of VIEWS.filter((view) => view !== "trial")) {
    await show(view);
    if (view === "meter") await page.locator("summary", { hasText: "<b>server" }).press("Enter");
    await page.getByText(markup).first().waitFor({ state: "attached" });
    assert.equal(await page.locator("main :is(img, :not(.frame > a) > b)").count(), 0);
  }
  assert.deepEqual(complaints, []);
});
