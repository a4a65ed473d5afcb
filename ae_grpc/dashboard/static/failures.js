// The failures, counted by cause, and the programs of each cause.
import { changed } from "./address.js";
import { card, empty, faint, h, table } from "./dom.js";
import { markChosen, matches } from "./matches.js";
import { count } from "./numbers.js";
import { Region } from "./region.js";

export function failures(source) {
  const [causes, programs] = [0, 1].map(() => new Region(h("div", { class: "part" })));

  function refresh(place, status, chosenId) {
    const { key: experiment, failed } = status;
    causes.show({
      version: failed, look: place,
      load: () => source.ask("failures", { experiment }),
      draw: (found) => causesTable(found, place.cause),
    });
    // New failures renew a short list. A long one would lose the reader's place.
    programs.draw([place.cause, Math.min(failed, 50)], () => failed > 0 &&
      card("failed", place.cause ? "Programs that failed in this way" : "All failed programs", faint("Newest first"),
        matches(source, { experiment, failed: "1", cause: place.cause ?? "" })));
    markChosen(programs.node, chosenId);
  }
  return { node: h("div", { class: "stack" }, card("causes", "Failures by cause", "", causes.node), programs.node), refresh };
}

function causesTable({ causes, others }, chosen) {
  if (!causes.length) return empty("No candidate has failed.");
  const total = causes.reduce((sum, each) => sum + each.count, others);
  const row = ({ cause, label, count: number }) => [
    h("a", { href: changed({ cause }), "aria-current": cause === chosen && "true" }, label),
    h("progress", { value: number / total, "aria-label": "Its share" }),
    count(number),
  ];
  const rarer = others > 0 ? [["Rarer causes, which are listed among all failures", "", count(others)]] : [];
  return table("Causes", ["Cause", "Share", "Programs"], [row({ label: "All failures", count: total }), ...causes.map(row), ...rarer], [2]);
}
