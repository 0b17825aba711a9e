// Bars, areas and curves. A series' colour is its class in style.css or flame.css.

import { brief, dollars, filled, grouped, h } from "./dom.js";

/** @import { Child } from "./types.d.ts" */
/** @typedef {{ name: string, colour: string }} Series */
/** @typedef {Series & { values: number[] }} Layer */
/** @typedef {{ count: number, first?: number, labels?: string[], unit: string, highest: number, tick?: (value: number) => string, height?: number }} Axes Without labels, the bars are numbered from `first`. */
/** @typedef {{ x: (place: number) => number, y: (value: number) => number, step: number, top: number }} Scale */
/** @typedef {{ place: number, describe: (place: number) => string, move: (place: number) => void, open?: (place: number) => void }} Cursor */

const HEIGHT = 250;
const MARGIN = { left: 50, right: 10, top: 16, bottom: 34 };
const LETTER_WIDTH = 7;
/** Beyond so many pixels a bar, bars have gaps between them. */
const ROOMY = 6;

export const TOKENS = { exact: grouped, tick: brief };
export const DOLLARS = { exact: dollars, tick: (/** @type {number} */ amount) => `$${brief(amount)}` };

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {Child[]} children
 */
export const svg = (tag, attributes, ...children) => filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const highestOf = (/** @type {number[]} */ values) => values.reduce((most, value) => Math.max(most, value), 0);

/** The least of 1, 2, 5, 10, 20 and so on that is no smaller. */
function round(/** @type {number} */ least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
}

export const legend = (/** @type {Series[]} */ series) =>
  h("ul", { class: "legend" }, series.map(({ name, colour }) => h("li", {}, h("i", { class: `swatch ${colour}` }), name)));

/**
 * One horizontal bar.
 * @param {{ colour: string, value: number, start?: number }} piece
 * @param {number} whole
 */
export function bar({ colour, value, start = 0 }, whole) {
  const piece = value > 0 && h("i", { class: colour });
  if (piece) Object.assign(piece.style, { width: `${(100 * value) / whole}%`, marginLeft: `${(100 * start) / whole}%` });
  return h("div", { class: "bar", "aria-hidden": "true" }, piece);
}

/**
 * A trend that is small enough for a table's cell.
 * @param {number[]} values
 * @param {boolean[]} arePartial
 */
export function sparkline(values, arePartial) {
  const highest = highestOf(values) || 1;
  const box = (/** @type {number} */ value, /** @type {number} */ place) =>
    svg("rect", { class: arePartial[place] ? "total partial" : "total", x: place + 0.1, width: 0.8, y: 1 - value / highest, height: value / highest });
  const label = `From ${dollars(values[0] ?? 0)} to ${dollars(values.at(-1) ?? 0)}, and at most ${dollars(highestOf(values))}`;
  return svg("svg", { class: "spark", viewBox: `0 0 ${values.length} 1`, preserveAspectRatio: "none", role: "img", "aria-label": label }, values.map(box));
}

/**
 * Draws the axes into `parent`, which must be in the page, and lets `marks` draw between them.
 * With a `cursor`, the chart is one stop for the keyboard, and the arrow keys move along it.
 * @param {HTMLElement} parent
 * @param {string} description
 * @param {Axes} axes
 * @param {(scale: Scale) => Child} marks
 * @param {Cursor} [cursor]
 * @returns {(place: number) => void} It shows the cursor there.
 */
export function plot(parent, description, { count, first = 1, labels, unit, highest, tick: written = brief, height = HEIGHT }, marks, cursor) {
  const [width, floor] = [Math.max(parent.clientWidth, 200), height - MARGIN.bottom];
  const mostTicks = height < HEIGHT ? 3 : 7;
  const tick = round((highest || mostTicks) / mostTicks);
  const ticks = Math.max(1, Math.ceil(highest / tick));
  const step = (width - MARGIN.left - MARGIN.right) / count;
  const x = (/** @type {number} */ place) => MARGIN.left + step * (place + 0.5);
  const y = (/** @type {number} */ value) => floor - (value / (ticks * tick)) * (floor - MARGIN.top);
  const rules = Array.from({ length: ticks + 1 }, (_, index) => [
    svg("line", { x1: MARGIN.left, x2: width - MARGIN.right, y1: y(index * tick), y2: y(index * tick) }),
    svg("text", { x: MARGIN.left - 6, y: y(index * tick) + 4, "text-anchor": "end" }, written(index * tick)),
  ]);
  const label = (/** @type {number} */ place) => labels?.[place] ?? grouped(first + place);
  const room = label(count - 1).length * LETTER_WIDTH + 30;
  const every = labels ? Math.ceil(room / step) : Math.max(round(room / step), 1);
  const places = Array.from({ length: count }, (_, place) => place).filter((place) => (labels ? place : first + place) % every === 0 && (place === 0 || x(place) + room / 2 < width + 20));
  const texts = places.map((place) => svg("text", { x: x(place), y: height - 19, "text-anchor": "middle" }, label(place)));
  const caption = svg("text", { x: (MARGIN.left + width) / 2, y: height - 3, "text-anchor": "middle" }, unit);
  const line = svg("rect", { class: "cursor", y: MARGIN.top, width: Math.max(step, 2), height: floor - MARGIN.top, visibility: "hidden" });
  const picture = svg("svg", { viewBox: `0 0 ${width} ${height}`, "aria-hidden": "true" }, rules, texts, caption, marks({ x, y, step, top: MARGIN.top }), line);
  const chart = h("div", { class: "chart", role: cursor ? "slider" : "img", "aria-label": description }, picture);
  parent.replaceChildren(chart);
  if (!cursor) return () => {};

  let at = cursor.place;
  const show = (/** @type {number} */ place) => {
    const isInside = place >= 0 && place < count;
    at = Math.min(Math.max(place, 0), count - 1);
    filled(line, { x: x(at) - Math.max(step, 2) / 2, visibility: isInside ? "visible" : "hidden" }, []);
    filled(chart, { "aria-valuenow": at + 1, "aria-valuetext": cursor.describe(at) }, []);
  };
  const move = (/** @type {number} */ place) => {
    show(Math.min(Math.max(place, 0), count - 1));
    cursor.move(at);
  };
  filled(chart, { tabindex: 0, "data-key": description, "aria-valuemin": 1, "aria-valuemax": count }, []);
  show(at);
  const page = Math.ceil(count / 20);
  chart.onkeydown = (event) => {
    const places = { ArrowLeft: at - 1, ArrowDown: at - 1, ArrowRight: at + 1, ArrowUp: at + 1, PageDown: at - page, PageUp: at + page, Home: 0, End: count - 1, Enter: at };
    if (!Object.hasOwn(places, event.key) || event.altKey) return;
    event.preventDefault();
    move(places[/** @type {keyof typeof places} */ (event.key)]);
    if (event.key === "Enter") cursor.open?.(at);
  };
  chart.onclick = (event) => {
    const box = chart.getBoundingClientRect();
    move(Math.floor((((event.clientX - box.left) * width) / box.width - MARGIN.left) / step));
  };
  return show;
}

/**
 * Each layer stands on those before it. One path draws all of a layer's bars, so that thousands are quick.
 * @param {Layer[]} layers
 * @param {Scale} scale
 */
export function stacked(layers, { x, y, step }) {
  const half = step > ROOMY ? Math.min(step * 0.42, 24) : step / 2;
  const at = (/** @type {number} */ place, /** @type {number} */ side, /** @type {number} */ value) => `${(x(place) + side * half).toFixed(2)},${y(value).toFixed(1)}`;
  let tops = layers[0]?.values.map(() => 0) ?? [];
  // The taller ones are drawn first, each from the floor, so that no seam shows between two layers.
  const paths = layers.map(({ colour, values }) => {
    tops = tops.map((below, place) => below + values[place]);
    const edge = (/** @type {number} */ top, /** @type {number} */ place) => `${at(place, -1, top)} ${at(place, 1, top)}`;
    const d = step > ROOMY ? tops.map((top, place) => `M${at(place, -1, 0)} ${edge(top, place)} ${at(place, 1, 0)}z`).join("") : `M${at(0, -1, 0)} ${tops.map(edge).join(" ")} ${at(tops.length - 1, 1, 0)}z`;
    return svg("path", { class: colour, d });
  });
  return paths.reverse();
}

/**
 * @param {HTMLElement} parent
 * @param {string} description
 * @param {Layer[]} series
 * @param {typeof TOKENS | typeof DOLLARS} measure
 */
export function curves(parent, description, series, { tick }) {
  const axes = { count: highestOf(series.map(({ values }) => values.length)), unit: "turn", tick };
  plot(parent, description, { ...axes, highest: highestOf(series.map(({ values }) => highestOf(values))) }, ({ x, y }) =>
    series.map(({ colour, values }) => [
      svg("polyline", { class: colour, points: values.map((value, place) => `${x(place).toFixed(1)},${y(value).toFixed(1)}`).join(" ") }),
      svg("circle", { class: colour, r: 3.5, cx: x(values.length - 1), cy: y(values[values.length - 1]) }),
    ]),
  );
  parent.append(legend(series));
}
