// The Context Tax Meter. This only holds the switches and draws; the server does the arithmetic.

import { current, linkTo, query, remember, shared } from "./address.js";
import { DOLLARS, TOKENS, bar, curves, highestOf } from "./charts.js";
import { ask, card, counted, dollars, doubts, empty, figure, grouped, h, keepingPlace, moment, note, percent, priced, replace, showProblem, withCode } from "./dom.js";
import { chips } from "./filters.js";
import { field, switchesOf } from "./switches.js";

/** @import { Meter, Metered, Step, Summary, View } from "./types.d.ts" */

const STEP_MS = 700;
/** A slider that is being dragged asks once. */
const SETTLE_MS = 60;
const ASSUMED_TURNS = 20;

const pause = (/** @type {number} */ milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/**
 * @param {Metered} metered
 * @param {number} shown How many steps have been taken.
 * @param {Meter} meter
 */
function figures({ steps }, shown, { chosen }) {
  const [was, now] = [steps[0], steps[shown - 1]];
  const { saves_usd = 0, low_usd = 0, high_usd = 0 } = now.saving ?? {};
  const basis = !chosen ? "modelled, for an assumed task" : now === was ? doubts(chosen) || "by the provider's own counts" : "modelled, by replaying each turn";
  const verdict =
    now === was
      ? figure("Change", "None yet", "Move a switch to see one")
      : figure(saves_usd < 0 ? "The bill rises" : "The bill falls", percent(Math.abs(saves_usd), was.bill_usd ?? 0), `a saving of ${dollars(saves_usd)} (${dollars(low_usd)} to ${dollars(high_usd)})`, `from ${priced(was.bill_usd)}`);
  return h(
    "div",
    { class: "figures", role: "status" },
    figure("The bill", priced(now.bill_usd), `for ${counted(now.inputs.length, "turn")}`, basis),
    now.saving && verdict,
    now.tools.total > 0 && figure("Tools in reach", `${now.tools.enabled}/${now.tools.total}`, `the first turn pays ${grouped(now.first_turn)}`, `MCP's tax is ${grouped(now.cumulative)} tokens`),
  );
}

/**
 * @param {HTMLElement} parent
 * @param {Metered} metered
 * @param {number} shown
 * @param {Meter} meter
 */
function drawOutcome(parent, metered, shown, meter) {
  const { steps, unpriced_turns } = metered;
  const [was, now, context, bill] = [steps[0], steps[shown - 1], h("div"), h("div")];
  const longest = highestOf(steps.map((step) => step.bill_usd ?? 0));
  const row = (/** @type {Step} */ step, /** @type {number} */ place) => [
    h("span", {}, place > 0 && "+ ", step.name),
    bar({ colour: place > 0 ? "total" : "baseline", value: place < shown ? (step.bill_usd ?? 0) : 0 }, longest),
    h("span", { class: "number" }, place < shown && priced(step.bill_usd)),
  ];
  const assumed = steps.flatMap((step) => step.assumes ?? []);
  replace(
    parent,
    figures(metered, shown, meter),
    card("Step by step", h("div", { class: "steps" }, steps.map(row)), assumed.length > 0 && note(`This assumes that ${[...new Set(assumed)].join("; and that ")}.`)),
    h("div", { class: "columns" }, card("The context", context), was.bill_usd !== null && card("The bill so far", bill)),
    unpriced_turns > 0 && note(`The dollars leave out ${counted(unpriced_turns, "turn")} without a price.`),
  );
  const series = (/** @type {"inputs" | "bills"} */ key) => [{ name: was.name, colour: "baseline", values: was[key] }, ...(now === was ? [] : [{ name: "With these settings", colour: "total", values: now[key] }])];
  curves(context, "The tokens of each turn's request", series("inputs"), TOKENS);
  if (bill.isConnected) curves(bill, "The bill up to each turn", series("bills"), DOLLARS);
}

/** @param {Metered} it */
function exportCard({ policy, commands, by_hand }) {
  const download = policy && h("a", { download: "policy.toml", href: `data:application/toml,${encodeURIComponent(policy)}`, "data-key": "download" }, "Download policy.toml");
  const text = (/** @type {string} */ name, /** @type {string} */ content) => h("pre", { tabindex: 0, role: "region", "aria-label": name, "data-key": name }, content);
  return (
    (policy || commands.length + by_hand.length > 0) &&
    card(
      "Make this change",
      policy && [withCode("Save this as `~/.config/ctxtax/policy.toml`, or add it to the policy that you have."), text("Policy", policy), h("p", {}, download)],
      commands.length > 0 && text("Commands", commands.join("\n")),
      by_hand.map((line) => h("p", {}, line)),
    )
  );
}

/** @param {Meter} meter */
function picker({ chosen, latest, dearest, has_servers }) {
  const linkOf = (/** @type {Summary} */ it) => linkTo("meter", { of: it.user }, it.id);
  const option = (/** @type {Summary} */ it) => h("option", { value: linkOf(it), selected: !!chosen && linkOf(it) === linkOf(chosen) }, `${priced(it.total_usd)}, ${counted(it.turns, "turn")}, ${moment(it.started)}: ${it.id}`);
  const assumed = (has_servers || !chosen) && h("option", { value: linkTo("meter", { turns: ASSUMED_TURNS }) }, "An assumed task");
  const group = (/** @type {string} */ label, /** @type {Summary[]} */ all) => all.length > 0 && h("optgroup", { label }, all.map(option));
  // Each stands once and in its own place, or the arrow keys would go round in a circle.
  const lacks = (/** @type {Summary[]} */ all) => (/** @type {Summary} */ it) => all.every((other) => linkOf(other) !== linkOf(it));
  const unlisted = chosen && lacks([...dearest, ...latest])(chosen) && option(chosen);
  const select = h("select", { name: "conversation", "data-key": "conversation" }, unlisted, assumed, group("The dearest", dearest), group("The latest", latest.filter(lacks(dearest))));
  select.onchange = () => (location.hash = select.value);
  const opened = chosen && h("a", { href: linkTo("conversation", { of: chosen.user }, chosen.id) }, "Open it");
  return [field("Conversation", select), chosen && note("All of its turns are replayed, without its sub-agents. ", opened)];
}

/**
 * @param {HTMLElement} root
 * @param {Meter} meter
 * @returns {() => Promise<void>} It prices the switches again.
 */
function build(root, meter) {
  const { chosen, assumed } = meter;
  const { fields, read } = switchesOf(meter);
  const turns = assumed && h("input", { type: "range", min: assumed.least, max: assumed.most, value: assumed.turns, name: "turns", "data-key": "turns" });
  const turnCount = h("output");
  const task = assumed && turns && [field("Turns", turns, turnCount), note(`It calls four tools, and each result has ${grouped(assumed.result)} tokens.`)];
  const form = h("form", { class: "view" }, task, fields, h("button", { class: "primary", "data-key": "run" }, "Run task"));
  const [outcome, exported] = [h("div", { class: "view" }), h("div")];
  const lacking = current().argument && !chosen && card("There is no such conversation here", h("p", {}, "It may have been pruned, or be another team's. An assumed task stands in."));
  replace(root, chips(), lacking, h("div", { class: "meter" }, card("Context Tax Meter", picker(meter), form), h("div", { class: "view" }, outcome, exported)));

  let [latest, drawn, isPlaying] = [0, "", false];
  async function run(/** @type {boolean} */ isStepwise) {
    const own = ++latest;
    turnCount.textContent = turns?.value ?? "";
    await pause(SETTLE_MS);
    if (own !== latest || !root.isConnected || current().view !== "meter") return;
    const path = `meter${query(shared(["team"]), { id: chosen?.id, of: chosen?.user, turns: turns?.value })}`;
    /** @type {Metered} */
    const metered = await ask(path, read()).catch((error) => {
      // The last figures and commands are those of other switches.
      replace(outcome, card("These settings could not be priced", h("p", {}, "The page keeps trying.")));
      replace(exported);
      drawn = "";
      throw error;
    });
    const answer = JSON.stringify([metered, innerWidth]);
    if (own !== latest || (answer === drawn && !isStepwise)) return;
    keepingPlace(root, () => replace(exported, exportCard(metered)));
    drawn = "";
    for (let shown = isStepwise ? 1 : metered.steps.length; shown <= metered.steps.length && own === latest; shown++) {
      keepingPlace(root, () => drawOutcome(outcome, metered, shown, meter));
      if (shown === metered.steps.length) drawn = answer;
      else await pause(STEP_MS);
    }
  }
  form.oninput = () => {
    // The switches are of this conversation, whichever is the dearest later.
    remember({ of: chosen?.user, turns: turns?.value }, chosen?.id);
    run(false).catch(showProblem);
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    outcome.scrollIntoView({ block: "nearest" });
    isPlaying = true;
    run(!matchMedia("(prefers-reduced-motion: reduce)").matches).catch(showProblem).finally(() => (isPlaying = false));
  };
  return async () => void (isPlaying || (await run(false)));
}

/** @type {View} */
export function meter(root) {
  let builtFor = "";
  /** @type {(() => Promise<void>) | undefined} */
  let follow;
  return async () => {
    const { argument, state } = current();
    /** @type {Meter} */
    const it = await ask(`meter${query(shared(), { id: argument, of: state.get("of"), turns: state.get("turns") })}`);
    if (!root.isConnected || current().argument !== argument) return;
    const switches = JSON.stringify([it.chosen?.id, it.choices, it.latest.length]);
    if (switches !== builtFor) {
      keepingPlace(root, () => {
        follow = it.chosen || it.choices.tools.length > 0 ? build(root, it) : undefined;
        if (follow) return;
        const other = it.latest.length > 0 && card("There is no such conversation here", h("p", {}, h("a", { href: linkTo("meter") }, "Replay the dearest one")));
        replace(root, chips(), other || empty());
      });
    }
    builtFor = switches;
    await follow?.();
  };
}
