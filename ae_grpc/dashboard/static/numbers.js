// Numbers, for people.

export const count = (number) => number.toLocaleString("en");

export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export const brief = (number, digits = 4) => String(Number(number.toPrecision(digits)));

// Returns what writes a score: in seven digits, or as many as it takes to tell these apart.
export function spelling(scores) {
  const distinct = [...new Set(scores)].filter(Number.isFinite);
  let digits = 7;
  while (new Set(distinct.map((score) => score.toPrecision(digits))).size < distinct.length) digits++;
  return (score) => (!Number.isFinite(score) ? "–" : Number.isInteger(score) ? String(score) : brief(score, digits));
}

// By how much `score` is better than `before`. It is NaN if either is missing.
export const gain = (score, before, metric) => ((score ?? NaN) - (before ?? NaN)) * (metric.minimize ? -1 : 1);

export const signed = (change) => `${change < 0 ? "−" : "+"}${brief(Math.abs(change), 3)}`;

export function percentChange(score, before) {
  const change = (100 * ((score ?? NaN) - (before ?? NaN))) / Math.abs(before);
  return change && Number.isFinite(change) ? `${signed(change)}%` : "";
}

export const moment = (milliseconds) =>
  new Date(milliseconds).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
