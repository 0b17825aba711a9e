// The period and the filters, above a view.

import { NAMES, current, linkHere } from "./address.js";
import { h, note } from "./dom.js";

const DAY_MS = 86_400_000;

const shifted = (/** @type {string} */ day, /** @type {number} */ days) => new Date(Date.parse(day) + days * DAY_MS).toISOString().slice(0, 10);

/**
 * Each is a range of dates, so that a link shows the same days next month.
 * @param {string} today
 * @returns {[label: string, from: string | null, to: string | null][]}
 */
function periods(today) {
  const monday = shifted(today, -((new Date(today).getUTCDay() + 6) % 7));
  const lastMonthsEnd = shifted(`${today.slice(0, 8)}01`, -1);
  return [
    ["Last week", shifted(monday, -7), shifted(monday, -1)],
    ["7 days", shifted(today, -6), today],
    ["30 days", shifted(today, -29), today],
    ["Last month", `${lastMonthsEnd.slice(0, 8)}01`, lastMonthsEnd],
    ["All time", null, null],
  ];
}

/**
 * @param {string} label
 * @param {[text: string, href: string, isCurrent: boolean][]} choices
 */
export const tabs = (label, choices) =>
  h("div", { class: "tabs", role: "group", "aria-label": label }, choices.map(([text, href, isCurrent]) => h("a", { href, "data-key": `${label} ${text}`, "aria-current": isCurrent && "true" }, text)));

/**
 * The filters of these keys that are set, each a link that removes it.
 * @param {string[]} [keys]
 */
export function chips(keys = ["from", "to", ...NAMES]) {
  const set = [...current().state].filter(([key]) => keys.includes(key));
  const chip = (/** @type {[string, string]} */ [key, name]) => h("a", { class: "chip", href: linkHere({ [key]: null }), "data-key": `without ${key}`, title: "Remove this filter" }, `${key}: ${name}`);
  return set.length > 0 && h("div", { class: "tabs" }, set.map(chip));
}

/** For a view that goes by the team alone. */
export function teamOnly(/** @type {string} */ scope) {
  const hasOthers = [...current().state.keys()].some((key) => ["from", "to", ...NAMES].includes(key) && key !== "team");
  return [chips(["team"]), hasOthers && note(`This view is of ${scope}. Of the filters, only the team applies.`)];
}

/**
 * It is made once a day, so that new figures do not interrupt typing.
 * @param {string} today
 * @param {string} timezone
 */
export function periodBar(today, timezone) {
  const { state } = current();
  const [from, to] = ["from", "to"].map((name) => h("input", { type: "date", name, value: state.get(name) ?? "" }));
  const form = h("form", { class: "tabs" }, h("label", {}, "From ", from), h("label", {}, "to ", to), h("button", { "data-key": "show" }, "Show"), h("small", {}, timezone));
  form.onsubmit = (event) => {
    event.preventDefault();
    const [first, last] = to.value ? [from.value, to.value].sort() : [from.value, ""];
    location.hash = linkHere({ from: first, to: last });
  };
  const usual = periods(today).map(([label, first, last]) => /** @type {[string, string, boolean]} */ ([label, linkHere({ from: first, to: last }), first === state.get("from") && last === state.get("to")]));
  return h("div", { class: "filters" }, tabs("Period", usual), form, chips(NAMES));
}
