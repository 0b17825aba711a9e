// A table's cells are strings. Once there is a table, these take those that hold numbers for numbers.

/** @typedef {(left: any, sign: string, right: any) => any} Operate */

// eslint-disable-next-line no-unused-vars -- the prelude calls it
function cells(/** @type {(cell: string) => string} */ kindOfCell, /** @type {Operate} */ plainly) {
  "use strict";
  const kind = (/** @type {unknown} */ value) => (typeof value === "string" ? kindOfCell(value.toWellFormed()) : undefined);
  const isNumber = (/** @type {unknown} */ value) => typeof value === "number";
  const isNumeric = (/** @type {unknown} */ value) => isNumber(value) || Boolean(kind(value)?.endsWith("number"));

  /** @type {(value: any) => any} */
  const toNumber = (value) => {
    if (typeof value !== "string") return value;
    if (kind(value) !== "number") {
      throw new TypeError(`the cell "${value}" is no plain number; make a number of it first, or leave it out`);
    }
    return /^\s*-?\d{16,}\s*$/.test(value) ? BigInt(value) : Number(value);
  };

  /** @type {(left: any, right: any) => any} */
  const add = (left, right) => {
    if (isNumber(left) && kind(right) === "blank") return left;
    if (!isNumeric(left) || !isNumeric(right)) return left + right;
    if (isNumber(left)) return left + toNumber(right);
    throw new TypeError(`"${left}" is a string, as cells are; use Number(a) + Number(b) to add, or \`\${a}\${b}\` to join`);
  };

  // Without a function to compare by, these order by text.
  for (const name of /** @type {const} */ (["sort", "toSorted"])) {
    /** @type {Function} */
    const own = Array.prototype[name];
    const byNumber = (/** @type {any} */ left, /** @type {any} */ right) => {
      const [first, second] = [left, right].map((cell) => (kind(cell) === "blank" ? -Infinity : toNumber(cell)));
      return first < second ? -1 : Number(first > second);
    };
    Object.defineProperty(Array.prototype, name, {
      value(/** @type {unknown} */ compare) {
        /** @type {unknown[]} */
        const strings = compare ? [] : Array.prototype.filter.call(this, (cell) => kind(cell) && kind(cell) !== "blank");
        return own.call(this, 2 * strings.filter(isNumeric).length > strings.length ? byNumber : compare);
      },
    });
  }

  // These would take a blank for 0.
  for (const name of /** @type {const} */ (["min", "max"])) {
    const own = Math[name];
    Math[name] = (...values) => own(...values.filter((it) => kind(it) !== "blank").map((it) => (typeof it === "string" ? Number(toNumber(it)) : it)));
  }

  // These would stop at the first separator, and take 1,234 for 1.
  for (const name of /** @type {const} */ (["parseFloat", "parseInt"])) {
    /** @type {(text: string, radix?: number) => number} */
    const own = globalThis[name];
    const isGrouped = (/** @type {string} */ text) => kind(text) === "formatted number" && /\d[,' \u00a0]\d|\..*\./.test(text);
    /** @type {typeof own} */
    const checked = (text, radix) => (isGrouped(text) ? toNumber(text) : own(text, radix));
    Number[name] = globalThis[name] = checked;
  }

  /** @type {Operate} */
  return (left, sign, right) => {
    if (typeof left !== "string" && typeof right !== "string") return plainly(left, sign, right);
    if (sign === "+") return add(left, right);
    const hasNumber = isNumber(left) || isNumber(right);
    if (sign.endsWith("==")) {
      const isMixed = hasNumber && (kind(left) ?? kind(right)) === "number";
      return isMixed ? plainly(Number(left), sign, Number(right)) : plainly(left, sign, right);
    }
    // A blank is neither less nor more than a number, as in SQL.
    if (hasNumber && (kind(left) ?? kind(right)) === "blank") return false;
    return isNumeric(left) && isNumeric(right) ? plainly(toNumber(left), sign, toNumber(right)) : plainly(left, sign, right);
  };
}
