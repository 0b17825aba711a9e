// Choosing the view from the address, and keeping it up to date.

import { current, linkTo } from "./address.js";
import { advice } from "./advice.js";
import { conversation } from "./conversation.js";
import { Refusal, card, h, placeIn, replace, returnTo, showProblem } from "./dom.js";
import { meter } from "./meter.js";
import { overview } from "./overview.js";
import { tools } from "./tools.js";
import { trial } from "./trial.js";

/** @import { Place, View } from "./types.d.ts" */

const VIEWS = new Map(Object.entries({ overview, conversation, tools, meter, advice, trial }));
const PAUSE_MS = 2000;
/** A view that is slow to answer is asked less often. */
const PAUSE_TO_WORK = 10;
const LONGEST_PAUSE_MS = 10_000;

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const heading = h("h1", { class: "unseen" });

/**
 * @param {string} title
 * @param {string} reason
 */
const deadEnd = (title, reason) =>
  card(title, h("p", {}, reason), h("p", {}, h("a", { href: `#${VIEWS.has(current().view) ? current().view : "overview"}` }, "Go on without this link's settings")));

/** @type {View} */
const unknown = (root) => async () => replace(root, deadEnd("There is no such view", `The views are ${[...VIEWS.keys()].join(", ")}.`));

/** @param {string} name */
function markInNavigation(name) {
  heading.textContent = "Not found";
  for (const link of document.querySelectorAll("nav a")) {
    const own = link.getAttribute("data-view") ?? "";
    link.setAttribute("href", linkTo(own));
    link.ariaCurrent = own === name ? "page" : null;
    if (link.ariaCurrent) heading.textContent = link.textContent;
  }
  document.title = `${heading.textContent} · ctxtax`;
}

/** Where the reader was at each step of the history, by the step's own key. */
const places = /** @type {Map<string, Place>} */ (new Map());
let shown = { step: "", subject: "", root: h("div") };

async function open() {
  const { view, argument } = current();
  const [name, left, place] = [view || "overview", shown, placeIn(main)];
  if (!history.state) history.replaceState(String(Math.random()), "");
  const root = h("div", { class: "view", "data-view": name });
  shown = { step: history.state, subject: `${name}/${argument}`, root };
  places.set(left.step, place);
  markInNavigation(name);

  // Another filter of the same view takes the place of the old one only once it is drawn.
  const isSameView = left.subject === shown.subject;
  if (main.contains(document.activeElement)) main.focus({ preventScroll: true });
  root.classList.toggle("unready", isSameView);
  if (isSameView) main.append(root);
  else main.replaceChildren(heading, root);
  main.ariaBusy = "true";
  const wanted = places.get(shown.step) ?? (isSameView ? place : { ...place, top: 0, scrolled: new Map() });

  const update = (VIEWS.get(name) ?? unknown)(root, argument);
  for (let isFirst = true; shown.root === root; isFirst = false) {
    const started = performance.now();
    const problem = document.hidden && !isFirst ? undefined : await update().catch((error) => error);
    if (shown.root !== root) break;
    if (problem instanceof Refusal) replace(root, deadEnd("This link cannot be shown", problem.message));
    showProblem(problem instanceof Refusal ? undefined : problem);
    if (isFirst) {
      [...main.children].filter((it) => it !== heading && it !== root).forEach((it) => it.remove());
      root.classList.remove("unready");
      main.ariaBusy = null;
      returnTo(main, { ...wanted, focused: document.activeElement === main ? wanted.focused : null });
    }
    await new Promise((resolve) => setTimeout(resolve, Math.min(Math.max(PAUSE_MS, (performance.now() - started) * PAUSE_TO_WORK), LONGEST_PAUSE_MS)));
  }
}

history.scrollRestoration = "manual";
addEventListener("hashchange", open);
open();
