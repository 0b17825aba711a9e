// Bars and curves. A series' colour is its class in style.css.

import { brief, dollars, filled, grouped, h } from "./dom.js";

/** @import { Child } from "./types.d.ts" */
/** @typedef {{ name: string, colour: string }} Series */
/** @typedef {{ labels: string[], unit: string, tick?: (value: number) => string }} Axes */
/** @typedef {{ label: string, title: string, parts: number[], href?: string }} Stack */

const HEIGHT = 250;
const MARGIN = { left: 54, right: 10, top: 10, bottom: 34 };
const LETTER_WIDTH = 7;

export const TOKENS = { exact: grouped, tick: brief };
export const DOLLARS = { exact: dollars, tick: (/** @type {number} */ amount) => `$${brief(amount)}` };

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {Child[]} children
 */
const svg = (tag, attributes, ...children) => filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const legend = (/** @type {Series[]} */ series) =>
  h("ul", { class: "legend" }, series.map(({ name, colour }) => h("li", {}, h("i", { class: colour }), name)));

/**
 * One horizontal bar.
 * @param {[colour: string, value: number][]} parts
 * @param {number} whole
 */
export function bar(parts, whole) {
  const pieces = parts.filter(([, value]) => value > 0).map(([colour, value]) => {
    const piece = h("i", { class: colour });
    piece.style.width = `${(100 * value) / whole}%`;
    return piece;
  });
  return h("div", { class: "bar", "aria-hidden": "true" }, pieces);
}

/**
 * Draws the axes into `parent`, which must be in the page, and lets `marks` draw between them.
 * @param {HTMLElement} parent
 * @param {string} description
 * @param {Axes} axes
 * @param {number} highest
 * @param {(x: (place: number) => number, y: (value: number) => number, step: number) => Child} marks
 */
function plot(parent, description, { labels, unit, tick: written = brief }, highest, marks) {
  const width = Math.max(parent.clientWidth, 200);
  const power = 10 ** Math.floor(Math.log10((highest || 4) / 4));
  const tick = power * ([1, 2, 5, 10].find((factor) => factor * power * 5 >= highest) ?? 10);
  const ticks = Math.max(1, Math.ceil(highest / tick));
  const step = (width - MARGIN.left - MARGIN.right) / labels.length;
  const x = (/** @type {number} */ place) => MARGIN.left + step * (place + 0.5);
  const y = (/** @type {number} */ value) => HEIGHT - MARGIN.bottom - (value / (ticks * tick)) * (HEIGHT - MARGIN.top - MARGIN.bottom);
  const rules = Array.from({ length: ticks + 1 }, (_, index) => [
    svg("line", { x1: MARGIN.left, x2: width - MARGIN.right, y1: y(index * tick), y2: y(index * tick) }),
    svg("text", { x: MARGIN.left - 6, y: y(index * tick) + 4, "text-anchor": "end" }, written(index * tick)),
  ]);
  const room = Math.max(...labels.map((label) => label.length)) * LETTER_WIDTH + 10;
  const fits = (/** @type {number} */ place) => place % Math.ceil(room / step) === 0 && x(place) + room / 2 < width + 10;
  const texts = labels.map((label, place) => fits(place) && svg("text", { x: x(place), y: HEIGHT - 19, "text-anchor": "middle" }, label));
  const caption = svg("text", { x: (MARGIN.left + width) / 2, y: HEIGHT - 3, "text-anchor": "middle" }, unit);
  parent.replaceChildren(svg("svg", { viewBox: `0 0 ${width} ${HEIGHT}`, role: "group", "aria-label": description }, rules, texts, caption, marks(x, y, step)));
}

/**
 * @param {HTMLElement} parent
 * @param {string} description
 * @param {Series[]} series
 * @param {Stack[]} bars
 * @param {string} unit What each bar stands for.
 * @param {typeof TOKENS | typeof DOLLARS} measure
 */
export function stackedBars(parent, description, series, bars, unit, { exact, tick }) {
  const sum = (/** @type {Stack} */ { parts }) => parts.reduce((all, part) => all + part, 0);
  plot(parent, description, { labels: bars.map(({ label }) => label), unit, tick }, Math.max(...bars.map(sum)), (x, y, step) =>
    bars.map((bar, place) => {
      const width = Math.min(step * 0.8, 48);
      let below = 0;
      const boxes = bar.parts.map((part, index) => {
        const box = { class: series[index].colour, x: x(place) - width / 2, width, y: y((below += part)), height: y(0) - y(part) };
        return part > 0 && svg("rect", box, svg("title", {}, `${bar.title}, ${series[index].name.toLowerCase()}: ${exact(part)}`));
      });
      // A short bar is as easy to hit as a tall one.
      const column = svg("rect", { class: "column", x: x(place) - step / 2, width: step, y: MARGIN.top, height: y(0) - MARGIN.top });
      return bar.href ? svg("a", { href: bar.href, "aria-label": `${bar.title}: ${exact(sum(bar))}`, "data-key": `${description} ${bar.label}` }, column, boxes) : boxes;
    }),
  );
  parent.append(legend(series));
}

export const BILL = [
  { name: "MCP tax", colour: "carried" },
  { name: "The rest of the bill", colour: "baseline" },
];

/** In the order of `BILL`. */
export const billParts = (/** @type {{ usd: number | null, total_usd: number | null }} */ { usd, total_usd }) => [usd ?? 0, Math.max((total_usd ?? 0) - (usd ?? 0), 0)];

/**
 * @param {HTMLElement} parent
 * @param {string} description
 * @param {number[]} turns
 * @param {(Series & { values: number[] })[]} series
 */
export function curves(parent, description, turns, series) {
  plot(parent, description, { labels: turns.map(String), unit: "turn" }, Math.max(...series.flatMap(({ values }) => values)), (x, y) =>
    series.map(({ colour, values }) => [
      svg("polyline", { class: colour, points: values.map((value, place) => `${x(place)},${y(value)}`).join(" ") }),
      svg("circle", { class: colour, r: 3.5, cx: x(values.length - 1), cy: y(values[values.length - 1]) }),
    ]),
  );
  parent.append(legend(series));
}
