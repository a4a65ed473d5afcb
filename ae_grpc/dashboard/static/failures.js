// The failures, counted by cause, and the programs of each cause.
import { changed } from "./address.js";
import { card, empty, faint, h, table } from "./dom.js";
import { markChosen, matches } from "./matches.js";
import { count } from "./numbers.js";
import { parts } from "./region.js";

const SHORT = 20; // New failures renew such a list. In a longer one, the reader would lose their place.

export function failures(source) {
  const [causes, news, programs] = parts(3);
  let listed = 0; // How many there were when the list was made.

  function refresh(place, status, chosenId) {
    const { key: experiment, failed } = status;
    causes.show({
      version: failed,
      look: place,
      load: () => source.ask("failures", { experiment }),
      draw: (found) => causesTable(found, place.cause),
    });
    function renew() {
      listed = failed;
      refresh(place, status, chosenId);
    }
    if (listed < SHORT) listed = failed;
    news.draw([failed, listed, place], () =>
      failed > listed ? h("button", { id: "renew", onclick: renew }, "Show newer") : faint("Newest first"),
    );
    programs.draw(
      [place.cause, listed],
      () =>
        failed > 0 &&
        card(
          "failed",
          place.cause ? "Programs that failed in this way" : "All failed programs",
          news.node,
          matches(source, { experiment, failed: "1", cause: place.cause ?? "" }),
        ),
    );
    markChosen(programs.node, chosenId);
  }
  return {
    node: h("div", { class: "stack" }, card("causes", "Failures by cause", "", causes.node), programs.node),
    refresh,
  };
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
  return table(
    "Causes",
    ["Cause", "Share", "Programs"],
    [row({ label: "All failures", count: total }), ...causes.map(row), ...rarer],
    [2],
  );
}
