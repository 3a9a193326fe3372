// Numbers and times, as they are read.

/**
 * @param {number | null | undefined} milliseconds
 * @returns {string}
 */
export function duration(milliseconds) {
  if (typeof milliseconds !== "number") return "–";
  return milliseconds < 1000 ? `${Math.round(milliseconds)} ms` : `${(milliseconds / 1000).toFixed(2)} s`;
}

/**
 * A small amount keeps its first digits, so that it does not read as nothing.
 * @param {number} amount
 * @returns {string}
 */
export function cost(amount) {
  return amount.toLocaleString(undefined, amount < 1 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 2 });
}

/**
 * @param {{ inputTokens: number, outputTokens: number }} usage
 * @returns {number}
 */
export function tokensOf({ inputTokens, outputTokens }) {
  return inputTokens + outputTokens;
}

/**
 * @param {number} number
 * @param {string} noun
 * @returns {string}
 */
export function count(number, noun) {
  return `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;
}

/**
 * @param {string} code Such as `rate_limited`.
 * @returns {string}
 */
export function words(code) {
  return code.replaceAll("_", " ");
}

/**
 * @param {string} time
 * @param {"short" | "medium"} timeStyle
 * @returns {string} With the date, unless that is today's.
 */
export function when(time, timeStyle = "short") {
  const date = new Date(time);
  const isToday = date.toDateString() === new Date().toDateString();
  return date.toLocaleString(undefined, isToday ? { timeStyle } : { dateStyle: "medium", timeStyle });
}
