// The Context Tax Meter. This only holds the switches and draws; the server does the arithmetic.

import { current, query, remember, shared } from "./address.js";
import { bar, curves } from "./charts.js";
import { ask, card, counted, dollars, empty, figure, grouped, h, note, percent, replace, showProblem } from "./dom.js";
import { teamOnly } from "./filters.js";

/** @import { Child, Choice, Choices, Metered, Step, View } from "./types.d.ts" */

const STAGES = [
  ["none", "None"],
  ["prompt", "Pasted into the prompt"],
  ["idle", "Skill, stage 1: idle"],
  ["loaded", "Skill, stage 2: loaded"],
  ["script", "Skill, stage 3: script run"],
];
const STEP_MS = 700;

/**
 * @param {string} label
 * @param {HTMLElement} input
 * @param {Child} [value]
 */
const field = (label, input, value) => h("label", { class: "field" }, h("span", {}, label, value), input);

/**
 * @param {string} label
 * @param {string} detail
 * @param {HTMLInputElement} input
 */
const toggle = (label, detail, input) => h("label", { class: "toggle" }, input, h("span", {}, label, h("small", {}, detail)));

/**
 * The slider and the switches over one set of enabled tools.
 * @param {Choice[]} tools
 */
function toolSwitches(tools) {
  // The slider takes away the least used first.
  const ranked = tools.toSorted((first, second) => Number(second.enabled) - Number(first.enabled) || second.calls - first.calls);
  const [slider, count] = [h("input", { type: "range", min: 0, max: tools.length, name: "tools" }), h("output")];
  /** @type {(() => void)[]} */
  const followers = [];
  const sync = () => {
    slider.value = String(tools.filter((tool) => tool.enabled).length);
    count.textContent = `${slider.value}/${tools.length}`;
    followers.forEach((follow) => follow());
  };
  const box = (/** @type {Choice[]} */ own) => {
    const input = h("input", { type: "checkbox" });
    input.oninput = () => {
      own.forEach((tool) => (tool.enabled = input.checked));
      sync();
    };
    followers.push(() => {
      input.checked = own.some((tool) => tool.enabled);
      input.indeterminate = input.checked && own.some((tool) => !tool.enabled);
    });
    return input;
  };
  slider.oninput = () => {
    const wanted = slider.valueAsNumber;
    const inTurn = ranked.toSorted((first, second) => Number(second.enabled) - Number(first.enabled));
    inTurn.forEach((tool, place) => (tool.enabled = place < wanted));
    sync();
  };
  const servers = [...Map.groupBy(tools, (tool) => tool.server)].map(([server, own]) => {
    const [whole, share] = [box(own), h("small")];
    const list = h("details", {}, h("summary", {}, h("span", {}, server), share));
    whole.ariaLabel = `All tools of ${server}`;
    followers.push(() => (share.textContent = `${own.filter((tool) => tool.enabled).length}/${own.length}`));
    // A server may have thousands.
    const fill = () => {
      own.forEach((tool) => list.append(h("label", {}, box([tool]), h("span", {}, tool.name), h("small", {}, grouped(tool.size)))));
      sync();
    };
    list.addEventListener("toggle", fill, { once: true });
    return h("div", { class: "server" }, whole, list);
  });
  sync();
  return [field("Tools enabled", slider, count), h("div", { class: "servers" }, servers)];
}

/**
 * @param {HTMLElement} parent
 * @param {Metered} metered
 * @param {number} shown How many steps have been taken.
 * @param {boolean} isCached
 */
function drawOutcome(parent, { steps, task, tokenizer, conversation }, shown, isCached) {
  const [plain, now, chart] = [steps[0], steps[shown - 1], h("div")];
  const bill = (/** @type {Step} */ step) => step.bill_usd ?? step.weighted_bill;
  const [saving, unit] = [bill(plain) - bill(now), isCached ? "cache-weighted tokens" : "tokens"];
  const longest = Math.max(...steps.map((step) => step.cumulative));
  const row = (/** @type {Step} */ step, /** @type {number} */ place) => [
    h("span", {}, place > 0 && "+ ", step.name),
    bar(place < shown ? [[place > 0 ? "total" : "baseline", step.cumulative]] : [], longest),
    h("span", { class: "number" }, place < shown && grouped(step.cumulative)),
  ];
  const bills = now.bill_usd === null || plain.bill_usd === null ? "against the settings as they stand" : `to ${dollars(now.bill_usd)}, from ${dollars(plain.bill_usd)} as it stands`;
  const calls = task.map(({ name, result }) => `${name} (${grouped(result)} tokens)`).join(", ");
  replace(
    parent,
    h(
      "div",
      { class: "figures", role: "status" },
      figure("Tools in reach", `${now.tools.enabled}/${now.tools.total}`, `the first turn pays ${grouped(now.first_turn)}`),
      figure("The task costs", grouped(now.cumulative), `${unit} over ${counted(now.per_turn.length, "turn")}`),
      figure(saving < 0 ? "The whole bill rises" : "The whole bill falls", percent(Math.abs(saving), bill(plain)), bills),
    ),
    card("Step by step", h("div", { class: "ranking steps" }, steps.map(row)), steps.length === 1 && note("Change a setting, and run the task."), chart),
    note(
      `Modelled in ${tokenizer}, net of lookups, previews and their turns. `,
      conversation === null ? "The task is assumed. " : `The task is conversation ${conversation} of the ledger. `,
      task.length > 0 && `Its largest results are from ${calls}.`,
    ),
  );
  const running = (/** @type {Step} */ { per_turn }, sum = 0) => per_turn.map((paid) => (sum += paid));
  const series = [{ name: "As it stands", colour: "baseline", values: running(plain) }];
  if (now !== plain) series.push({ name: "With these settings", colour: "total", values: running(now) });
  curves(chart, "The task's cumulative cost", Array.from({ length: Math.max(plain.per_turn.length, now.per_turn.length) }, (_, place) => place + 1), series);
}

/** How the address names a tool. */
const keyOf = (/** @type {Choice} */ { server, name }) => `${encodeURIComponent(server)}/${encodeURIComponent(name)}`;

/**
 * The switches start as the settings stand. The address holds those that the user has changed.
 * @param {HTMLElement} root
 * @param {Choices} choices
 */
function build(root, choices) {
  const { state } = current();
  const [standing, flipped] = [new Map(choices.tools.map((tool) => [tool, tool.enabled])), new Set(state.get("tools")?.split(" "))];
  choices.tools.filter((tool) => flipped.has(keyOf(tool))).forEach((tool) => (tool.enabled = !tool.enabled));
  const [turns, turnCount] = [h("input", { type: "range", min: 1, max: choices.most_turns, value: state.get("turns") ?? choices.turns, name: "turns" }), h("output")];
  const usual = Object.entries({ names_only: choices.names_only, filter: choices.filter, caching: false });
  const switches = usual.map(([name, isOn]) => h("input", { type: "checkbox", role: "switch", name, checked: state.has(name) ? state.get(name) === "on" : isOn }));
  const [namesOnly, filter, caching] = switches;
  const skill = h("select", { name: "skill" }, STAGES.map(([value, label]) => h("option", { value, selected: value === state.get("skill") }, label)));
  const rememberAll = () =>
    remember({
      ...Object.fromEntries(switches.map(({ name, checked }, place) => [name, checked === usual[place][1] ? null : checked ? "on" : "off"])),
      skill: skill.value === "none" ? null : skill.value,
      tools: choices.tools.filter((tool) => tool.enabled !== standing.get(tool)).map(keyOf).join(" "),
    });
  turns.oninput = () => remember({ turns: turns.value });
  const form = h(
    "form",
    { class: "card" },
    h("h2", {}, "Context Tax Meter"),
    toolSwitches(choices.tools),
    field("Turns", turns, turnCount),
    toggle("Names only", "Definitions are looked up on demand", namesOnly),
    toggle("Sandbox filtering", "Large results are held and queried", filter),
    toggle("Prompt caching", "A repeated token weighs a tenth", caching),
    field(choices.has_own_skills ? "Your skills" : "An example procedure", skill),
    h("button", { class: "primary" }, "Run task"),
  );
  const [outcome, config] = [h("div", { class: "view" }), h("pre", { tabindex: 0, role: "region", "aria-label": "ctxtax.toml" })];
  const download = h("a", { download: "ctxtax.toml" }, "Download ctxtax.toml");
  const caveat = choices.host_defers && note("Your host defers tools itself. Its own lookups are not modelled, and names only gains it little.");
  replace(root, teamOnly("the latest conversation"), h("div", { class: "meter" }, form, h("div", { class: "view" }, outcome, caveat, card("The matching config", config, download))));

  let [latest, drawn, isPlaying] = [0, "", false];
  async function run(/** @type {boolean} */ isStepwise) {
    const own = ++latest;
    turnCount.textContent = turns.value;
    // A slider that is being dragged asks once.
    await new Promise((resolve) => setTimeout(resolve, 60));
    if (own !== latest) return;
    const unused = [...Map.groupBy(choices.tools.filter((tool) => !tool.enabled), (tool) => tool.server)];
    const disabled = Object.fromEntries(unused.map(([server, tools]) => [server, tools.map((tool) => tool.name)]));
    const asked = { disabled, turns: turns.valueAsNumber, names_only: namesOnly.checked, filter: filter.checked, caching: caching.checked, skill: skill.value };
    /** @type {Metered} */
    const metered = await ask(path(), asked).catch((error) => {
      // The last figures and config are those of other switches.
      replace(outcome, card("These settings could not be priced", h("p", {}, "The page keeps trying.")));
      [config.textContent, download.hidden, drawn] = ["", true, ""];
      throw error;
    });
    const answer = JSON.stringify([metered, caching.checked, innerWidth]);
    if (own !== latest || (answer === drawn && !isStepwise)) return;
    [config.textContent, download.hidden] = [metered.config, false];
    URL.revokeObjectURL(download.href);
    download.href = URL.createObjectURL(new Blob([metered.config], { type: "application/toml" }));
    drawn = "";
    for (let shown = isStepwise ? 1 : metered.steps.length; shown <= metered.steps.length && own === latest; shown++) {
      drawOutcome(outcome, metered, shown, caching.checked);
      if (shown === metered.steps.length) drawn = answer;
      else await new Promise((resolve) => setTimeout(resolve, STEP_MS));
    }
  }
  form.oninput = () => {
    rememberAll();
    run(false).catch(showProblem);
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    outcome.scrollIntoView({ block: "nearest" });
    isPlaying = true;
    run(!matchMedia("(prefers-reduced-motion: reduce)").matches).catch(showProblem).finally(() => (isPlaying = false));
  };
  return async (/** @type {Choices} */ now) => {
    if (!current().state.has("turns")) turns.value = String(now.turns);
    if (!isPlaying) await run(false);
  };
}

const path = () => `meter${query(shared(["team"]), {})}`;

/** @type {View} */
export function meter(root) {
  let builtFor = "";
  /** @type {((choices: Choices) => Promise<void>) | undefined} */
  let follow;
  return async () => {
    /** @type {Choices} */
    const choices = await ask(path());
    if (!root.isConnected) return;
    const switches = JSON.stringify([choices.tools.map((tool) => [keyOf(tool), tool.enabled]), choices.names_only, choices.filter]);
    if (switches !== builtFor) {
      follow = choices.tools.length > 0 ? build(root, choices) : undefined;
      if (!follow) replace(root, teamOnly("the latest conversation"), empty());
    }
    builtFor = switches;
    await follow?.(choices);
  };
}
