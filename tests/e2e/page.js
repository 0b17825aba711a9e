// Driving the dashboard in headless Chromium.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";

import { chromium } from "playwright-core";

export const VIEWS = ["overview", "conversation", "tools", "meter", "advice", "trial"];
export const number = (text) => Number(text.replace(/[$,]/g, ""));

export async function browse(t, env, address, options = {}) {
  const executablePath = process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  const browser = await chromium.launch({ executablePath, env, args: ["--disable-background-networking"] });
  t.after(() => browser.close());
  const page = await browser.newPage(options);
  const complaints = [];
  page.on("console", (message) => complaints.push(message.text()));
  page.on("pageerror", (error) => complaints.push(error.message));
  page.on("request", (request) => request.url().startsWith(address) || complaints.push(`fetched ${request.url()}`));
  await page.goto(address);
  const show = async (view) => {
    await page.locator(`nav a[data-view="${view}"]`).press("Enter");
    await page.locator(`#${view}-view .card`).first().waitFor();
  };
  const figure = (label) => page.locator(".figure", { has: page.getByRole("heading", { name: label, exact: true }) }).locator("strong").innerText();
  /** Neither the page nor any table in it may need scrolling sideways. */
  const assertFits = async (view) => {
    const tooWide = await page.evaluate(() => [document.documentElement, ...document.querySelectorAll(".scroll")].filter((it) => it.scrollWidth > it.clientWidth).map((it) => it.ariaLabel ?? "the page"));
    assert.deepEqual(tooWide, [], view);
  };
  return { page, complaints, show, figure, assertFits };
}
