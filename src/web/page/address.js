// The page's whole state is in its address: #view/argument?key=value.

/** @typedef {Record<string, string | number | null | undefined>} Changes A key without a value is removed. */

export const NAMES = ["team", "user", "project", "model", "service", "host"];
/** These go along from one view to another. */
const SHARED = ["from", "to", "step", ...NAMES];

export function current() {
  const [, view, argument, query] = location.hash.match(/^#?([^/?]*)\/?([^?]*)\??(.*)$/) ?? [];
  return { view, argument: new URLSearchParams(`it=${argument}`).get("it") ?? "", state: new URLSearchParams(query) };
}

/**
 * @param {URLSearchParams} state
 * @param {Changes} changes
 */
export function query(state, changes) {
  const all = Object.entries({ ...Object.fromEntries(state), ...changes });
  const text = String(new URLSearchParams(all.filter(([, value]) => value).map(([key, value]) => [key, String(value)])));
  return text && `?${text}`;
}

/** @param {string[]} [keys] */
export const shared = (keys = SHARED) => new URLSearchParams([...current().state].filter(([key]) => keys.includes(key)));

/**
 * To a view, with the period and the filters of this one.
 * @param {string} view
 * @param {Changes} [changes]
 * @param {string} [argument]
 */
export const linkTo = (view, changes = {}, argument = "") => `#${view}${argument && `/${encodeURIComponent(argument)}`}${query(shared(), changes)}`;

/** To what is shown now, with some changes. */
export const linkHere = (/** @type {Changes} */ changes) => `${location.hash.split("?")[0] || "#overview"}${query(current().state, changes)}`;

/**
 * For a change that the view has drawn already, and that deserves no step in the history.
 * @param {Changes} changes
 * @param {string} [argument]
 */
export function remember(changes, argument = current().argument) {
  const { view, state } = current();
  history.replaceState(history.state, "", `#${view || "overview"}${argument && `/${encodeURIComponent(argument)}`}${query(state, changes)}`);
}
