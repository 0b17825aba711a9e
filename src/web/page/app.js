// Choosing the view from the address, and keeping it up to date.

import { current, linkTo } from "./address.js";
import { advice } from "./advice.js";
import { conversation } from "./conversation.js";
import { focus, h, showProblem } from "./dom.js";
import { meter } from "./meter.js";
import { overview } from "./overview.js";
import { tools } from "./tools.js";
import { trial } from "./trial.js";

const VIEWS = new Map(Object.entries({ overview, conversation, tools, meter, advice, trial }));
const PAUSE_MS = 2000;
/** A view that is slow to answer is asked less often. */
const PAUSE_TO_WORK = 10;
const LONGEST_PAUSE_MS = 10_000;

const main = /** @type {HTMLElement} */ (document.querySelector("main"));

/** @param {string | null} [focused] The `data-key` of what had the keyboard's focus. */
async function open(focused) {
  const { view, argument } = current();
  const name = VIEWS.has(view) ? view : "overview";
  const root = h("div", { id: `${name}-view`, class: "view" });
  let title = "";
  for (const link of document.querySelectorAll("nav a")) {
    const own = link.getAttribute("data-view") ?? "";
    link.setAttribute("href", linkTo(own));
    link.ariaCurrent = own === name ? "page" : null;
    if (link.ariaCurrent) title = link.textContent;
  }
  document.title = `${title} · ctxtax`;
  main.replaceChildren(h("h1", { class: "unseen" }, title), root);
  const update = (VIEWS.get(name) ?? overview)(root, argument);
  while (root.isConnected) {
    const started = performance.now();
    if (!document.hidden || !root.hasChildNodes()) {
      const problem = await update().then(() => undefined, (error) => error);
      if (root.isConnected) showProblem(problem);
    }
    if (focused && document.activeElement === main) focus(root, focused);
    focused = null;
    await new Promise((resolve) => setTimeout(resolve, Math.min(Math.max(PAUSE_MS, (performance.now() - started) * PAUSE_TO_WORK), LONGEST_PAUSE_MS)));
  }
}

addEventListener("hashchange", () => {
  const focused = document.activeElement?.getAttribute("data-key");
  if (main.contains(document.activeElement)) main.focus({ preventScroll: true });
  open(focused);
});
open();
