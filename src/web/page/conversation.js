// One conversation, turn by turn.

import { current, linkHere, linkTo, query } from "./address.js";
import { BILL, DOLLARS, TOKENS, billParts, curves, stackedBars } from "./charts.js";
import { card, counted, doubts, empty, figure, focus, following, grouped, h, moment, note, percent, priced, replace, table } from "./dom.js";
import { chips, tabs } from "./filters.js";

/** @import { Cause, Column, Conversation, Summary, Turn, View } from "./types.d.ts" */

const PARTS = [
  { name: "Definitions", colour: "definitions" },
  { name: "Carried results", colour: "carried" },
  { name: "New results", colour: "fresh" },
  { name: "Discovery", colour: "discovery" },
  { name: "Skills", colour: "skills" },
];

/**
 * @param {Summary} conversation
 * @param {number} [turn]
 */
const linkOf = ({ id, user }, turn) => linkTo("conversation", { of: user, order: current().state.get("order"), turn }, id);

/**
 * @param {Summary[]} conversations
 * @param {Summary | null} [chosen]
 */
export function conversationsTable(conversations, chosen) {
  const link = (/** @type {Summary} */ it) =>
    h("a", { href: linkOf(it), "data-key": `conversation ${it.id} ${it.user}`, "aria-current": it.id === chosen?.id && it.user === chosen.user && "true" }, it.id);
  /** @type {Column<Summary>[]} */
  const columns = [
    { label: "Conversation", value: (it) => it.id, cell: link },
    { label: "Whose", value: (it) => [it.user, it.team, it.project].filter(Boolean).join(", ") },
    { label: "Host", value: (it) => `${it.host}, ${it.mode}` },
    { label: "Started", value: (it) => moment(it.started) },
    { label: "Turns", value: (it) => it.turns },
    { label: "Cumulative tax", value: (it) => it.cumulative },
    { label: "MCP tax", value: (it) => it.usd ?? 0, cell: (it) => priced(it.usd) },
    { label: "Whole bill", value: (it) => it.total_usd ?? 0, cell: (it) => [priced(it.total_usd), doubts(it) && h("small", { class: "below" }, doubts(it))] },
  ];
  return table("Conversations", columns, conversations);
}

/**
 * @param {string} name
 * @param {Cause[]} causes
 * @param {Summary} chosen
 */
function causesTable(name, causes, chosen) {
  /** @type {Column<Cause>[]} */
  const columns = [
    { label: "Cause", value: (it) => it.what },
    { label: "From turn", value: (it) => it.turn, cell: (it) => h("a", { href: linkOf(chosen, it.turn), "data-key": `${name} ${it.turn} ${it.what}` }, `Turn ${it.turn}`) },
    { label: "Tokens", value: (it) => it.tokens },
    { label: "Turns that paid", value: (it) => it.turns },
    { label: "Cost in all", value: (it) => it.usd ?? 0, cell: (it) => priced(it.usd) },
  ];
  return causes.length > 0 ? table(name, columns, causes) : note("It paid for nothing new of MCP's, and lost no cache.");
}

/**
 * @param {Turn} it
 * @param {Summary} chosen
 */
function turnCard(it, chosen) {
  const tax = grouped(it.parts.reduce((sum, part) => sum + part, 0));
  const facts = `${moment(it.started)}, ${it.model ?? "no known model"}. Its bill is ${priced(it.total_usd)}, and its tax ${tax} tokens (${priced(it.usd)}).`;
  return card(`Turn ${it.turn}`, h("p", {}, facts), causesTable("New in this turn", it.causes, chosen));
}

/** @param {Turn[]} turns */
function turnsTable(turns) {
  /** @type {Column<Turn>[]} */
  const columns = [
    { label: "Turn", value: (it) => it.turn },
    ...PARTS.map(({ name }, index) => ({ label: name, value: (/** @type {Turn} */ it) => it.parts[index] })),
    { label: "Cumulative", value: (it) => it.cumulative },
    { label: "Always-on", value: (it) => it.always_on },
    { label: "Whole bill", value: (it) => it.total_usd ?? 0, cell: (it) => priced(it.total_usd) },
  ];
  return table("Turns", columns, turns);
}

/** @param {Conversation} it */
function listCard({ recent, chosen, timezone }) {
  const { state } = current();
  const isLatest = state.get("order") === "latest";
  const days = (state.has("from") || state.has("to")) && note(`The figures in this list are of the days from ${state.get("from") ?? "the first"} to ${state.get("to") ?? "the last"} (${timezone}).`);
  const orders = tabs("Order", [["Dearest", linkHere({ order: null }), !isLatest], ["Latest", linkHere({ order: "latest" }), isLatest]]);
  return card("Conversations", orders, chips(), days, recent.length > 0 ? conversationsTable(recent, chosen) : note("None matches, or they were pruned."));
}

/** @type {View} */
export function conversation(root, id) {
  const numbers = h("div");
  const details = h("details", { class: "card" }, h("summary", { "data-key": "numbers" }, "The same as numbers"), numbers);
  return following(`conversation${query(current().state, { id })}`, (/** @type {Conversation} */ it) => {
    const { tokenizer, chosen, bars } = it;
    if (it.is_empty) return replace(root, chips(), empty());
    if (!chosen) return replace(root, id && card("There is no such conversation here", h("p", {}, "It may have been pruned, or be another team's.")), listCard(it));
    const [bills, perTurn, cumulative, focused] = [h("div"), h("div"), h("div"), document.activeElement?.getAttribute("data-key")];
    const [source, saving] = [`${chosen.turn_source} turns · ${tokenizer}`, chosen.always_on - chosen.cumulative];
    const [detail, isFirstDraw] = [it.turn && turnCard(it.turn, chosen), !root.hasChildNodes()];
    const thinned = (/** @type {string} */ which) => bars.length < chosen.turns && note(`Of each stretch of turns, the one with ${which} is shown.`);
    replace(
      root,
      h("h2", { class: "title" }, chosen.id, h("small", {}, [chosen.user, chosen.project, chosen.host, chosen.mode].filter(Boolean).join(", "))),
      h(
        "div",
        { class: "figures" },
        figure("Whole bill", priced(chosen.total_usd), `of which MCP's tax is ${priced(chosen.usd)}`, doubts(chosen) || "by the provider's own counts"),
        figure("Cumulative tax", grouped(chosen.cumulative), `tokens over ${counted(chosen.turns, "turn")} and ${counted(it.calls ?? 0, "call")}`, source),
        figure("Always-on", grouped(chosen.always_on), "tokens for the same calls", `modelled · ${tokenizer}`),
        figure("Net saving", grouped(saving), `tokens, ${percent(saving, chosen.always_on)} of always-on`, `modelled · ${tokenizer}`),
      ),
      h("div", { class: "columns" }, card("Tax per turn", perTurn, thinned("the largest new results")), chosen.total_usd !== null && card("Bill per turn", bills, thinned("the highest bill"))),
      detail,
      card("What it paid for most", causesTable("Causes", it.causes, chosen)),
      card("Cumulative tax", cumulative),
      details,
      listCard(it),
    );
    const stack = (/** @type {Turn} */ { turn }, /** @type {number[]} */ parts) => ({ label: String(turn), title: `Turn ${turn}`, parts, href: linkOf(chosen, turn) });
    stackedBars(perTurn, "The tax of each turn, by its cause", PARTS, bars.map((turn) => stack(turn, turn.parts)), "turn", TOKENS);
    if (bills.isConnected) stackedBars(bills, "The bill of each turn", BILL, it.bill_bars.map((turn) => stack(turn, billParts(turn))), "turn", DOLLARS);
    curves(cumulative, "The cumulative tax, beside that of always-on", bars.map(({ turn }) => turn), [
      { name: "This conversation", colour: "total", values: bars.map((turn) => turn.cumulative) },
      { name: "Always-on (modelled)", colour: "baseline", values: bars.map((turn) => turn.always_on) },
    ]);
    replace(numbers, turnsTable(bars));
    if (focused) focus(root, focused);
    if (detail && isFirstDraw) detail.scrollIntoView({ block: "nearest" });
  });
}
