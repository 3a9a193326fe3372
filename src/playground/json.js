// JSON that keeps the digits of numbers which JavaScript would round, such as ids of 19 digits.

const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?/g;
const MAY_BE_ROUNDED = /[\d.]{16}|\d[eE][+-]?\d{3}/;

/** Makes a string of a number while the built-in functions have it. No input can know it. */
const MARK = `number-${crypto.getRandomValues(new BigUint64Array(1))[0]}:`;
const MARKED = new RegExp(`"${MARK}([^"]+)"`, "g");

/** A number as it was written. */
export class Digits {
  /** @param {string} text */
  constructor(text) {
    this.text = text;
  }

  toString() {
    return this.text;
  }

  toJSON() {
    return MARK + this.text;
  }
}

/**
 * @param {string} number
 * @returns {boolean}
 */
function isRounded(number) {
  const significant = (/** @type {string} */ text) => text.replace(/e.*|[-.]/gi, "").replace(/^0+|0+$/g, "");
  return significant(number) !== significant(String(Number(number)));
}

/**
 * @param {string} text
 * @param {(number: string) => boolean} keeps
 * @returns {any}
 */
function parseKeeping(text, keeps) {
  const plain = JSON.parse(text);
  const marked = text.replace(STRING_OR_NUMBER, (token) => (token[0] !== '"' && keeps(token) ? `"${MARK}${token}"` : token));
  if (marked === text) return plain;
  return JSON.parse(marked, (_, value) => (typeof value === "string" && value.startsWith(MARK) ? new Digits(value.slice(MARK.length)) : value));
}

/**
 * @param {string} text
 * @returns {any}
 */
export function parse(text) {
  return MAY_BE_ROUNDED.test(text) ? parseKeeping(text, isRounded) : JSON.parse(text);
}

/**
 * For what the user has typed, in which even `1.0` stays as it is.
 * @param {string} text
 * @returns {any}
 */
export function parseTyped(text) {
  return parseKeeping(text, (number) => number !== String(Number(number)));
}

/**
 * For typed JSON that the gateway reads into 64-bit numbers. It throws for a number that those would change.
 * @param {string} text
 * @returns {any}
 */
export function parseAnswer(text) {
  const fits = (/** @type {string} */ number) => /^-?\d+$/.test(number) && BigInt(number) >= -(2n ** 63n) && BigInt(number) < 2n ** 64n;
  const value = parseTyped(text);
  const tooLong = text.match(STRING_OR_NUMBER)?.find((token) => token[0] !== '"' && isRounded(token) && !fits(token));
  if (tooLong) throw new Error(`${tooLong} has more digits than a number can carry.`);
  return value;
}

/**
 * @param {unknown} value
 * @param {number} [indent]
 * @returns {string}
 */
export function stringify(value, indent) {
  return (JSON.stringify(value, null, indent) ?? "null").replace(MARKED, "$1");
}

/**
 * @param {unknown} value
 * @returns {string}
 */
export function pretty(value) {
  return stringify(value, 2);
}

/**
 * @param {unknown} value
 * @returns {any}
 */
export function clone(value) {
  return parse(stringify(value));
}
