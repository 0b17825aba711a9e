// What a script gets of a result that holds data.
//
// Most operations belong to strings alone (`split`) or to data alone (`map`, a field), and so say what the
// script means. A few belong to both: `length`, an index, `slice`, a search, a loop. Those get one meaning
// for each result, from the script's other uses of it. Where nothing tells, the answer is a guess, and a
// script with an open guess can neither call a tool nor return.

/**
 * @typedef {object} Source
 * @property {string} tool
 * @property {string} text
 * @property {string} [list]
 * @property {string} format
 * @property {"json" | "literal" | "records" | "document"} form How near the text is to its data.
 *
 * @typedef {object} Uses
 * @property {any} data
 * @property {boolean} [isText] The script has done to it what only a string allows.
 * @property {boolean} [isData]
 * @property {(() => void)[]} [watches] Each ends the watch on one row.
 * @property {boolean} [isExposed] The script could have changed the data.
 * @property {string} [answeredAsText] The first shared operation that was answered so.
 * @property {string} [answeredAsData]
 * @property {string} [json] The data as it came.
 *
 * @typedef {Source & Uses} Result
 */

// eslint-disable-next-line no-unused-vars -- the prelude calls it
function toolResults(
  /** @type {(text: string, list?: string) => unknown} */ read,
  /** @type {(value: unknown) => string | undefined} */ toJson,
) {
  "use strict";
  /** @type {WeakMap<object, Result>} */
  const known = new WeakMap();
  /** @type {WeakMap<object, unknown[]>} Slices that rest on a guess. */
  const slices = new WeakMap();
  /** @type {Map<Result, { use: string, isOfType: boolean }>} */
  const guesses = new Map();
  /** @type {Map<unknown, string>} Results that are one number or flag, and their tools. */
  const scalars = new Map();

  const { isArray } = Array;
  const SEARCHES = ["includes", "indexOf", "lastIndexOf"];
  // Methods such as `link` are left out, as they are likelier to be fields that the data lacks.
  const TEXT_METHODS = new Set([
    ...SEARCHES,
    ...`at charAt charCodeAt codePointAt concat endsWith isWellFormed localeCompare match matchAll normalize padEnd padStart
      repeat replace replaceAll search slice split startsWith substr substring toLocaleLowerCase toLocaleUpperCase toLowerCase
      toString toUpperCase toWellFormed trim trimEnd trimLeft trimRight trimStart valueOf`.split(/\s+/),
  ]);
  const ROWS_WATCHED = 100;

  const isIndex = (/** @type {string | symbol} */ key) => typeof key === "string" && /^\d+$/.test(key);
  const isListMethod = (/** @type {string | symbol} */ key) => key in Array.prototype && !(key in String.prototype);

  /** @type {(result: Result, use: string) => TypeError} */
  const ambiguity = ({ tool, text, format, data }, use) => {
    const asData = isArray(data) ? `a list of ${data.length}` : "an object";
    return new TypeError(
      `${use} has two meanings on the result of ${tool}, which is a text of ${text.length} characters and, as ${format}, ${asData}. ` +
        "Say which you mean: String(result) or asData(result)",
    );
  };

  let isComparing = false;
  const isUnchanged = (/** @type {Result} */ result) => {
    if (!result.isExposed) return true;
    isComparing = true;
    const now = toJson(result.data);
    isComparing = false;
    return now === (result.json ??= toJson(read(result.text, result.list)));
  };

  const useAsText = (/** @type {Result} */ result) => {
    if (result.answeredAsData && !result.isData) throw ambiguity(result, result.answeredAsData);
    if (!isUnchanged(result)) {
      throw new TypeError("this result has been changed, so its text is out of date; take String(result) first, or use JSON.stringify");
    }
    result.isText = true;
    return result.text;
  };

  const exposed = (/** @type {Result} */ result) => ((result.isExposed = true), result.data);

  const useAsData = (/** @type {Result} */ result) => {
    if (result.answeredAsText) throw ambiguity(result, result.answeredAsText);
    result.isData = true;
    guesses.delete(result);
    result.watches?.splice(0).forEach((end) => end());
    return exposed(result);
  };

  /** A character has no fields, so reading one of a row that a loop or an index gave settles the guess. The rows stay themselves. */
  const watchRows = (/** @type {Result} */ result) => {
    if (result.isData || result.isText || result.watches) return;
    const rows = result.data.slice(0, ROWS_WATCHED).filter((/** @type {unknown} */ it) => typeof it === "object" && it !== null && !isArray(it));
    result.watches = rows.map((/** @type {any} */ row) => {
      const fields = Object.getOwnPropertyDescriptors(row);
      for (const [key, { value }] of Object.entries(fields)) {
        const get = () => (isComparing ? value : (useAsData(result), value));
        const set = (/** @type {unknown} */ to) => {
          useAsData(result);
          row[key] = to;
        };
        Object.defineProperty(row, key, { get, set });
      }
      return () => Object.defineProperties(row, fields);
    });
  };

  /** The text or the data, for an operation that both have. */
  const useAsEither = (/** @type {Result} */ result, /** @type {string} */ use) => {
    if (result.isText && result.isData) throw ambiguity(result, use);
    if (result.isText) return (result.answeredAsText ??= use), useAsText(result);
    if (!result.isData && guesses.get(result)?.isOfType !== false) guesses.set(result, { use, isOfType: false });
    result.answeredAsData ??= use;
    return exposed(result);
  };

  /** The same for a question about its type, which can do harm only in what a tool is sent. */
  const askType = (/** @type {Result} */ result, /** @type {string} */ use) => {
    if (result.isText && !result.isData) return result.text;
    if (!result.isData && !guesses.has(result)) guesses.set(result, { use, isOfType: true });
    return exposed(result);
  };

  /** For `concat` and `flat`, which would keep a string whole. Rows that are then used as text throw. */
  const useAsElements = (/** @type {Result} */ result) => {
    const hasRows = result.data.every((/** @type {any} */ it) => typeof it === "object" && !isArray(it));
    if (!hasRows || result.isText) return useAsEither(result, "`concat` or `flat`");
    const refuse = () => {
      throw ambiguity(result, "`concat` or `flat`");
    };
    if (result.data[0]) Object.defineProperty(result.data[0], Symbol.toPrimitive, { value: refuse, configurable: true });
    return useAsData(result);
  };

  const asData = (/** @type {any} */ value) => (known.has(value) ? exposed(/** @type {Result} */ (known.get(value))) : value);

  /** @type {(owner: any, key: string | symbol) => unknown} */
  const member = (owner, key) => (typeof owner[key] === "function" && key !== "constructor" ? owner[key].bind(owner) : owner[key]);
  const nameOf = (/** @type {string | symbol} */ key) => (isIndex(key) ? "an index" : key === Symbol.iterator ? "a loop" : `\`${String(key)}\``);
  const isTextOnly = (/** @type {any} */ key) => TEXT_METHODS.has(key) || key === Symbol.toPrimitive;

  /** @type {(result: Result, key: string | symbol) => unknown} */
  const textMember = (result, key) => {
    const text = useAsText(result);
    return key === Symbol.toPrimitive ? () => text : member(text, key);
  };

  /** What is done with a slice can still settle the guess that it was cut by. */
  const guessedSlice = (/** @type {Result} */ result, /** @type {unknown[]} */ slice) => {
    const value = new Proxy(slice, {
      get(_, key) {
        if (isListMethod(key)) useAsData(result);
        if (guesses.has(result) && isTextOnly(key) && key !== "slice") throw ambiguity(result, "`slice`");
        return member(slice, key);
      },
    });
    slices.set(value, slice);
    return value;
  };

  /** @type {(result: Result, name: string, all: any[]) => unknown} */
  const search = (result, name, all) => {
    const [wanted] = all;
    if (typeof wanted !== "string" && !known.has(wanted)) return useAsEither(result, nameOf(name))[name](...all);
    // No element could be meant by a string that none of them has, unless the list simply lacks it.
    /** @type {string[]} */
    const strings = result.data.filter((/** @type {unknown} */ it) => typeof it === "string");
    const isInText = result.text.includes(wanted);
    const isForText = strings.length === 0 || (isInText && !strings.some((it) => it.includes(wanted)));
    if (isForText && !result.isData) return /** @type {any} */ (useAsText(result))[name](...all);
    const [inList, inText] = [result.data, result.text].map((it) => it[name](...all));
    return inList === inText ? inList : useAsEither(result, nameOf(name))[name](...all);
  };

  /** @type {(result: Result, key: string | symbol) => unknown} */
  const listMember = (result, key) => {
    if (isListMethod(key)) return member(useAsData(result), key);
    if (key === Symbol.isConcatSpreadable) return isArray(result.isData ? result.data : useAsElements(result));
    if (key === Symbol.iterator || isIndex(key)) watchRows(result);
    if (key === "length" || key === Symbol.iterator || isIndex(key)) return member(useAsEither(result, nameOf(key)), key);
    if (typeof key === "string" && SEARCHES.includes(key)) return (/** @type {any[]} */ ...all) => search(result, key, all);
    if (key === "slice" || key === "at" || key === "concat") {
      return (/** @type {any[]} */ ...all) => {
        const isWithList = key === "concat" && all.some((it) => isArray(it) && !known.has(it));
        const owner = isWithList ? useAsData(result) : useAsEither(result, nameOf(key));
        const answer = owner[key](...(isArray(owner) ? all.map(asData) : all));
        return key !== "at" && guesses.has(result) ? guessedSlice(result, answer) : answer;
      };
    }
    return isTextOnly(key) ? textMember(result, key) : result.data[key];
  };

  /** @type {(result: Result, key: string | symbol) => unknown} */
  const objectMember = (result, key) => {
    const isOwn = Object.hasOwn(result.data, key);
    if (key !== "length" && key !== Symbol.iterator && !isIndex(key)) {
      if (isOwn) return useAsData(result)[key];
      return isTextOnly(key) ? textMember(result, key) : result.data[key];
    }
    const mayBeField = isOwn || (isIndex(key) && isIndex(Object.keys(result.data)[0]));
    if (mayBeField) return member(useAsEither(result, nameOf(key)), key);
    if (result.isData && !result.isText) throw ambiguity(result, nameOf(key));
    if (!result.isText) result.answeredAsText ??= nameOf(key);
    return textMember(result, key);
  };

  const valueOf = (/** @type {Result} */ result) => {
    /** @type {(trap: "ownKeys" | "getOwnPropertyDescriptor" | "deleteProperty" | "defineProperty") => any} */
    const onData = (trap) => (/** @type {unknown} */ _, /** @type {any} */ key, /** @type {any} */ more) => Reflect[trap](useAsData(result), key, more);
    const get = isArray(result.data) ? listMember : objectMember;
    const value = new Proxy(result.data, {
      get: (_, key) => (key === "then" || key === "toJSON" ? result.data[key] : get(result, key)),
      set: (_, key, to) => Reflect.set(useAsData(result), key, to),
      has(_, key) {
        const data = isArray(result.data) && isIndex(key) && !result.isData ? useAsElements(result) : useAsData(result);
        if (typeof data === "string") throw ambiguity(result, "`concat` or `flat`");
        return key in data;
      },
      ownKeys: onData("ownKeys"),
      getOwnPropertyDescriptor: onData("getOwnPropertyDescriptor"),
      deleteProperty: onData("deleteProperty"),
      defineProperty: onData("defineProperty"),
    });
    known.set(value, result);
    return value;
  };

  /** A number has no `length`, and would say so in silence. */
  const guardScalars = () => {
    const guard = new Proxy(Object.create(Object.prototype), {
      get(target, key, scalar) {
        if (scalars.has(scalar) && (key === "length" || isIndex(key))) {
          throw new TypeError(`the result of ${scalars.get(scalar)} is the ${typeof scalar} ${scalar}; String(result) is its text`);
        }
        return Reflect.get(target, key, scalar);
      },
    });
    for (const type of [Number, BigInt, Boolean]) Object.setPrototypeOf(type.prototype, guard);
  };

  Array.isArray = /** @type {any} */ (
    (/** @type {any} */ value) => {
      const result = isArray(value) ? known.get(value) : undefined;
      if (!result || result.isData) return isArray(value);
      // A Markdown list is YAML too, and code that took it for an array would write it back without its dashes.
      if (result.form === "document" && !result.isText) throw ambiguity(result, "`Array.isArray`");
      return !result.isText && Boolean(useAsData(result));
    }
  );

  return {
    /** @type {(data: any, source: Source) => unknown} */
    receive(data, source) {
      if (typeof data === "object" && data !== null) return valueOf({ ...source, data, isData: source.list !== undefined });
      // A scalar cannot carry its text along, so it has to read as that text.
      if (typeof data === "string" || String(data) !== source.text) return source.text;
      if (scalars.size === 0) guardScalars();
      scalars.set(data, source.tool);
      return data;
    },

    /** Throws if the script has a guess open. */
    ensureSettled(/** @type {"call" | "return"} */ before) {
      const open = [...guesses].find(([, guess]) => before === "call" || !guess.isOfType);
      if (open) throw ambiguity(open[0], open[1].use);
    },

    asData,

    /** For a place in the code where only data makes sense. */
    expectData(/** @type {any} */ value) {
      const result = known.get(value);
      if (result && !result.isText) useAsData(result);
      return value;
    },

    typeOf(/** @type {any} */ value) {
      const result = known.get(value);
      return typeof (result ? askType(result, "`typeof`") : value);
    },

    /** Beside a string or another result, a result is its text. */
    comparable(/** @type {any} */ value, /** @type {any} */ other) {
      if (typeof other === "string" && scalars.has(value) && other === String(value)) return other;
      const result = known.get(value);
      return result && (typeof other === "string" || known.has(other)) && isUnchanged(result) ? result.text : value;
    },

    /** Nothing, unless this is a result that the script has not changed. */
    textOf(/** @type {any} */ value) {
      const result = known.get(value);
      return result && isUnchanged(result) ? result.text : undefined;
    },

    /** What `JSON.parse` reads. Models expect it to read a Python literal too. */
    jsonOf(/** @type {any} */ value) {
      const result = known.get(value);
      if (!result) return value;
      const text = useAsText(result);
      if (result.form === "literal") return toJson(result.data);
      if (result.form === "json") return text;
      throw new SyntaxError(`the result of ${result.tool} is ${result.format}; asData(result) gives its data`);
    },

    /** What `JSON.stringify` writes. */
    stringified(/** @type {any} */ value) {
      const result = known.get(value);
      if (!result) return slices.get(value) ?? value;
      return result.isText || result.form === "document" || result.form === "records" ? askType(result, "`JSON.stringify`") : result.data;
    },

    /**
     * What stands for a result inside an answer or a tool's arguments: the `usual` value, and the `other` that a tool may want.
     * @type {(value: any) => { usual: unknown, other?: unknown, json?: string }}
     */
    nested(value) {
      const result = known.get(value);
      if (!result || !isUnchanged(result)) return { usual: result?.data ?? slices.get(value) ?? value };
      const isText = result.isText ? !result.isData : result.form !== "json" && !result.isData;
      if (isText) return { usual: result.text, other: result.data };
      return { usual: result.data, other: result.text, json: result.form === "json" ? result.text.trim() : undefined };
    },
  };
}
