// What to change, ranked by what it would save on the whole bill, and what came of the changes that were made.

import { query, shared } from "./address.js";
import { card, counted, dollars, empty, figure, following, grouped, h, moment, note, percent, priced, replace, table, withCode } from "./dom.js";
import { teamOnly } from "./filters.js";

/** @import { Action, Advice, Column, Finding, Outcome, Pace, View } from "./types.d.ts" */

/**
 * @param {Action[]} actions
 * @param {boolean} isWhole With what each assumes, and its lines for a managed file.
 */
function actionsOf(actions, isWhole) {
  const managed = (/** @type {Action} */ it) =>
    it.managed && h("details", {}, h("summary", { "data-key": `managed ${it.id}` }, "For every machine of a fleet"), note(`In ${it.managed.file}:`), h("pre", {}, it.managed.text));
  const item = (/** @type {Action} */ it) =>
    h(
      "li",
      {},
      h("span", { class: "saving" }, dollars(it.saves_usd), h("small", {}, `${dollars(it.low_usd)} to ${dollars(it.high_usd)}`)),
      h("div", { class: "steps-of" }, h("strong", {}, it.title), isWhole && note(`It assumes that ${it.assumes}.`), it.command && h("pre", {}, it.command), isWhole && managed(it)),
    );
  return actions.length > 0 ? h("ol", { class: "findings" }, actions.map(item)) : h("p", {}, "No change would have saved 1% of a host's bill.");
}

/** @param {Outcome[]} applied */
function outcomes(applied) {
  const pace = (/** @type {Pace} */ it) =>
    it.turns === 0 ? "No conversation yet" : `${grouped(it.mean_context)} tokens and ${priced(it.turn_usd)} a turn; ${counted(it.turns, "turn")} in ${counted(it.conversations, "conversation")}`;
  /** @type {Column<Outcome>[]} */
  const columns = [
    { label: "Change", value: (it) => it.id, cell: (it) => [h("code", {}, it.id), h("small", { class: "below" }, moment(it.at))] },
    { label: "Predicted", value: (it) => (it.predicted_share === null ? "" : `saves ${percent(it.predicted_share, 1)}`) },
    { label: "Before", value: (it) => pace(it.before) },
    { label: "After", value: (it) => pace(it.after), cell: (it) => (it.trial ? h("a", { href: `#trial${query(new URLSearchParams(), { trial: it.trial })}` }, "It is on trial") : pace(it.after)) },
  ];
  return applied.length > 0 && card("What you have changed", table("Applied", columns, applied), withCode("This is no proof, since the work differs too. `ctxtax apply --trial` gives one, and `ctxtax undo` takes a change back."));
}

/** @param {Finding[]} findings */
function findingsOf(findings) {
  const item = (/** @type {Finding} */ it) =>
    h(
      "li",
      {},
      h("span", { class: "saving" }, it.saves_usd ? dollars(it.saves_usd) : "–", it.saving > 0 && h("small", {}, `${grouped(it.saving)} tokens less`)),
      h("div", {}, h("strong", {}, it.fixed_in === "server" && `${it.server}: `, it.change), it.suggestion && h("span", { class: "tag" }, "suggestion"), note(it.evidence)),
    );
  return h("ol", { class: "findings" }, findings.map(item));
}

/** No conversation was of a host whose settings ctxtax knows, as with a service. All that is left is advice on MCP. */
const hasOnlyFindings = (/** @type {Advice} */ it) => it.bill_usd === 0 && Boolean(it.advice?.findings.length);

/**
 * @param {Advice} it
 * @param {number} most
 */
export const firstAdvice = (it, most) => (it.advice && hasOnlyFindings(it) ? findingsOf(it.advice.findings.slice(0, most)) : actionsOf(it.actions.slice(0, most), false));

/** @param {Advice} it */
function ofServers({ advice, actions, knows_definitions }) {
  if (!advice || advice.findings.length === 0) return false;
  const basis = advice.basis === "ledger" ? `${counted(advice.turns, "turn")} of ${counted(advice.conversations, "conversation")}` : `an assumed conversation of ${counted(advice.turns, "turn")}`;
  return h(
    "details",
    { class: "card", open: knows_definitions || actions.length === 0 },
    h("summary", { "data-key": "servers" }, h("h2", {}, "MCP, server by server")),
    findingsOf(advice.findings),
    withCode(
      `These are modelled in ${advice.tokenizer} over ${basis}. Each stands by itself, so they do not add up. \`ctxtax advise --write\` saves the proxy's settings.` +
        (knows_definitions ? "" : " For advice on the definitions themselves, name your config: `ctxtax dashboard .mcp.json`."),
    ),
  );
}

/** @type {View} */
export function advice(root) {
  replace(root, note("Working it out…"));
  return following(root, `advice${query(shared(["team"]), {})}`, (/** @type {Advice} */ it) => {
    const { actions, together } = it;
    if (!it.since || hasOnlyFindings(it)) return replace(root, teamOnly("the latest conversations"), outcomes(it.applied), ofServers(it) || empty());
    const saving = figure("Together they save", dollars(together.saves_usd), `${dollars(together.low_usd)} to ${dollars(together.high_usd)}`, "modelled, by replaying each turn");
    const share = figure("Share of the bill", percent(together.saves_usd, it.bill_usd), `of ${dollars(it.bill_usd)}`, `${counted(it.conversations, "conversation")} since ${moment(it.since)}`);
    replace(
      root,
      teamOnly("the latest conversations"),
      actions.length > 0 && h("div", { class: "figures" }, saving, share),
      card("What to do", actionsOf(actions, true), actions.length > 0 && !it.is_own && note("Each user runs a command on their own machine.")),
      outcomes(it.applied),
      ofServers(it),
    );
  });
}
