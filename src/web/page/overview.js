// What a period cost, what that paid for, how it went, and who it was for.

import { NAMES, current, linkHere, linkTo, query, shared } from "./address.js";
import { firstAdvice } from "./advice.js";
import { DOLLARS, TOKENS, bar, highestOf, legend, plot, sparkline, stacked, svg } from "./charts.js";
import { conversationsTable } from "./conversation.js";
import { atLeast, brief, card, counted, dollars, doubts, empty, figure, following, grouped, h, moment, noMatch, note, percent, priced, replace, showProblem, signed, table, withCode } from "./dom.js";
import { periodBar, tabs } from "./filters.js";
import { flameCard } from "./flame.js";

/** @import { Advice, Change, Child, Column, Course, Courses, Listing, Named, Overview, View } from "./types.d.ts" */

const ROWS = 7;
const ACTIONS = 3;
/** What takes more work than the figures waits so many times as long as it last took. */
const PAUSE_TO_WORK = 5;
const NO_CHANGE = { new: "new", idle: "none", unpriced: "no price" };

const changeOf = (/** @type {Change} */ it) => (it.is === "relative" ? signed(it.by) : NO_CHANGE[it.is]);
const DAYS = new Intl.DateTimeFormat("en", { dateStyle: "medium", timeZone: "UTC" });
const span = (/** @type {{ start: string, end: string }} */ { start, end }) => DAYS.formatRange(new Date(start), new Date(end));

/** @param {Overview} it */
function figures(it) {
  const { change, trend, flame, tools } = it;
  const basis = doubts(it) ? `of the turns, ${doubts(it)}` : "by the provider's own counts";
  const isLow = it.turns_without_definitions > 0;
  const mean = it.turns && it.cumulative / it.turns;
  const compared = trend.compared && `${span(trend.compared.now)}, against ${span(trend.compared.before)}`;
  const amounts = change?.is === "relative" ? `${dollars(change.now_usd)}, after ${dollars(change.before_usd)}` : "";
  const losses = it.cache_losses[0];
  return h(
    "div",
    { class: "figures" },
    it.turns > 0 && [
      figure("Whole bill", priced(it.total_usd), `${counted(it.turns, "turn")} in ${counted(it.conversations, "conversation")}`, basis),
      change && compared && change.is !== "idle" && figure("Change", changeOf(change), amounts, compared),
      Boolean(flame.lost_usd) && figure("Lost caches", priced(flame.lost_usd), `${percent(flame.lost_usd ?? 0, it.total_usd ?? 0)} of the bill`, losses && `for the most part, ${losses.why}`),
      figure(
        "MCP tax",
        atLeast(isLow, priced(it.usd)),
        `${grouped(it.cumulative)} tokens${it.total_usd ? `, ${percent(it.usd ?? 0, it.total_usd)} of the bill` : ""}`,
        isLow ? `definitions are unknown in ${counted(it.turns_without_definitions, "turn")}` : `${it.turn_sources.join(" and ")} turns · ${it.tokenizer}`,
      ),
    ],
    tools.total > 0 && figure("Tools enabled", `${tools.enabled}/${tools.total}`, `MCP takes ${grouped(mean)} tokens a turn, or ${percent(mean, it.context_window)} of ${brief(it.context_window)}`, "as last served"),
    it.saving !== 0 && figure("Net saving", grouped(it.saving), `tokens, ${percent(it.saving, it.always_on)} of always-on`, `modelled · ${it.tokenizer}`),
  );
}

/**
 * @template Row
 * @param {string} key
 * @param {Column<Row>[]} columns
 * @param {Listing<Row>} listing
 * @param {Child} [remark]
 */
function ranked(key, columns, { count, rows }, remark) {
  const isOpen = current().state.get("all") === key;
  const more = count > ROWS && h("a", { href: linkHere({ all: isOpen ? null : key }), "data-key": `all ${key}` }, isOpen ? "Show fewer" : `Show more of the ${grouped(count)}`);
  const cut = isOpen && count > rows.length && note(`These are the first ${rows.length}. `, h("code", {}, `ctxtax report --by ${key}`), " has them all.");
  return card(`By ${key}`, table(`By ${key}`, columns, isOpen ? rows : rows.slice(0, ROWS)), more, cut, remark);
}

/**
 * @param {string} key
 * @param {Overview} it
 * @param {Course[]} courses They come after the other figures.
 */
function breakdown(key, { by, trend }, courses) {
  const listing = by[key];
  const highest = highestOf(listing.rows.map((it) => it.total_usd ?? 0));
  const courseOf = (/** @type {Named} */ it) => courses.find((course) => course.name === it.name);
  const named = (/** @type {Named} */ it) => [
    h("a", { href: linkHere({ [key]: it.name }), "data-key": `${key} ${it.name}` }, it.name),
    doubts(it) && h("small", {}, ` ${doubts(it)}`),
    bar({ colour: "baseline", value: it.total_usd ?? 0 }, highest),
  ];
  const changed = (/** @type {Change | null | undefined} */ change) =>
    change ? h("span", change.is === "relative" ? { class: change.by > 0 ? "rise" : "fall", title: `${dollars(change.now_usd)}, after ${dollars(change.before_usd)}` } : {}, changeOf(change)) : "";
  const drawn = (/** @type {Course | undefined} */ course) => (course ? sparkline(course.bills, trend.bars.map((it) => it.is_partial)) : "");
  /** @type {Column<Named>[]} */
  const columns = [
    { label: key[0].toUpperCase() + key.slice(1), value: (it) => it.name, cell: named },
    { label: "Turns", value: (it) => it.turns },
    { label: "MCP tax", value: (it) => it.usd ?? 0, cell: (it) => priced(it.usd) },
    { label: "Whole bill", value: (it) => it.total_usd ?? 0, cell: (it) => priced(it.total_usd) },
    ...(trend.compared ? [{ label: "Change", value: () => 0, cell: (/** @type {Named} */ it) => changed(courseOf(it)?.change) }] : []),
    ...(trend.bars.length > 1 ? [{ label: "Trend", value: () => "", cell: (/** @type {Named} */ it) => drawn(courseOf(it)) }] : []),
  ];
  const gone = listing.count === listing.rows.length ? courses.filter((course) => !listing.rows.some((it) => it.name === course.name)) : [];
  return listing.rows.some((it) => it.name !== "(none)") && ranked(key, columns, listing, gone.length > 0 && note(`Only in the days before: ${gone.map((it) => it.name).join(", ")}.`));
}

/** @param {Overview} it */
function servers({ servers, usd }) {
  /** @type {Column<Overview["servers"]["rows"][number]>[]} */
  const columns = [
    { label: "Server", value: (it) => it.name, cell: (it) => [h("a", { href: linkTo("tools", { search: it.name }), "data-key": `server ${it.name}` }, it.name), bar({ colour: "tax", value: it.usd }, servers.rows[0].usd)] },
    { label: "Tokens", value: (it) => it.cumulative },
    { label: "MCP tax", value: (it) => it.usd, cell: (it) => priced(usd === null ? null : it.usd) },
  ];
  return servers.count > 0 && ranked("server", columns, servers);
}

/** @param {Overview} it */
function caveats({ warnings }) {
  // Lines to copy into a file come indented.
  const lines = warnings.filter((line) => line.startsWith(" ")).map((line) => line.trim());
  const toCopy = lines.length > 0 && [h("pre", { tabindex: 0, role: "region", "aria-label": "Prices to add" }, lines.join("\n")), note("The dashboard reads prices when it starts, so start it again then.")];
  return [warnings.filter((line) => !line.startsWith(" ")).map(withCode), toCopy];
}

/** @param {Overview} it */
function warnings({ budgets, pushers }) {
  /** @type {Column<Overview["pushers"]["silent"][number]>[]} */
  const ofUsers = [
    { label: "User", value: (it) => it.user },
    { label: "Team", value: (it) => it.team },
    { label: "Last push", value: (it) => (it.last_push ? moment(it.last_push) : "never") },
    { label: "Last turn", value: (it) => (it.last_turn ? moment(it.last_turn) : "none") },
  ];
  const against = (/** @type {number | null} */ spent, /** @type {number | null} */ limit) => (limit === null ? "" : `${priced(spent)} of ${dollars(limit)}`);
  /** @type {Column<Overview["budgets"][number]>[]} */
  const ofBudgets = [
    { label: "Team", value: (it) => it.team ?? "all teams" },
    { label: "Period", value: (it) => it.name },
    { label: "Whole bill", value: (it) => against(it.total_usd, it.budget_total_usd) },
    { label: "MCP tax", value: (it) => against(it.usd, it.budget_usd) },
    { label: "State", value: () => "", cell: (it) => [h("span", { class: `state ${it.exceeded ? "down" : "up"}` }, it.exceeded ? "over" : "within"), h("small", {}, ` ${doubts(it)}`)] },
  ];
  const missing = note(`${grouped(pushers.silent.length)} of ${counted(pushers.count, "user")}. Their latest work is not in these figures, which can look like a saving.`);
  return [
    pushers.silent.length > 0 && card("Stopped reporting", missing, table("Stopped reporting", ofUsers, pushers.silent)),
    budgets.length > 0 && card("Budgets", table("Budgets", ofBudgets, budgets)),
  ];
}

/**
 * @param {HTMLElement} parent
 * @param {Overview} it
 * @param {{ place: number }} chosen The bar that the reader is at.
 */
function drawTrend(parent, { trend: { bars, step }, total_usd }, chosen) {
  const measure = total_usd === null ? TOKENS : DOLLARS;
  const totals = bars.map((it) => (total_usd === null ? it.cumulative : (it.total_usd ?? 0)));
  const taxes = bars.map((it) => (total_usd === null ? it.cumulative : (it.usd ?? 0)));
  const tax = { name: total_usd === null ? "MCP tax, in tokens" : "MCP tax", colour: "tax", values: taxes };
  const layers = [tax, ...(total_usd === null ? [] : [{ name: "The rest of the bill", colour: "total", values: totals.map((total, place) => total - taxes[place]) }])];
  const describe = (/** @type {number} */ place) => {
    const remarks = [bars[place].is_partial && `a partial ${step}`, doubts(bars[place])].filter(Boolean).join(", ");
    return `${bars[place].name}: ${measure.exact(totals[place])} for ${counted(bars[place].turns, "turn")}${remarks && ` (${remarks})`}`;
  };
  const linkOf = (/** @type {number} */ place) => linkHere({ from: bars[place].from, to: bars[place].to, step: null });
  const [chart, readout] = [h("div"), h("p", { class: "readout" })];
  const move = (/** @type {number} */ place) => {
    chosen.place = place;
    replace(readout, describe(place), ". ", h("a", { href: linkOf(place), "data-key": "only" }, `Show only this ${step}`));
  };
  const partial = bars.some((it) => it.is_partial) ? [{ name: `A partial ${step}`, colour: "total partial" }] : [];
  replace(parent, chart, legend([...layers, ...partial]), readout);
  move(chosen.place >= 0 && chosen.place < bars.length ? chosen.place : totals.indexOf(highestOf(totals)));
  plot(
    chart,
    "The bill over time",
    { count: bars.length, labels: bars.map((it) => it.name), unit: step, highest: highestOf(totals), tick: measure.tick },
    (scale) => {
      const veil = (/** @type {number} */ place) => svg("rect", { class: "veil", x: scale.x(place) - scale.step / 2, width: scale.step, y: scale.y(totals[place]), height: scale.y(0) - scale.y(totals[place]) });
      return [stacked(layers, scale), bars.map((it, place) => it.is_partial && veil(place))];
    },
    { place: chosen.place, describe, move, open: (place) => (location.hash = linkOf(place)) },
  );
}

/**
 * Gives a function that starts `update` without waiting for it, unless it is running or has just run.
 * @param {() => Promise<void>} update
 * @param {(error: Error) => void} fail
 */
function aside(update, fail) {
  let dueAt = 0;
  return () => {
    const started = performance.now();
    if (started < dueAt) return;
    dueAt = Infinity;
    update().catch(fail).finally(() => (dueAt = started + (performance.now() - started) * PAUSE_TO_WORK));
  };
}

/** @type {View} */
export function overview(root) {
  const [toDo, tables, body] = [h("div", {}, note("Working it out…")), h("div", { class: "columns wide" }), h("div", { class: "view" })];
  const chosen = { place: -1 };
  /** @type {{ overview?: Overview, courses: Courses }} */
  const known = { courses: {} };
  function drawTables() {
    const it = known.overview;
    if (it) replace(tables, NAMES.map((key) => breakdown(key, it, known.courses[key] ?? [])), servers(it));
  }
  const update = following(root, `overview${query(shared(), {})}`, (/** @type {Overview} */ it) => {
    const isNewDay = known.overview?.today !== it.today;
    known.overview = it;
    if (it.is_empty) return replace(root, current().state.has("team") && periodBar(it.today, it.timezone), it.tools.total > 0 && figures(it), warnings(it), empty());
    if (isNewDay || !body.isConnected) replace(root, periodBar(it.today, it.timezone), body);
    if (it.turns === 0) return replace(body, caveats(it), noMatch(), warnings(it));
    const chart = h("div", { class: "view" });
    const steps = ["day", "week", "month"].map((step) => /** @type {[string, string, boolean]} */ ([`By ${step}`, linkHere({ step }), step === it.trend.step]));
    const compared = it.trend.compared;
    drawTables();
    replace(
      body,
      it.is_limited && note(`You see the team ${it.team} only.`),
      figures(it),
      caveats(it),
      flameCard("Where the money went", it.flame),
      h(
        "div",
        { class: "columns" },
        card("What to do", toDo, note("The savings are over the latest conversations, whatever period is chosen. ", h("a", { href: linkTo("advice"), "data-key": "advice" }, "All advice"))),
        it.trend.bars.length > 0 && card("Trend", tabs("Step", steps), chart),
      ),
      warnings(it),
      tables,
      note(compared ? `Each change compares ${span(compared.now)} with ${span(compared.before)}: as many whole days, and the same weekdays.` : "No change is shown, since the ledger has too few whole days to compare these with."),
      it.dearest.length > 0 && card("Dearest conversations", conversationsTable(it.dearest), h("a", { href: linkTo("conversation"), "data-key": "conversations" }, "More conversations")),
      it.pushers.count > 0 && it.pushers.silent.length === 0 && note(`Each of the ${counted(it.pushers.count, "user")} has pushed lately.`),
      it.notes.map(withCode),
    );
    if (chart.isConnected) drawTrend(chart, it, chosen);
  });
  const follow = following(root, `courses${query(shared(), {})}`, (/** @type {Courses} */ courses) => {
    known.courses = courses;
    drawTables();
  });
  const advise = following(root, `advice${query(shared(["team"]), {})}`, (/** @type {Advice} */ it) => replace(toDo, firstAdvice(it, ACTIONS)));
  const later = [aside(follow, showProblem), aside(advise, showProblem)];
  return async () => {
    await update();
    if (tables.isConnected) later.forEach((start) => start());
  };
}
