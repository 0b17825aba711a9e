// What a script finds in its context, and the functions that the worker drives it with.

/**
 * @typedef {object} Host
 * @property {(line: string) => void} print
 * @property {(json: string) => boolean} hasLongInteger
 * @property {(text: string) => boolean} hasLongDigits
 * @property {(call: number, server: string, tool: string, json: string, isRaw: boolean) => void} call
 * @property {(cell: string) => string} kindOfCell
 * @property {(text: string, list?: string) => unknown} read
 * @property {(name: "cells" | "results") => Function} load
 *
 * @typedef {{ answer?: string, mayBeRounded?: boolean, hasPrinted?: boolean, hasObjectAsText?: boolean, error?: string }} Conclusion
 */

// eslint-disable-next-line no-unused-vars -- the worker calls it
function install(/** @type {Host} */ host) {
  "use strict";
  /** @type {any} */
  const world = globalThis;
  const { parse, stringify, rawJSON } = world.JSON;
  const evaluate = world.eval;
  /** @type {Map<number, PromiseWithResolvers<unknown>>} */
  const calls = new Map();
  let lastCall = 0;
  /** @type {ReturnType<typeof toolResults> | undefined} */
  let results;
  let hasPrinted = false;
  /** The errors of calls that never reached their tools. */
  const refusals = new WeakSet();
  /** @type {string[]} The code and the results, as far as they have long integers. */
  const withLongIntegers = [];

  // The text that this gives is nearly always a mistake, and would destroy a file that it was written to.
  let hasUsedObjectAsText = false;
  const { toString } = Object.prototype;
  Object.prototype.toString = function () {
    const text = toString.call(this);
    hasUsedObjectAsText ||= text === "[object Object]";
    return text;
  };
  const hasObjectAsText = (/** @type {string | undefined} */ text) => hasUsedObjectAsText && Boolean(text?.includes("[object Object]"));

  // The engine would ignore a locale or a time zone, and order letters by their codes.
  const refuseLocale = (/** @type {string} */ name, /** @type {unknown[]} */ options) => {
    if (options.some((option) => option !== undefined)) {
      throw new RangeError(`${name} has no locales, options or time zones here; times are UTC, so format or compare by hand`);
    }
  };
  for (const type of [Number, BigInt, Date, Array, String]) {
    for (const name of Object.getOwnPropertyNames(type.prototype).filter((name) => name.startsWith("toLocale"))) {
      const prototype = /** @type {any} */ (type.prototype);
      const own = prototype[name];
      prototype[name] = function (/** @type {unknown[]} */ ...options) {
        refuseLocale(name, options);
        return own.call(this);
      };
    }
  }
  String.prototype.localeCompare = function (/** @type {string} */ other, /** @type {unknown[]} */ ...options) {
    refuseLocale("localeCompare", options);
    const [left, right] = [this, other].map((text) => String(text).normalize("NFD"));
    const order = (/** @type {(text: string) => string} */ key) => Number(key(left) > key(right)) - Number(key(left) < key(right));
    // By letters, then by accents, and then small letters before capitals.
    return order((it) => it.replace(/\p{M}/gu, "").toLowerCase()) || order((it) => it.toLowerCase()) || 0 - order((it) => it);
  };

  // The worker has rewritten some operators as calls of these.
  /** @type {Record<string, (left: any, right: any) => any>} */
  const operators = {
    "+": (left, right) => left + right,
    "<": (left, right) => left < right,
    "<=": (left, right) => left <= right,
    ">": (left, right) => left > right,
    ">=": (left, right) => left >= right,
    "===": (left, right) => left === right,
    "!==": (left, right) => left !== right,
    "==": (left, right) => left == right,
    "!=": (left, right) => left != right,
  };
  /** @type {Operate} */
  const plainly = (left, sign, right) => operators[sign](left, right);
  world.$operate = plainly;
  world.$addTo = (/** @type {any} */ object, /** @type {any} */ key) => {
    const before = object[key];
    return (/** @type {unknown} */ more) => (object[key] = world.$operate(before, "+", more));
  };
  const { toString: sourceOf } = Function.prototype;
  Function.prototype.toString = function () {
    return sourceOf.call(this).replace(/ \/\*\[\*\/.*?(?:\/\*\](.*?)\*\/|$)/g, "$1");
  };

  const isRounded = (/** @type {unknown} */ value) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) && !String(value).includes("e");

  /** JSON would send `NaN` as null. */
  const refuseInexact = (/** @type {unknown} */ value) => {
    const remedy = "is too large to be exact; write it as a BigInt, with an n at its end";
    throw new RangeError(`${value} ${Number.isFinite(value) ? remedy : "cannot be sent to a tool"}`);
  };

  /** A long integer that the script was given, and the digits that a Number makes of it, if `json` has those. */
  const roundedIn = (/** @type {string} */ json) => {
    const longIn = (/** @type {string} */ text) => Array.from(text.match(/\d{16,}/g) ?? []);
    const suspects = longIn(json).filter((digits) => String(Number(digits)) === digits && isRounded(Number(digits)));
    const given = new Set(suspects.length > 0 ? withLongIntegers.flatMap(longIn) : []);
    const unknown = new Set(suspects.filter((digits) => !given.has(digits)));
    const exact = [...given].find((digits) => unknown.has(String(Number(digits))));
    return exact && { exact, rounded: String(Number(exact)) };
  };
  const noteLongIntegers = (/** @type {string} */ text) => void (host.hasLongDigits(text) && withLongIntegers.push(text));

  // A double would round long integers, so JSON reads and writes them as BigInt.
  world.JSON.parse = (/** @type {unknown} */ json, /** @type {Function | undefined} */ reviver) => {
    const text = String(results ? results.jsonOf(json) : json).toWellFormed();
    if (!host.hasLongInteger(text)) return parse(text, reviver);
    /** @type {(this: unknown, key: string, value: unknown, context: { source: string }) => unknown} */
    const exact = function (key, value, context) {
      const isLong = typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(context.source);
      const read = isLong ? BigInt(context.source) : value;
      return reviver ? reviver.call(this, key, read, context) : read;
    };
    return parse(text, exact);
  };
  world.JSON.stringify = (/** @type {unknown} */ whole, /** @type {unknown} */ replacer, /** @type {unknown} */ space) => {
    /** @type {(this: unknown, key: string, value: unknown) => unknown} */
    const exact = function (key, value) {
      const plain = results && typeof value === "object" ? results.stringified(value) : value;
      const replaced = typeof replacer === "function" ? replacer.call(this, key, plain) : plain;
      return typeof replaced === "bigint" ? rawJSON(String(replaced)) : replaced;
    };
    return stringify(results ? results.stringified(whole) : whole, Array.isArray(replacer) ? replacer : exact, space);
  };

  /**
   * JSON would write a Set, a Map or an Error as `{}`. `standIn` chooses what stands for a tool's result.
   * @type {(whole: unknown, onRounded?: (value: unknown) => void, standIn?: (value: unknown) => unknown) => string | undefined}
   */
  const toJson = (whole, onRounded, standIn = (value) => results?.asData(value) ?? value) =>
    stringify(whole, (/** @type {string} */ _, /** @type {unknown} */ given) => {
      const value = typeof given === "object" && given !== null ? standIn(given) : given;
      if (typeof value === "bigint") return rawJSON(String(value));
      if (isRounded(value) || (onRounded === refuseInexact && typeof value === "number" && !Number.isFinite(value))) onRounded?.(value);
      if (typeof value !== "object") return value;
      if (value instanceof Promise) throw new TypeError("the value holds a Promise; await it");
      if (value instanceof Map) return Object.fromEntries(value);
      if (value instanceof Set || value instanceof Iterator) return [.../** @type {Iterable<unknown>} */ (value)];
      return value instanceof Error ? String(value) : value;
    });

  /** A result that is JSON keeps its own spacing, so that an edit which is copied from the answer finds its place. */
  const withResults = (/** @type {unknown} */ whole, /** @type {(() => void) | undefined} */ onRounded) => {
    /** @type {string[]} */
    const verbatim = [];
    const mark = `result${Math.floor(Math.random() * 1e15)}_`;
    const json = toJson(whole, onRounded, (value) => {
      const { usual, json } = results?.nested(value) ?? { usual: value };
      return json === undefined ? usual : mark + (verbatim.push(json) - 1);
    });
    return verbatim.length === 0 ? json : json?.replace(new RegExp(`"${mark}(\\d+)"`, "g"), (_, place) => verbatim[place]);
  };

  /** @type {(value: unknown, onRounded?: () => void) => string} */
  const show = (value, onRounded) => {
    const { usual, json } = results?.nested(value) ?? { usual: value };
    const isPlain = typeof usual === "string" || usual instanceof Error || (typeof usual === "number" && !Number.isFinite(usual));
    return (json ?? (isPlain ? undefined : withResults(usual, onRounded)) ?? String(usual)).toWellFormed();
  };

  const print = (/** @type {unknown[]} */ ...values) => {
    hasPrinted = true;
    host.print((values.length === 1 && results?.textOf(values[0])) || values.map((value) => show(value)).join(" "));
  };
  world.console = { log: print, info: print, warn: print, error: print, debug: print, table: print };

  /** @type {(tool: string, input: unknown, choice: "usual" | "other") => string} */
  const argumentsOf = (tool, input, choice) => {
    const json = toJson(results?.asData(input) ?? {}, refuseInexact, (value) => {
      const forms = results?.nested(value);
      return forms?.[choice] ?? forms?.usual;
    });
    if (hasObjectAsText(json)) {
      throw new TypeError(`${tool} was not called: an object was used as text, which gave [object Object]; use JSON.stringify`);
    }
    const long = roundedIn(json ?? "");
    if (long) throw new RangeError(`${tool} was not called: a Number has rounded ${long.exact} to ${long.rounded}; keep it as a string or a BigInt`);
    return json ?? "null";
  };

  /** @type {(server: string, tool: string, isRaw: boolean) => (input?: object) => Promise<unknown>} */
  const caller = (server, tool, isRaw) => async (input) => {
    const send = (/** @type {string} */ json) => {
      const call = Promise.withResolvers();
      host.call(++lastCall, server, tool, json, isRaw);
      calls.set(lastCall, call);
      return call.promise;
    };
    results?.ensureSettled("call");
    // Only the tool's schema tells whether it takes a result that is passed on as text or as data.
    const [usual, other] = [argumentsOf(tool, input, "usual"), argumentsOf(tool, input, "other")];
    try {
      return await send(usual);
    } catch (error) {
      if (usual === other || !(error instanceof Error && refusals.has(error))) throw error;
      return send(other);
    }
  };

  /** The proxy resolves the names. `then` and `toJSON` are what `await` and JSON look for. */
  const byName = (/** @type {object} */ target, /** @type {(name: string) => unknown} */ make) =>
    new Proxy(target, {
      get: (_, name) => (typeof name === "string" && name !== "then" && name !== "toJSON" ? make(name) : undefined),
      ownKeys() {
        throw new TypeError("tools cannot be listed here; use search_tools or describe_tools");
      },
    });

  return {
    expectCells() {
      if (world.$operate === plainly) world.$operate = host.load("cells")(host.kindOfCell, plainly);
    },

    offerTools(/** @type {string} */ given) {
      noteLongIntegers(given);
      /** @type {ReturnType<typeof toolResults>} */
      const { asData, expectData, typeOf, comparable } = (results = host.load("results")(host.read, toJson));
      Object.assign(world, { asData, $expectData: expectData, $typeOf: typeOf });
      /** @type {Operate} */
      world.$compare = (left, sign, right) =>
        (typeof left === "object" || typeof right === "object" || sign.length === 2 ? plainly : world.$operate)(
          comparable(left, right),
          sign,
          comparable(right, left),
        );
      const tool = (/** @type {string} */ server, /** @type {string} */ name) =>
        Object.assign(caller(server, name, false), { raw: caller(server, name, true) });
      // `tools.name(…)` works too, where one tool has that name.
      world.tools = byName({}, (server) => byName(caller("", server, false), (name) => tool(server, name)));
    },

    isWaiting: () => calls.size > 0,

    resolve(/** @type {number} */ number, /** @type {unknown} */ data, /** @type {Source} */ source) {
      noteLongIntegers(source.text);
      calls.get(number)?.resolve(results?.receive(data, source));
      calls.delete(number);
    },

    reject(/** @type {number} */ number, /** @type {string} */ message, /** @type {boolean} */ isRefusal) {
      const error = new Error(message);
      if (isRefusal) refusals.add(error);
      calls.get(number)?.reject(error);
      calls.delete(number);
    },

    /** Nothing, if the code is no expression. A function is called with the data. */
    startExpression(/** @type {string} */ code) {
      let run;
      try {
        run = evaluate(`async () => (${code.trimEnd().replace(/;$/, "")}\n)`);
      } catch {
        return undefined;
      }
      return run().then((/** @type {unknown} */ value) => (typeof value === "function" ? value(world.data, world.text) : value));
    },

    /** `{a, b}` as the last statement would be read as a block. */
    withLastObject(/** @type {string} */ code) {
      const [, before, last] = /^([^]*[;}]\s*)(?<=^|\n|; ?)(\{[^]*\});?\s*$/.exec(code) ?? [];
      try {
        return last && evaluate(`async () => (${last})`) ? `${before};(${last})` : code;
      } catch {
        return code;
      }
    },

    /** A script that may await ends in an object that holds its last value. */
    lastValue: async (/** @type {Promise<{ value: unknown }>} */ script) => (await script).value,

    startBody: async (/** @type {string} */ code) => evaluate(`async () => {${code}\n}`)(),

    /** @type {(running: Promise<unknown>) => Promise<Conclusion>} */
    async conclude(running) {
      try {
        // A script that has failed over a wrong guess is best told of the guess.
        const value = await running.finally(() => results?.ensureSettled("return"));
        let mayBeRounded = false;
        const answer = value === undefined ? undefined : (results?.textOf(value) ?? show(value, () => (mayBeRounded = true)));
        if (results && hasObjectAsText(answer)) throw new TypeError("an object was used as text, which gave [object Object]; use JSON.stringify");
        return { answer, mayBeRounded, hasPrinted, hasObjectAsText: hasObjectAsText(answer) };
      } catch (error) {
        // With no memory left for an Error, the engine throws null.
        if (error === null) return { error: "InternalError: out of memory" };
        const line = error instanceof Error ? /<input>:(\d+)/.exec(error.stack ?? "")?.[1] : undefined;
        return { error: show(error) + (line ? ` (line ${line})` : "") };
      }
    },
  };
}
