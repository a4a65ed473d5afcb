// An axis: its range, its ticks, and where a value lies on it.
import { spelling } from "./numbers.js";

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 6 });

// Returns the range that holds these values, with a margin.
export function rangeOf(values, margin = 0.06) {
  const low = values.reduce((a, b) => Math.min(a, b), Infinity);
  const high = values.reduce((a, b) => Math.max(a, b), -Infinity);
  if (!values.length) return [0, 1];
  // Scores can differ by less than a double could divide into steps.
  const room = Math.max((high - low) * margin, Math.abs(high) * 1e-13) * (high > low) || Math.abs(high) / 10 || 1;
  return [low - room, high + room];
}

// Returns about `wanted` round values with their labels. A `whole` axis counts from zero.
export function ticksOf([low, high], wanted, whole) {
  const rough = Math.max((high - low) / wanted, whole ? 1 : 1e-300);
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * ([1, 2, 5].find((each) => unit * each >= rough) ?? 10);
  const first = Math.ceil((whole ? Math.max(0, low) : low) / step);
  const length = Math.max(0, Math.min(Math.floor(high / step) - first + 1, 2 * wanted));
  const values = Array.from({ length }, (_, n) => (first + n) * step + 0);
  const spell = whole ? (value) => COMPACT.format(value) : spelling(values);
  return values.map((value) => ({ value, label: spell(value) }));
}

// Maps a range onto pixels. What lies far outside is brought nearer, since SVG has limits.
export function scale([low, high], start, end) {
  const place = (value) => Math.max(-1e5, Math.min(1e5, start + ((end - start) * (value - low)) / (high - low)));
  return Object.assign((value) => Math.round(place(value) * 10) / 10, {
    invert: (pixel) => low + ((high - low) * (pixel - start)) / (end - start),
  });
}
