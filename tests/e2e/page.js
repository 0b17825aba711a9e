// Driving the dashboard in headless Chromium.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";

import axe from "axe-core";
import { chromium } from "playwright-core";

export const VIEWS = ["overview", "conversation", "tools", "meter", "advice", "trial"];
export const number = (text) => Number(text.replace(/[$,≥%]/g, ""));
export const DEVICES = { desktop: { width: 1280, height: 800 }, phone: { width: 340, height: 700 } };

/** The page rounds to cents, and amounts under a dollar to four places. */
export const assertShows = (text, usd) => assert.ok(usd === null ? text === "no price" : Math.abs(number(text) - usd) <= (Math.abs(usd) < 1 ? 0.00005001 : 0.005001), `${text} for ${usd}`);

export async function assertAccessible(page, what) {
  await page.evaluate(axe.source);
  const { violations } = await page.evaluate(() => globalThis.axe.run({ resultTypes: ["violations"] }));
  const serious = violations.filter(({ impact }) => ["serious", "critical"].includes(impact));
  assert.deepEqual(serious.map(({ id, nodes }) => `${id}: ${nodes[0].html} ${nodes[0].failureSummary}`), [], what);
}

export async function browse(t, env, address, options = {}) {
  const executablePath = process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  const browser = await chromium.launch({ executablePath, env, args: ["--disable-background-networking"] });
  t.after(() => browser.close());
  const page = await browser.newPage(options);
  const complaints = [];
  page.on("console", (message) => complaints.push(message.text()));
  page.on("pageerror", (error) => complaints.push(error.message));
  page.on("request", (request) => request.url().startsWith(address) || request.url().startsWith("data:") || complaints.push(`fetched ${request.url()}`));
  await page.goto(address);
  const show = async (view) => {
    await page.locator(`nav a[data-view="${view}"]`).press("Enter");
    await page.locator(`.view[data-view="${view}"] .card`).first().waitFor();
    await settled();
  };
  const settled = () => page.locator("main:not([aria-busy]) .card").first().waitFor({ timeout: 120_000 });
  const go = async (hash) => {
    await page.goto("about:blank");
    await page.goto(`${address}/${hash}`);
    await settled();
  };
  const region = (name) => page.getByRole("region", { name, exact: true });
  /** As the text of each cell. */
  const rows = (name) => region(name).locator("tbody").evaluate((body) => [...body.rows].map((row) => [...row.cells].map((cell) => cell.textContent)));
  const figure = (label) => page.locator(".figure", { has: page.getByRole("heading", { name: label, exact: true }) }).locator("strong").innerText();
  /** Neither the page nor any table in it may need scrolling sideways. */
  const assertFits = async (view) => {
    const tooWide = await page.evaluate(() => [document.documentElement, ...document.querySelectorAll(".scroll")].filter((it) => it.scrollWidth > it.clientWidth).map((it) => it.ariaLabel ?? "the page"));
    assert.deepEqual(tooWide, [], view);
  };
  /** Reaches each view by keyboard, on both devices and in both themes. */
  const sweep = async () => {
    for (const [device, viewport] of Object.entries(DEVICES)) {
      await page.setViewportSize(viewport);
      for (const view of VIEWS.toReversed()) {
        await show(view);
        await assertFits(view);
        for (const colorScheme of ["dark", "light"]) {
          await page.emulateMedia({ colorScheme });
          await assertAccessible(page, `${view} on a ${device}, ${colorScheme}`);
        }
      }
    }
  };
  return { page, complaints, show, go, settled, figure, region, rows, assertFits, sweep };
}
