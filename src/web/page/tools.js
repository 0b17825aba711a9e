// Servers and tools, sorted and searched.

import { current, linkTo, query, remember, shared } from "./address.js";
import { card, counted, doubts, empty, focus, following, grouped, h, keepingPlace, note, priced, replace, table, withCode } from "./dom.js";
import { chips } from "./filters.js";

/** @import { Column, Tools, Usage, View } from "./types.d.ts" */

/** The others are drawn when the user asks. */
const FIRST_ROWS = 300;

/** @type {Column<Usage>} */
const HEALTH = { label: "Health", value: (it) => it.health, cell: (it) => (it.server.startsWith("(") || it.health === "unknown" ? "" : h("span", { class: `state ${it.health}` }, it.health)) };

/** @type {Column<Usage>[]} */
const FIGURES = [
  { label: "Definition", value: (it) => it.size, cell: (it) => (it.size > 0 ? grouped(it.size) : "") },
  { label: "Calls", value: (it) => it.calls },
  { label: "Errors", value: (it) => it.errors },
  { label: "Raw results", value: (it) => it.raw },
  { label: "Delivered", value: (it) => it.delivered },
  { label: "MCP tax", value: (it) => it.usd ?? 0, cell: (it) => priced(it.usd) },
  { label: "Cumulative tax", value: (it) => it.cumulative },
];

/**
 * @template Row
 * @param {string} name
 * @param {Column<Row>[]} columns It starts sorted by the last.
 */
function sortable(name, columns) {
  const element = h("div");
  const [key, { state }] = [name.toLowerCase(), current()];
  let sorted = columns.find(({ label }) => label === state.get(`${key}_by`)) ?? columns[columns.length - 1];
  let descends = !state.has(`${key}_ascending`);
  let most = FIRST_ROWS;
  /** @param {Row[]} rows */
  function draw(rows) {
    const order = (/** @type {Row} */ first, /** @type {Row} */ second) => {
      const [left, right] = [sorted.value(first), sorted.value(second)];
      return (typeof left === "number" ? left - Number(right) : left.localeCompare(String(right))) * (descends ? -1 : 1);
    };
    const drawn = table(name, columns, rows.toSorted(order).slice(0, most), (column) => {
      const button = h("button", { type: "button", "data-key": `${name} ${column.label}` }, column.label);
      button.onclick = () => {
        descends = column === sorted ? !descends : rows.length > 0 && typeof column.value(rows[0]) === "number";
        sorted = column;
        remember({ [`${key}_by`]: column.label, [`${key}_ascending`]: descends ? null : "yes" });
        draw(rows);
      };
      return [{ "aria-sort": column === sorted && (descends ? "descending" : "ascending") }, button];
    });
    const more = h("button", { type: "button", class: "link" }, `Show all ${grouped(rows.length)}`);
    more.onclick = () => {
      most = Infinity;
      keepingPlace(element, () => draw(rows));
      focus(element, name);
    };
    replace(element, drawn, rows.length === 0 && note("Nothing matches."), rows.length > most && h("p", {}, more));
  }
  return { element, draw };
}

const lacking = (/** @type {Tools} */ it) =>
  it.turns_without_definitions > 0 ? `The tax is too low, since the logs of ${counted(it.turns_without_definitions, "turn")} do not show the tools' definitions. ` : "";

const withoutServers = (/** @type {Tools} */ it) =>
  card(
    "No MCP server is known here",
    h("p", {}, `None of these ${counted(it.turns, "turn")} called one. `, h("a", { href: linkTo("overview") }, "The overview"), " has the cost of the host's own tools."),
    it.turns_without_definitions > 0 && withCode("Their logs do not show definitions, so an idle server may still be paid for. `ctxtax measure --host HOST` tells."),
  );

/** @type {View} */
export function tools(root) {
  const search = h("input", { type: "search", placeholder: "Search servers and tools", "aria-label": "Search servers and tools", value: current().state.get("search") ?? "" });
  const neverCalled = h("input", { type: "checkbox", checked: current().state.has("never_called") });
  const method = note();
  /** @type {Column<Tools["servers"][number]>[]} */
  const ofServers = [
    { label: "Server", value: (it) => it.server },
    HEALTH,
    { label: "Failures", value: (it) => it.failures },
    { label: "Mean latency", value: (it) => it.latency, cell: (it) => (it.latency > 0 ? `${it.latency.toFixed(it.latency < 10 ? 1 : 0)} ms` : "") },
    ...FIGURES,
  ];
  const servers = sortable("Servers", ofServers);
  const all = sortable("Tools", [{ label: "Tool", value: (it) => it.name }, { label: "Server", value: (it) => it.server }, { label: "State", value: (it) => it.state }, ...FIGURES]);
  return following(root, `tools${query(shared(), {})}`, (/** @type {Tools} */ it) => {
    if (it.servers.length === 0) return replace(root, chips(), it.is_empty || it.turns === 0 ? empty() : withoutServers(it));
    if (!search.isConnected) {
      replace(root, chips(), search, h("label", {}, neverCalled, " Only tools that were never called"), card("Servers", servers.element), card("Tools", all.element), method);
    }
    const doubt = doubts({ ...it.cost, turns: it.turns });
    method.textContent = `${lacking(it)}Tokens are ${it.tokenizer}. A definition is as it was last listed, and costs that much on every turn. Only a proxy knows health and latency. Results are counted once: as the server sent them, and as the model got them. The whole bill is ${priced(it.cost.total_usd)}${doubt && `, with ${doubt} turns`}.`;
    const show = () => {
      const words = search.value.toLowerCase().split(/\s+/);
      const wanted = it.tools.filter((tool) => !neverCalled.checked || tool.is_never_called);
      const found = wanted.filter(({ server, name }) => words.every((word) => `${server} ${name}`.toLowerCase().includes(word)));
      const owners = new Set(found.map(({ server }) => server));
      servers.draw(it.servers.filter(({ server }) => owners.has(server) || (!neverCalled.checked && words.every((word) => server.toLowerCase().includes(word)))));
      all.draw(found);
    };
    search.oninput = neverCalled.oninput = () => {
      remember({ search: search.value, never_called: neverCalled.checked ? "yes" : null });
      show();
    };
    show();
  });
}
