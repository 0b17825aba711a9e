// What a controlled trial has shown of the real bill.

import { linkHere, query, remember, shared } from "./address.js";
import { card, figure, following, grouped, h, moment, note, priced, replace, signed, table } from "./dom.js";
import { tabs, teamOnly } from "./filters.js";

/** @import { Arm, Column, Results, Trial, View } from "./types.d.ts" */

const VERDICTS = { saves: "It saves", costs: "It costs more", undecided: "Undecided" };

/** @type {Column<Arm>[]} */
const OF_ARMS = [
  { label: "Arm", value: (it) => it.name },
  { label: "Starts", value: (it) => it.starts },
  { label: "Conversations", value: (it) => it.conversations },
  { label: "Turns", value: (it) => it.turns },
  { label: "Whole bill", value: (it) => it.total_usd ?? 0, cell: (it) => priced(it.total_usd) },
  { label: "A start", value: () => 0, cell: (it) => priced(it.total_usd && it.total_usd / it.starts) },
  { label: "MCP tax", value: (it) => it.usd ?? 0, cell: (it) => priced(it.usd) },
  { label: "Tool errors", value: (it) => it.tool_errors },
  { label: "Held, read whole", value: (it) => it.read_whole, cell: (it) => `${grouped(it.read_whole)} of ${grouped(it.held)}` },
  { label: "Lost caches", value: (it) => it.lost_caches },
];

/** @type {Column<Results["unassigned"][number]>[]} */
const OF_UNASSIGNED = [
  { label: "Why", value: (it) => it.description },
  { label: "Conversations", value: (it) => it.conversations },
  { label: "Turns", value: (it) => it.turns },
  { label: "Whole bill", value: (it) => it.total_usd ?? 0, cell: (it) => priced(it.total_usd) },
];

const none = () =>
  card(
    "No trial has begun",
    h("p", {}, "A trial gives changed settings to a random share of your hosts' starts, and compares what the provider billed."),
    h("pre", {}, "ctxtax apply --trial ID       # for one of the host's own settings\nctxtax advise --write-trial   # for the proxy's; install the file as your policy"),
  );

/** @param {Results} it */
function figures({ name, since, verdict, change, needs, arms }) {
  const interval = change.high === null ? "there is no interval yet" : `from ${signed(change.low)} to ${signed(change.high)}`;
  return h(
    "div",
    { class: "figures" },
    figure("Verdict", VERDICTS[verdict], `${arms[1].name} against ${arms[0].name}`, `${name}, since ${moment(since)}`),
    figure("Change in the bill", change.estimate === null || change.high === null ? "Unknown" : signed(change.estimate), interval, "95% confidence, at every look"),
    needs && figure("Still needed", grouped(needs.starts), "more starts of a host, by estimate"),
  );
}

/** @type {View} */
export function trial(root) {
  return following(root, `trial${query(shared(["team", "trial"]), {})}`, (/** @type {Trial} */ { names, results }) => {
    const others = names.length > (results ? 1 : 0) && tabs("Trial", names.map((name) => [name, linkHere({ trial: name }), name === results?.name]));
    if (!results) return replace(root, teamOnly("the whole trial"), others, names.length > 0 ? card("There is no trial of that name", h("p", {}, "Choose one of those above.")) : none());
    // A link to this view should still show this trial when a later one has begun.
    remember({ trial: results.name });
    const idle = results.arms.reduce((sum, arm) => sum + arm.assigned_starts - arm.starts, 0);
    const leftOut = [results.unassigned.length > 0 && table("Left out", OF_UNASSIGNED, results.unassigned), idle > 0 && note(`Starts without an observed or logged turn: ${grouped(idle)}.`)];
    replace(
      root,
      teamOnly("the whole trial"),
      others,
      figures(results),
      card("What it shows", results.warnings.map((line) => h("p", { class: "state down" }, line)), results.summary.map((line) => h("p", {}, line))),
      card("The arms", table("Arms", OF_ARMS, results.arms)),
      leftOut.some(Boolean) && card("Left out", leftOut),
    );
  });
}
