// What to change, ranked by what it would save on the whole bill.

import { query, shared } from "./address.js";
import { card, counted, dollars, empty, figure, following, grouped, h, note, percent, replace } from "./dom.js";
import { teamOnly } from "./filters.js";

/** @import { Advice, Finding, View } from "./types.d.ts" */

/** @param {Finding[]} findings */
export function findingsOf(findings) {
  const item = (/** @type {Finding} */ it) =>
    h(
      "li",
      {},
      h("span", { class: "saving" }, it.saves_usd ? dollars(it.saves_usd) : "–", it.saving > 0 && h("small", {}, `${grouped(it.saving)} tokens less`)),
      h("div", {}, h("strong", {}, it.fixed_in === "server" && `${it.server}: `, it.change), it.suggestion && h("span", { class: "tag" }, "suggestion"), note(it.evidence)),
    );
  return findings.length > 0 ? h("ol", { class: "findings" }, findings.map(item)) : note("There is nothing to change.");
}

/** @type {View} */
export function advice(root) {
  replace(root, note("Working it out…"));
  return following(`advice${query(shared(["team"]), {})}`, (/** @type {Advice} */ { advice, knows_definitions }) => {
    if (!advice) return replace(root, teamOnly("the latest conversations"), empty());
    const { plan, turns } = advice;
    const basis = advice.basis === "ledger" ? `${counted(turns, "turn")} of the latest ${counted(advice.conversations, "conversation")}` : `an assumed conversation of ${counted(turns, "turn")}`;
    const settings = [`mode = "${plan.mode}"`, plan.filter && "filter", plan.compact && "compact"].filter(Boolean).join(", ");
    const [paid, planned] = [plan.bill_before_usd, plan.bill_after_usd];
    const tax = `a tax of ${grouped(plan.after)} tokens instead of ${grouped(plan.before)}, in ${counted(plan.turns_after, "turn")} instead of ${grouped(plan.turns_before)}`;
    const verdict = plan.changes_nothing
      ? figure("The cheapest plan", "Change nothing", `it paid a tax of ${grouped(plan.before)} tokens`, settings)
      : paid === null || planned === null
        ? figure("All of it together saves", "No price", tax, settings)
        : figure("All of it together saves", percent(paid - planned, paid), `a bill of ${dollars(planned)} instead of ${dollars(paid)}, with ${tax}`, settings);
    replace(
      root,
      teamOnly("the latest conversations"),
      h(
        "div",
        { class: "figures" },
        verdict,
        advice.scorecard.map(({ question, passed, detail }) => figure(question, passed === null ? "Unknown" : passed ? "Yes" : "No", detail)),
      ),
      card("Changes", findingsOf(advice.findings)),
      note(
        `Savings are modelled in ${advice.tokenizer} over ${basis}, at the prices of ${advice.models.join(", ")}. Each stands by itself, so they do not add up. `,
        `A turn that was not observed is taken to have a host prompt of ${grouped(advice.assumed.host_prompt)} tokens. `,
        advice.without_facts > 0 && `For ${counted(advice.without_facts, "conversation")} the tools' sizes in other modes are unknown, and typical ones stand in. `,
        h("code", {}, "ctxtax advise --write"),
        " saves the settings, and ",
        h("code", {}, "--write-trial"),
        " puts them to the test.",
        !knows_definitions && [" For advice on the definitions themselves, name your config: ", h("code", {}, "ctxtax dashboard .mcp.json"), "."],
      ),
    );
  });
}
