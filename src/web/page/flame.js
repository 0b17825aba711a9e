// A bill by kind and name, as a flame graph that can be zoomed.

import { current, remember } from "./address.js";
import { brief, card, focus, grouped, h, note, percent, priced, replace, table } from "./dom.js";

/** @import { Child, Column, Frame } from "./types.d.ts" */

/** Of the zoomed frame. A narrower one is only in the table. */
const LEAST_DRAWN = 0.002;
const ROWS = 6;

const amount = (/** @type {Frame} */ it) => (it.total_usd === null ? `${brief(it.tokens)} tokens` : priced(it.total_usd));

/**
 * The frames from the whole bill to the zoomed one, as far as they still exist.
 * @param {Frame} whole
 */
function zoomed(whole) {
  const path = [whole];
  for (const title of current().state.get("zoom")?.split("\n") ?? []) {
    const child = path[path.length - 1].children.find((it) => it.title === title);
    if (!child) break;
    path.push(child);
  }
  return path;
}

/**
 * The frames are for the pointer. The table beneath has the same steps for the keyboard, and every amount.
 * @param {string} title
 * @param {Frame} whole
 * @param {Child} [remarks]
 */
export function flameCard(title, whole, remarks) {
  const body = h("div", { class: "view" });
  /** @param {Frame[]} path */
  function zoomTo(path) {
    remember({ zoom: path.slice(1).map((it) => it.title).join("\n") });
    draw();
    focus(body, "zoomed");
  }
  /**
   * @param {Frame[]} path
   * @param {Child[]} content
   */
  function button(path, ...content) {
    const element = h("button", { type: "button", class: "link", "data-key": `zoom ${path.map((it) => it.title)}` }, content);
    element.onclick = () => zoomTo(path);
    return element;
  }
  function draw() {
    const path = zoomed(whole);
    const inner = path[path.length - 1];
    /** @returns {HTMLElement} */
    const frame = (/** @type {Frame[]} */ own) => {
      const [it, isAbove] = [own[own.length - 1], own.length < path.length];
      const figures = `${amount(it)}, ${percent(it.share, 1)}`;
      const label = h("a", { title: `${it.title}: ${figures}` }, h("b", {}, it.title), h("span", {}, figures));
      label.onclick = () => zoomTo(own);
      const children = isAbove ? [path[own.length]] : it.children.filter((child) => child.share > inner.share * LEAST_DRAWN);
      const element = h("div", { class: `frame kind-${it.kind ?? "whole"}` }, label, h("div", {}, children.map((child) => frame([...own, child]))));
      element.style.flex = own.length > path.length ? `0 0 ${(100 * it.share) / own[own.length - 2].share}%` : "1";
      return element;
    };
    const named = (/** @type {Frame} */ it) => [h("i", { class: `swatch kind-${it.kind}` }), it !== inner && it.children.length > 0 ? button([...path, it], it.title) : it.title];
    /** @type {Column<Frame>[]} */
    const columns = [
      { label: "Part", value: (it) => it.title, cell: named },
      { label: "Tokens", value: (it) => it.tokens },
      { label: "Cost", value: (it) => it.total_usd ?? 0, cell: (it) => priced(it.total_usd) },
      { label: "Share", value: (it) => it.share, cell: (it) => percent(it.share, 1) },
      { label: "Of that, lost caches", value: (it) => it.lost_usd ?? 0, cell: (it) => priced(it.lost_usd) },
    ];
    const [rows, isOpen] = [inner.children.length > 0 ? inner.children : [inner], current().state.has("all_parts")];
    const more = rows.length > ROWS && h("button", { type: "button", class: "link", "data-key": "all parts" }, isOpen ? "Show fewer" : `Show all ${grouped(rows.length)}`);
    if (more) {
      more.onclick = () => {
        remember({ all_parts: isOpen ? null : "yes" });
        draw();
      };
    }
    const crumbs = path.map((it, place) => (it === inner ? h("b", { tabindex: -1, "data-key": "zoomed" }, it.title) : [button(path.slice(0, place + 1), it.title), " › "]));
    replace(
      body,
      h("div", { class: "flame", "aria-hidden": "true" }, frame([whole])),
      path.length > 1 && h("p", {}, crumbs),
      table("Parts", columns, isOpen ? rows : rows.slice(0, ROWS)),
      more && h("p", path.length === 1 ? { tabindex: -1, "data-key": "zoomed" } : {}, more),
    );
  }
  draw();
  return card(title, body, remarks, note("A part is paid for again on every turn that carries it. Choose one to zoom in."));
}
