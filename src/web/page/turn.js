// One turn of a conversation: what it added, what it carried, what it cost and why.

import { card, counted, grouped, h, moment, note, priced, table } from "./dom.js";

/** @import { Child, Column, OpenedTurn, Stay, TurnFacts } from "./types.d.ts" */
/** @typedef {(turn: number) => Child} TurnLink */

const swatch = (/** @type {string} */ kind) => h("i", { class: `swatch kind-${kind}` });

/**
 * @param {string} name
 * @param {Stay[]} stays
 * @param {TurnLink} [link] Without it, the first turn of each is left unsaid.
 */
export function staysTable(name, stays, link) {
  /** @type {Column<Stay>[]} */
  const columns = [
    { label: "Part", value: (it) => it.title, cell: (it) => [swatch(it.kind), it.title] },
    ...(link ? [{ label: "Entered", value: (/** @type {Stay} */ it) => it.first, cell: (/** @type {Stay} */ it) => link(it.first) }] : []),
    { label: "Tokens", value: (it) => it.tokens },
    { label: "Turns that paid", value: (it) => it.turns },
    { label: "Cost of its stay", value: (it) => it.total_usd ?? 0, cell: (it) => priced(it.total_usd) },
  ];
  return table(name, columns, stays);
}

/** It is empty for a usual turn. */
export function whatHappened(/** @type {TurnFacts} */ { is_compacted, cache_loss }) {
  const lost = cache_loss && `It lost its cache (${cache_loss.why}): ${counted(cache_loss.tokens, "token")} were sent again${cache_loss.usd === null ? "" : `, for ${priced(cache_loss.usd)} more`}.`;
  return [is_compacted && "The history had just been compacted.", lost].filter(Boolean).join(" ");
}

/**
 * @param {OpenedTurn} it
 * @param {TurnLink} link
 */
export function turnCard(it, link) {
  const { input, cache_read, cache_write, output } = it.usage;
  const sent = `It sent ${counted(input, "token")}, of which ${grouped(cache_read)} were read from the cache and ${grouped(cache_write)} written to it. The model wrote ${grouped(output)}.`;
  /** @type {Column<OpenedTurn["kinds"][number]>[]} */
  const columns = [
    { label: "Kind", value: (it) => it.title, cell: (it) => [swatch(it.kind), it.title] },
    { label: "Tokens", value: (it) => it.tokens },
    { label: "Cost", value: (it) => it.total_usd ?? 0, cell: (it) => priced(it.total_usd) },
    { label: "Of that, lost cache", value: (it) => it.lost_usd ?? 0, cell: (it) => priced(it.lost_usd) },
  ];
  const { count, rows } = it.carried;
  const carried = [staysTable("Carried", rows, link), count > rows.length && note(`These are the largest ${rows.length}.`)];
  const section = (/** @type {string} */ title, /** @type {Child} */ content) => h("div", { class: "view short" }, h("h3", {}, title), content);
  return card(
    `Turn ${it.turn} cost ${it.total_usd === null ? "an unknown amount" : priced(it.total_usd)}`,
    h("p", {}, whatHappened(it) && h("strong", {}, whatHappened(it), " "), sent),
    h(
      "div",
      { class: "columns" },
      section("What it added", it.added.length > 0 ? staysTable("Added", it.added) : note("Nothing: the turn before had sent all of it.")),
      section("What it paid for", table("Paid for", columns, it.kinds)),
    ),
    count > 0 && h("details", { class: "short" }, h("summary", { "data-key": "carried" }, `What it carried: ${counted(count, "part")}`), carried),
    note([it.started && moment(it.started), it.model ?? "No known model", `MCP's tax: ${grouped(it.tax)} tokens`, it.is_modelled && "Its bill is modelled"].filter(Boolean).join(" · ")),
  );
}
