// What a period cost, how that went, and who and what it was for.

import { NAMES, current, linkHere, linkTo, query, shared } from "./address.js";
import { findingsOf } from "./advice.js";
import { BILL, DOLLARS, TOKENS, bar, billParts, stackedBars } from "./charts.js";
import { conversationsTable } from "./conversation.js";
import { brief, card, counted, dollars, doubts, empty, figure, focus, following, grouped, h, moment, note, percent, priced, replace, signed, table } from "./dom.js";
import { periodBar, tabs } from "./filters.js";

/** @import { Advice, Child, Column, Listing, Named, Overview, View } from "./types.d.ts" */

const ROWS = 7;
const ADVICE_EVERY = 10;

/** A note from a sentence that has commands between backticks. */
const withCode = (/** @type {string} */ text) => note(text.split("`").map((part, place) => (place % 2 ? h("code", {}, part) : part)));

/** @param {Overview} it */
function figures(it) {
  const source = `${it.turn_sources.join(" and ") || "no"} turns · ${it.tokenizer}`;
  const mean = it.turns && it.cumulative / it.turns;
  const amount = (/** @type {number} */ tokens) => (Math.abs(tokens) < 1e7 ? grouped(tokens) : brief(tokens));
  const change = it.before?.total_usd && it.total_usd !== null ? `; ${signed(it.total_usd / it.before.total_usd - 1)} on as many days before` : "";
  const basis = doubts(it) ? `of the turns, ${doubts(it)}` : "by the provider's own counts";
  return h(
    "div",
    { class: "figures" },
    figure("Whole bill", priced(it.total_usd), `${counted(it.turns, "turn")} in ${counted(it.conversations, "conversation")}${change}`, basis),
    figure("MCP tax", priced(it.usd), it.total_usd ? `${percent(it.usd ?? 0, it.total_usd)} of the bill` : "", basis),
    figure("Cumulative tax", amount(it.cumulative), `tokens; ${grouped(mean)} a turn, or ${percent(mean, it.context_window)} of ${brief(it.context_window)}`, source),
    figure("Tools enabled", `${it.tools.enabled}/${it.tools.total}`, `${grouped(it.tools.total - it.tools.enabled)} disabled`, current().state.has("user") || current().state.has("project") ? "as last served, to all users and projects" : "as last served"),
    figure("Net saving", amount(it.saving), `tokens, ${percent(it.saving, it.always_on)} of always-on`, `modelled · ${it.tokenizer}`),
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
 * @param {Listing<Named>} listing
 */
function breakdown(key, listing) {
  const highest = Math.max(...listing.rows.map((it) => it.total_usd ?? 0));
  const named = (/** @type {Named} */ it) => [
    h("a", { href: linkHere({ [key]: it.name }), "data-key": `${key} ${it.name}` }, it.name),
    doubts(it) && h("small", {}, ` ${doubts(it)}`),
    bar(billParts(it).map((usd, part) => [BILL[part].colour, usd]), highest),
  ];
  /** @type {Column<Named>[]} */
  const columns = [
    { label: key[0].toUpperCase() + key.slice(1), value: (it) => it.name, cell: named },
    { label: "Turns", value: (it) => it.turns },
    { label: "MCP tax", value: (it) => it.usd ?? 0, cell: (it) => priced(it.usd) },
    { label: "Whole bill", value: (it) => it.total_usd ?? 0, cell: (it) => priced(it.total_usd) },
  ];
  return listing.rows.some((it) => it.name !== "(none)") && ranked(key, columns, listing);
}

/** @param {Overview} it */
function servers({ servers, usd }) {
  /** @type {Column<Overview["servers"]["rows"][number]>[]} */
  const columns = [
    { label: "Server", value: (it) => it.name, cell: (it) => [h("a", { href: linkTo("tools", { search: it.name }), "data-key": `server ${it.name}` }, it.name), bar([["carried", it.usd]], servers.rows[0].usd)] },
    { label: "Tokens", value: (it) => it.cumulative },
    { label: "MCP tax", value: (it) => it.usd, cell: (it) => priced(usd === null ? null : it.usd) },
  ];
  return servers.count > 0 && ranked("server", columns, servers, current().state.has("model") && note("A conversation that used several models on one day counts in proportion."));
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
 */
function drawTrend(parent, { trend, total_usd }) {
  const bars = trend.bars.map((it) => ({
    label: it.name,
    title: doubts(it) ? `${it.name} (${doubts(it)})` : it.name,
    parts: total_usd === null ? [it.cumulative] : billParts(it),
    href: linkHere({ from: it.from, to: it.to, step: null }),
  }));
  if (total_usd === null) stackedBars(parent, "The tax over time", [{ name: "MCP tax, in tokens", colour: "carried" }], bars, trend.step, TOKENS);
  else stackedBars(parent, "The bill over time", BILL, bars, trend.step, DOLLARS);
}

/** @type {View} */
export function overview(root) {
  const [toDo, body] = [h("div", {}, note("Working it out…")), h("div", { class: "view" })];
  let [changes, advised] = [0, 0];
  const update = following(`overview${query(shared(), {})}`, (/** @type {Overview} */ it) => {
    changes += 1;
    if (it.is_empty) return replace(root, current().state.has("team") && periodBar(it.today, it.timezone), it.tools.total > 0 && figures(it), warnings(it), empty());
    if (!body.isConnected) replace(root, periodBar(it.today, it.timezone), body);
    if (it.turns === 0) return replace(body, card("No turn matches", h("p", {}, "Choose a longer period, or remove a filter.")), warnings(it));
    const [chart, focused] = [h("div"), document.activeElement?.getAttribute("data-key")];
    const steps = ["day", "week", "month"].map((step) => /** @type {[string, string, boolean]} */ ([`By ${step}`, linkHere({ step }), step === it.trend.step]));
    const all = h("a", { href: linkTo("conversation"), "data-key": "conversations" }, "More conversations");
    replace(
      body,
      it.is_limited && note(`You see the team ${it.team} only.`),
      figures(it),
      it.trend.bars.length > 0 && card("Trend", tabs("Step", steps), chart),
      warnings(it),
      h("div", { class: "columns" }, NAMES.map((key) => breakdown(key, it.by[key])), servers(it), card("What to do", note("The savings are over the latest conversations, whatever period is chosen."), toDo, h("a", { href: linkTo("advice"), "data-key": "advice" }, "All advice"))),
      it.dearest.length > 0 && card("Dearest conversations", conversationsTable(it.dearest), all),
      it.pushers.count > 0 && it.pushers.silent.length === 0 && note(`Each of the ${counted(it.pushers.count, "user")} has pushed lately.`),
      it.unpriced_models.length > 0 && withCode(`There is no price for ${it.unpriced_models.join(", ")}. \`ctxtax report\` says how to add one.`),
      it.notes.map(withCode),
    );
    if (chart.isConnected) drawTrend(chart, it);
    if (focused) focus(body, focused);
  });
  const advise = following(`advice${query(shared(["team"]), {})}`, (/** @type {Advice} */ { advice }) => replace(toDo, findingsOf(advice?.findings.slice(0, 3) ?? [])));
  return async () => {
    await update();
    // Advice takes more work than the figures, and changes less.
    if (toDo.isConnected && (advised === 0 || changes >= advised + ADVICE_EVERY)) {
      advised = changes;
      advise().catch((error) => replace(toDo, note(`There is no advice: ${error.message}`)));
    }
  };
}
