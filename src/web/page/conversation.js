// One conversation, turn by turn.

import { current, linkHere, linkTo, query, remember, shared } from "./address.js";
import { DOLLARS, bar, highestOf, legend, plot, stacked, svg } from "./charts.js";
import { ask, atLeast, card, counted, doubts, empty, figure, following, grouped, h, moment, note, percent, priced, replace, showProblem, table } from "./dom.js";
import { chips, tabs } from "./filters.js";
import { flameCard } from "./flame.js";
import { staysTable, turnCard, whatHappened } from "./turn.js";

/** @import { Column, Conversation, OpenedTurn, Picture, Summary, TurnFacts, View } from "./types.d.ts" */
/** @import { TurnLink } from "./turn.js" */

const MARKS = [
  { name: "Compaction", colour: "compaction" },
  { name: "Lost cache", colour: "loss" },
];
/** A zoom shows so many times fewer turns, down to `FEWEST_TURNS`. */
const ZOOM = 4;
const FEWEST_TURNS = 20;
/** A key that is held down asks once. */
const SETTLE_MS = 80;

const linkOf = (/** @type {Pick<Summary, "id" | "user">} */ { id, user }) => linkTo("conversation", { of: user, order: current().state.get("order") }, id);

/**
 * @param {Summary[]} conversations
 * @param {Summary} [chosen]
 */
export function conversationsTable(conversations, chosen) {
  const link = (/** @type {Summary} */ it) =>
    h("a", { href: linkOf(it), "data-key": `conversation ${it.id} ${it.user}`, "aria-current": it.id === chosen?.id && it.user === chosen.user && "true" }, it.id);
  /** @type {Column<Summary>[]} */
  const columns = [
    { label: "Conversation", value: (it) => it.id, cell: (it) => [link(it), it.kind !== "main" && h("span", { class: "tag" }, it.kind)] },
    { label: "Whose", value: (it) => [it.user, it.team, it.project, it.service].filter(Boolean).join(", ") },
    { label: "Host", value: (it) => it.host },
    { label: "Started", value: (it) => moment(it.started) },
    { label: "Turns", value: (it) => it.turns },
    { label: "MCP tax", value: (it) => it.usd ?? 0, cell: (it) => priced(it.usd) },
    { label: "Whole bill", value: (it) => it.total_usd ?? 0, cell: (it) => [priced(it.total_usd), doubts(it) && h("small", { class: "below" }, doubts(it))] },
  ];
  return table("Conversations", columns, conversations);
}

/** @param {Conversation} it */
function listCard({ listed, chosen, timezone }) {
  const { state } = current();
  const isLatest = state.get("order") === "latest";
  const days = (state.has("from") || state.has("to")) && note(`The figures in this list are of the chosen days (${timezone}).`);
  const orders = tabs("Order", [["Dearest", linkHere({ order: null }), !isLatest], ["Latest", linkHere({ order: "latest" }), isLatest]]);
  return card("Conversations", orders, chips(), days, h("div", { class: "short" }, listed.length > 0 ? conversationsTable(listed, chosen) : note("None matches, or they were pruned.")));
}

/**
 * Each bar stands under the parent's turns during which it worked.
 * @param {Conversation} it
 * @param {Picture} picture
 * @param {TurnLink} link
 */
function childrenTable({ of_children }, { children, inputs }, link) {
  const named = (/** @type {Picture["children"][number]} */ it) => [
    h("a", { href: linkOf(it), "data-key": `child ${it.id}` }, it.id.slice(it.id.lastIndexOf("/") + 1)),
    it.kind === "side" && h("span", { class: "tag" }, "side requests"),
    bar({ colour: "total", start: it.first - 1, value: it.last - it.first + 1 }, inputs.length),
  ];
  /** @type {Column<Picture["children"][number]>[]} */
  const columns = [
    { label: "Sub-agent", value: (it) => it.id, cell: named },
    { label: "Started at", value: (it) => it.first, cell: (it) => link(it.first) },
    { label: "Turns", value: (it) => it.turns },
    { label: "Whole bill", value: (it) => it.total_usd ?? 0, cell: (it) => priced(it.total_usd) },
  ];
  const cut = of_children.conversations > children.length && note(`These are the dearest ${children.length} of ${grouped(of_children.conversations)}.`);
  return children.length > 0 && h("div", { class: "view short" }, h("h3", {}, "Its sub-agents"), table("Sub-agents", columns, children.toSorted((one, other) => one.first - other.first)), cut);
}

/**
 * @param {TurnFacts[]} turns
 * @param {TurnLink} link
 */
function turnsTable(turns, link) {
  /** @type {Column<TurnFacts>[]} */
  const columns = [
    { label: "Turn", value: () => "", cell: (it) => link(it.turn) },
    { label: "Lost cache", value: (it) => it.cache_loss?.why ?? "" },
    { label: "Input", value: (it) => it.usage.input },
    { label: "Output", value: (it) => it.usage.output },
    { label: "Cost", value: (it) => it.total_usd ?? 0, cell: (it) => priced(it.total_usd) },
  ];
  return table("Dearest turns", columns, turns);
}

/**
 * The context and the bill of the turns that the address zooms to.
 * @param {HTMLElement} parent
 * @param {Picture} picture
 * @param {(turn: number) => void} choose
 * @returns {(turn: number) => void} It shows that turn as the chosen one.
 */
function drawTurns(parent, picture, choose) {
  const { layers, inputs, bills, marks } = picture;
  const number = (/** @type {string} */ key, /** @type {number} */ usual) => Math.min(Math.max(Math.floor(Number(current().state.get(key))) || usual, 1), inputs.length);
  const first = number("first", 1);
  const last = Math.max(number("last", inputs.length), first);
  const part = (/** @type {number[]} */ values) => values.slice(first - 1, last);
  const [count, isPriced] = [last - first + 1, bills.some((it) => it !== null)];
  const describe = (/** @type {number} */ turn) => {
    const mark = marks.find((it) => it.turn === turn);
    return `Turn ${turn}: ${counted(inputs[turn - 1], "token")}, ${priced(bills[turn - 1])}. ${mark ? whatHappened(mark) : ""}`;
  };
  const [context, bill, readout] = [h("div"), h("div"), h("p", { class: "readout" })];
  const field = h("input", { type: "number", min: 1, max: inputs.length, name: "turn", "data-key": "turn" });
  field.onchange = () => field.reportValidity() && field.value && choose(field.valueAsNumber);
  const zoom = (/** @type {number} */ wanted) => {
    const size = Math.min(Math.max(Math.round(wanted), FEWEST_TURNS), inputs.length);
    const start = Math.min(Math.max(number("turn", Math.round((first + last) / 2)) - Math.floor(size / 2), 1), inputs.length - size + 1);
    location.hash = linkHere(size === inputs.length ? { first: null, last: null } : { first: start, last: start + size - 1 });
  };
  const buttons = [{ text: "Zoom in", size: count / ZOOM, isIdle: count <= FEWEST_TURNS }, { text: "Zoom out", size: count * ZOOM, isIdle: count === inputs.length }].map(({ text, size, isIdle }) => {
    const button = h("button", { type: "button", "data-key": text, "aria-disabled": isIdle && "true" }, text);
    button.onclick = () => isIdle || zoom(size);
    return button;
  });
  const series = layers.map(({ kind, title, tokens }) => ({ name: title, colour: `kind-${kind}`, values: part(tokens) }));
  const controls = h("div", { class: "tabs" }, h("label", {}, "Turn ", field), inputs.length > FEWEST_TURNS && buttons, count < inputs.length && h("small", {}, `Turns ${first} to ${last} of ${grouped(inputs.length)}`));
  const shownMarks = MARKS.filter((_, place) => marks.some((it) => (place === 0 ? it.is_compacted : it.cache_loss)));
  replace(parent, context, legend([...series.toReversed(), ...shownMarks]), isPriced && bill, controls, readout);

  const axes = { count, first };
  const cursor = { place: -1, describe: (/** @type {number} */ place) => describe(first + place), move: (/** @type {number} */ place) => choose(first + place) };
  const inView = marks.filter(({ turn }) => turn >= first && turn <= last);
  const shows = [
    plot(context, "The context of each turn", { ...axes, unit: "tokens in each turn's request", highest: highestOf(part(inputs)), height: 320 }, (scale) => {
      const at = (/** @type {TurnFacts} */ it) => scale.x(it.turn - first);
      const compactions = inView.filter((it) => it.is_compacted).map((it) => svg("line", { class: "compaction", x1: at(it), x2: at(it), y1: scale.top, y2: scale.y(0) }));
      const losses = inView.filter((it) => it.cache_loss).map((it) => svg("path", { class: "loss", d: `M${at(it)},${scale.y(it.usage.input) - 2} l-4,-8 h8z` }));
      return [stacked(series, scale), compactions, losses];
    }, cursor),
  ];
  if (isPriced) {
    const values = part(bills.map((it) => it ?? 0));
    shows.push(
      plot(bill, "The bill of each turn", { ...axes, unit: "cost of each turn", highest: highestOf(values), tick: DOLLARS.tick, height: 140 }, (scale) => {
        // A dear turn stays visible where many share a pixel.
        const losses = inView.filter((it) => it.cache_loss).map((it) => {
          const [width, top] = [Math.min(Math.max(scale.step * 0.84, 1.5), 48), scale.y(it.total_usd ?? 0)];
          return svg("rect", { class: "loss", x: scale.x(it.turn - first) - width / 2, width, y: top, height: scale.y(0) - top });
        });
        return [stacked([{ name: "", colour: "baseline", values }], scale), losses];
      }, cursor),
    );
  }
  return (turn) => {
    shows.forEach((show) => show(turn - first));
    field.value = turn > 0 ? String(turn) : "";
    readout.textContent = turn > 0 ? describe(turn) : "Click a turn, or use the arrow keys in a chart, to open it.";
  };
}

/**
 * @param {Conversation} it
 * @param {Summary} chosen
 * @param {Picture} picture
 */
function figures({ flame, of_children, tokenizer }, chosen, picture) {
  const [losses, compactions] = [picture.marks.filter((it) => it.cache_loss).length, picture.marks.filter((it) => it.is_compacted).length];
  return h(
    "div",
    { class: "figures" },
    figure("Whole bill", priced(chosen.total_usd), `for ${counted(chosen.turns, "turn")}`, doubts(chosen) || "by the provider's own counts"),
    of_children.turns > 0 && figure("Sub-agents", priced(of_children.total_usd), `more, for ${counted(of_children.turns, "turn")}`),
    figure("Largest context", grouped(highestOf(picture.inputs)), `tokens; ${counted(compactions, "compaction")}`),
    figure("Lost caches", priced(flame.lost_usd), `${percent(flame.lost_usd ?? 0, chosen.total_usd ?? 0)} of the bill`, `${counted(losses, "turn")} lost a cache`),
    figure("MCP tax", atLeast(picture.lacks_definitions, priced(chosen.usd)), `${grouped(chosen.cumulative)} tokens and ${counted(picture.calls, "call")}`, `${chosen.turn_source} turns · ${tokenizer}`),
    picture.saving !== 0 && figure("Net saving", grouped(picture.saving), `tokens, ${percent(picture.saving, chosen.always_on)} of always-on`, `modelled · ${chosen.mode}`),
  );
}

/** @type {View} */
export function conversation(root, id) {
  const detail = h("div");
  const path = `conversation${query(shared(), { id, of: current().state.get("of"), order: current().state.get("order") })}`;
  let [latest, opening] = [0, Promise.resolve()];
  const update = following(root, path, (/** @type {Conversation} */ it) => {
    const { chosen, picture } = it;
    if (it.is_empty) return replace(root, chips(), empty());
    if (!chosen || !picture) return replace(root, id && card("There is no such conversation here", h("p", {}, "It may have been pruned, or be another team's. Choose one of these.")), listCard(it));
    const turns = h("div", { class: "view" });
    /** @type {TurnLink} */
    const link = (turn) => {
      const button = h("button", { type: "button", class: "link" }, `Turn ${turn}`);
      button.onclick = async () => {
        await choose(turn);
        detail.scrollIntoView({ block: "nearest" });
      };
      return button;
    };
    const title = [chosen.user, chosen.project, chosen.service, chosen.host, moment(chosen.started)].filter(Boolean).join(" · ");
    const parent = chosen.parent && h("a", { href: linkOf({ id: chosen.parent, user: chosen.user }) }, "Its parent");
    replace(
      root,
      h("div", { class: "filters" }, h("h2", { class: "title" }, chosen.id, h("small", {}, title)), h("div", { class: "tabs" }, parent, h("a", { href: linkTo("meter", { of: chosen.user }, chosen.id) }, "Replay it in the Meter"))),
      figures(it, chosen, picture),
      card("What filled the context", turns, childrenTable(it, picture, link)),
      detail,
      h("div", { class: "columns short" }, card("What it paid for most", staysTable("Dearest parts", picture.stays, link)), card("The dearest turns", turnsTable(picture.dearest_turns, link))),
      flameCard("Its bill by part", it.flame),
      listCard(it),
    );
    const show = drawTurns(turns, picture, (turn) => choose(turn).catch(showProblem));
    /** @param {number} turn */
    async function choose(turn) {
      const own = ++latest;
      // The first of a list may soon be another conversation.
      remember({ turn, of: chosen?.user }, chosen?.id);
      show(turn);
      await new Promise((resolve) => setTimeout(resolve, SETTLE_MS));
      /** @type {OpenedTurn | null} */
      const opened = own === latest ? await ask(`turn${query(shared(["team"]), { id: chosen?.id, of: chosen?.user, turn })}`) : null;
      if (own === latest) replace(detail, opened && turnCard(opened, link));
    }
    const asked = current().state.get("turn");
    if (asked && picture.inputs[Number(asked) - 1] !== undefined) opening = choose(Number(asked));
    else {
      show(0);
      replace(detail, asked && note(`There is no turn ${asked}. The conversation has ${grouped(picture.inputs.length)}.`));
    }
  });
  return async () => {
    await update();
    await opening.finally(() => (opening = Promise.resolve()));
  };
}
