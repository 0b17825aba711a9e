// The Meter's form. It starts as the conversation was served, and the address holds what the user has changed.

import { current, remember } from "./address.js";
import { grouped, h, note } from "./dom.js";

/** @import { Child, Choice, Meter, Switches } from "./types.d.ts" */

const STAGES = [
  ["none", "None"],
  ["prompt", "Pasted into the prompt"],
  ["idle", "Skill, stage 1: idle"],
  ["loaded", "Skill, stage 2: loaded"],
  ["script", "Skill, stage 3: script run"],
];

/**
 * @param {string} label
 * @param {HTMLElement} input
 * @param {Child} [value]
 */
export const field = (label, input, value) => h("label", { class: "field" }, h("span", {}, label, value), input);

/**
 * @param {string} label
 * @param {string} detail
 * @param {HTMLInputElement} input
 */
const toggle = (label, detail, input) => h("label", { class: "toggle" }, input, h("span", {}, label, h("small", {}, detail)));

/** How the address names a tool. */
const keyOf = (/** @type {Choice} */ { server, name }) => `${encodeURIComponent(server)}/${encodeURIComponent(name)}`;

/**
 * The slider and the checkboxes, over one set of enabled tools.
 * @param {Choice[]} tools
 */
function toolSwitches(tools) {
  const needed = tools.filter((tool) => tool.is_needed).length;
  const [slider, count] = [h("input", { type: "range", min: needed, max: tools.length, name: "tools", "data-key": "tools" }), h("output")];
  /** @type {(() => void)[]} */
  const followers = [];
  const sync = () => {
    slider.value = String(tools.filter((tool) => tool.enabled).length);
    count.textContent = `${slider.value}/${tools.length}`;
    followers.forEach((follow) => follow());
  };
  const box = (/** @type {Choice[]} */ own) => {
    const input = h("input", { type: "checkbox", disabled: own.every((tool) => tool.is_needed) });
    input.oninput = () => {
      const isOn = own.every((tool) => tool.is_needed || !tool.enabled);
      own.forEach((tool) => (tool.enabled = isOn || tool.is_needed));
      sync();
    };
    followers.push(() => {
      input.checked = own.some((tool) => tool.enabled);
      input.indeterminate = input.checked && own.some((tool) => !tool.enabled);
    });
    return input;
  };
  slider.oninput = () => {
    const wanted = slider.valueAsNumber;
    const inTurn = tools.toSorted((first, second) => Number(second.is_needed) - Number(first.is_needed) || Number(second.enabled) - Number(first.enabled));
    inTurn.forEach((tool, place) => (tool.enabled = place < wanted));
    sync();
  };
  const servers = [...Map.groupBy(tools, (tool) => tool.server)].map(([server, own]) => {
    const [whole, share] = [box(own), h("small")];
    const list = h("details", {}, h("summary", {}, h("span", {}, server), share));
    whole.ariaLabel = `All tools of ${server}`;
    followers.push(() => (share.textContent = `${own.filter((tool) => tool.enabled).length}/${own.length}`));
    // A server may have thousands.
    const fill = () => {
      own.forEach((tool) => list.append(h("label", {}, box([tool]), h("span", {}, tool.name), h("small", {}, tool.is_needed ? "called" : grouped(tool.size)))));
      sync();
    };
    list.addEventListener("toggle", fill, { once: true });
    return h("div", { class: "server" }, whole, list);
  });
  sync();
  return [field("Tools enabled", slider, count), h("div", { class: "servers" }, servers), needed > 0 && note("The tools that the task calls stay on.")];
}

/**
 * @param {Meter} meter
 * @returns {{ fields: Child, read: () => Switches }} `read` also brings the address up to date.
 */
export function switchesOf({ choices, has_own_skills }) {
  const { state } = current();
  const [flipped, set] = ["tools", "levers"].map((key) => new Set(state.get(key)?.split(" ")));
  const tools = choices.tools.map((tool) => ({ ...tool, enabled: tool.is_needed || tool.enabled !== flipped.has(keyOf(tool)) }));
  const input = (/** @type {"names_only" | "filter"} */ name, /** @type {string | null} */ obstacle) =>
    h("input", { type: "checkbox", role: "switch", name, "data-key": name, disabled: obstacle !== null, checked: state.has(name) && !obstacle ? state.get(name) === "on" : choices[name] });
  const [namesOnly, filter] = [input("names_only", choices.no_names_only), input("filter", choices.no_filter)];
  const skill = h("select", { name: "skill", "data-key": "skill" }, STAGES.map(([value, label]) => h("option", { value, selected: value === state.get("skill") }, label)));
  const levers = choices.levers.map(({ label, options }) =>
    h("select", { "data-key": label }, h("option", { value: "" }, "As it was"), options.map(({ id, label }) => h("option", { value: id, selected: set.has(id) }, label))),
  );
  const group = (/** @type {string} */ title, /** @type {Child[]} */ ...content) => h("fieldset", {}, h("legend", {}, title), content);
  const fields = [
    levers.length > 0 && group("The host's settings", levers.map((select, place) => field(choices.levers[place].label, select))),
    group(
      "MCP, through the proxy",
      tools.length > 0 && toolSwitches(tools),
      toggle("Names only", choices.no_names_only ?? "Definitions are looked up on demand", namesOnly),
      toggle("Sandbox filtering", choices.no_filter ?? "Large results are held and queried", filter),
    ),
    field(has_own_skills ? "Your skills" : "An example procedure", skill),
  ];
  function read() {
    const chosen = levers.map((select) => select.value).filter(Boolean);
    const changed = (/** @type {HTMLInputElement} */ { checked }, /** @type {boolean} */ was) => (checked === was ? null : checked ? "on" : "off");
    remember({
      names_only: changed(namesOnly, choices.names_only),
      filter: changed(filter, choices.filter),
      skill: skill.value === "none" ? null : skill.value,
      levers: chosen.join(" "),
      tools: tools.filter((tool, place) => tool.enabled !== choices.tools[place].enabled).map(keyOf).join(" "),
    });
    const off = [...Map.groupBy(tools.filter((tool) => !tool.enabled), (tool) => tool.server)];
    const disabled = Object.fromEntries(off.map(([server, own]) => [server, own.map((tool) => tool.name)]));
    return { disabled, names_only: namesOnly.checked, filter: filter.checked, skill: skill.value, levers: chosen };
  }
  return { fields, read };
}
