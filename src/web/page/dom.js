// Building the page. Outside text only ever becomes a text node or an attribute's value.

import { current, shared } from "./address.js";

/** @import { Child, Column, Place, Share } from "./types.d.ts" */

/** The server will not answer this question, however often it is asked. */
export class Refusal extends Error {}

/**
 * @template {Element} T
 * @param {T} element
 * @param {Record<string, string | number | boolean>} attributes
 * @param {Child[]} children
 */
export function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false) element.setAttribute(name, value === true ? "" : String(value));
  }
  for (const child of children) {
    if (Array.isArray(child)) filled(element, {}, child);
    else if (child) element.append(child);
  }
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | number | boolean>} attributes
 * @param {Child[]} children
 */
export const h = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);

/**
 * Replaces what `parent` holds. The keyboard's focus stays with the element of the same `data-key`.
 * @param {HTMLElement} parent
 * @param {Child[]} children
 */
export function replace(parent, ...children) {
  const focused = parent.contains(document.activeElement) && document.activeElement?.getAttribute("data-key");
  parent.replaceChildren();
  filled(parent, {}, children);
  if (focused) focus(parent, focused);
}

/**
 * @param {HTMLElement} parent
 * @param {string} key
 */
export const focus = (parent, key) => /** @type {HTMLElement | null} */ (parent.querySelector(`[data-key="${CSS.escape(key)}"]`))?.focus({ preventScroll: true });

/**
 * @param {HTMLElement} parent
 * @returns {Place}
 */
export function placeIn(parent) {
  const keyOf = (/** @type {Element | null} */ element) => element?.getAttribute("data-key") ?? null;
  return {
    top: scrollY,
    focused: parent.contains(document.activeElement) ? keyOf(document.activeElement) : null,
    scrolled: new Map([...parent.querySelectorAll(".scroll")].map((it) => [keyOf(it), it.scrollTop])),
    opened: new Set([...parent.querySelectorAll("details[open] > summary[data-key]")].map(keyOf)),
  };
}

/**
 * @param {HTMLElement} parent
 * @param {Place} place
 */
export function returnTo(parent, { top, focused, scrolled, opened }) {
  for (const summary of parent.querySelectorAll("summary")) if (opened.has(summary.getAttribute("data-key"))) summary.parentElement?.setAttribute("open", "");
  for (const table of parent.querySelectorAll(".scroll")) table.scrollTop = scrolled.get(table.getAttribute("data-key")) ?? 0;
  if (focused) focus(parent, focused);
  scrollTo({ top });
}

/**
 * @param {HTMLElement} parent
 * @param {() => void} draw
 */
export function keepingPlace(parent, draw) {
  const place = placeIn(parent);
  draw();
  if (parent.isConnected) returnTo(parent, place);
}

/**
 * @param {string} path
 * @param {unknown} [body]
 * @returns {Promise<any>}
 */
export async function ask(path, body) {
  // A request may not be made from an address that still holds a login.
  const address = new URL(`api/${path}`, location.origin + location.pathname);
  const response = await fetch(address, body === undefined ? {} : { method: "POST", body: JSON.stringify(body) });
  if (response.ok) return response.json();
  const text = await response.text();
  const reason = text.startsWith("{") ? JSON.parse(text).error : text;
  throw [400, 403].includes(response.status) ? new Refusal(`The dashboard says: ${reason.trim()}.`) : new Error(reason);
}

/**
 * Gives a function that asks again, and draws into `root` only if the answer or the width has changed.
 * @template Answer
 * @param {HTMLElement} root
 * @param {string} path
 * @param {(answer: Answer) => void} draw
 */
export function following(root, path, draw) {
  let drawn = "";
  return async () => {
    const answer = await ask(path);
    const state = JSON.stringify([answer, innerWidth]);
    if (state !== drawn && root.isConnected) keepingPlace(root, () => draw(answer));
    drawn = state;
  };
}

/** @param {unknown} error `undefined` once all is well. */
export function showProblem(error) {
  const banner = /** @type {HTMLElement} */ (document.getElementById("problem"));
  const reason = error instanceof TypeError ? "ctxtax does not answer. Is `ctxtax dashboard` still running?" : error instanceof Error && error.message;
  if (banner.textContent !== (reason || "")) banner.textContent = reason || "";
  banner.hidden = !reason;
  document.querySelector("main")?.classList.toggle("stale", Boolean(reason));
}

export const grouped = new Intl.NumberFormat("en", { maximumFractionDigits: 0 }).format;
export const brief = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
export const percent = (/** @type {number} */ part, /** @type {number} */ whole) => `${(whole ? (100 * part) / whole : 0).toFixed(1)}%`;
const cents = new Intl.NumberFormat("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 }).format;
/** Less than this is an error of rounding. */
const NOTHING = 1e-9;
export function dollars(/** @type {number} */ amount) {
  const size = Math.abs(amount) < NOTHING ? 0 : Math.abs(amount);
  return `${amount <= -NOTHING ? "-" : ""}$${size < 1 && size > 0 ? size.toFixed(4) : cents(size)}`;
}
export const priced = (/** @type {number | null} */ amount) => (amount === null ? "no price" : dollars(amount));
/** For a tax that leaves out definitions which no source showed. */
export const atLeast = (/** @type {boolean} */ isLow, /** @type {string} */ amount) => (!isLow || !amount.startsWith("$") ? amount : amount === dollars(0) ? "Unknown" : `≥ ${amount}`);
export const signed = (/** @type {number} */ change) => `${change < 0 ? "" : "+"}${(100 * change).toFixed(1)}%`;
export const counted = (/** @type {number} */ count, /** @type {string} */ noun) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;

/** How much of a bill is not the provider's own word. It is empty if all is. */
export function doubts(/** @type {Pick<Share, "turns" | "unpriced_turns" | "modelled_turns">} */ { turns, unpriced_turns, modelled_turns }) {
  const part = (/** @type {number} */ some, /** @type {string} */ what) => some > 0 && `${percent(Math.max(some, turns / 1000), turns)} ${what}`;
  return [part(unpriced_turns, "unpriced"), part(modelled_turns, "modelled")].filter(Boolean).join(", ");
}

/** With its zone, which is the reader's own. */
export const moment = (/** @type {string} */ time) =>
  new Date(time).toLocaleString("en", { year: "numeric", month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23", timeZoneName: "short" });

/**
 * @param {string} title
 * @param {Child[]} children
 */
export const card = (title, ...children) => h("section", { class: "card" }, h("h2", {}, title), children);
export const note = (/** @type {Child[]} */ ...children) => h("p", { class: "note" }, children);
/** A note from a sentence that has commands between backticks. */
export const withCode = (/** @type {string} */ text) => note(text.split("`").map((part, place) => (place % 2 ? h("code", {}, part) : part)));

/**
 * @param {string} label
 * @param {string} value
 * @param {string} detail
 * @param {string} [source] How it was obtained.
 */
export const figure = (label, value, detail, source) =>
  h("div", { class: "figure card" }, h("h2", {}, label), h("strong", {}, value), h("span", {}, detail), source && h("small", {}, source));

export const noMatch = () => card("No turn matches", h("p", {}, "Choose a longer period, remove a filter, or ", h("a", { href: `#${current().view || "overview"}` }, "show all turns"), "."));

/** For a view that has nothing to show. */
export const empty = () => (shared().size > 0 ? noMatch() : nothingRecorded());

const nothingRecorded = () =>
  card(
    "Nothing is recorded yet",
    h("p", {}, "Import your hosts' logs, or route a host through the proxy and use it. This page then fills by itself."),
    h("pre", {}, "ctxtax import             # the hosts' own logs\nctxtax wrap claude-code   # or another host\nctxtax push URL           # from each laptop of a fleet"),
    h("p", {}, "To look around first, run ", h("code", {}, "ctxtax demo --serve"), ". To try the meter on your own servers, run ", h("code", {}, "ctxtax dashboard .mcp.json"), "."),
  );

/**
 * @template Row
 * @param {string} name
 * @param {Column<Row>[]} columns
 * @param {Row[]} rows
 * @param {(column: Column<Row>) => [Record<string, string | boolean>, Child]} [heading]
 */
export function table(name, columns, rows, heading = (column) => [{}, column.label]) {
  const alignment = (/** @type {Column<Row>} */ column) => ({ class: rows.length > 0 && typeof column.value(rows[0]) === "number" && "number" });
  const cell = (/** @type {Column<Row>} */ column, /** @type {Row} */ row) => {
    const value = column.value(row);
    return h("td", { ...alignment(column), "data-label": column.label }, column.cell?.(row) ?? (typeof value === "number" ? grouped(value) : value));
  };
  const headings = columns.map((column) => {
    const [attributes, content] = heading(column);
    return h("th", { scope: "col", ...alignment(column), ...attributes }, content);
  });
  const body = rows.map((row) => h("tr", {}, columns.map((column) => cell(column, row))));
  const scrolling = { class: "scroll", tabindex: 0, role: "region", "aria-label": name, "data-key": name };
  return h("div", scrolling, h("table", {}, h("thead", {}, h("tr", {}, headings)), h("tbody", {}, body)));
}
