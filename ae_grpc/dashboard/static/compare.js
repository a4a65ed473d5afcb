// Several runs in one chart, and the settings in which they differ.
import { addressOf, go, here } from "./address.js";
import { Chart } from "./chart.js";
import { card, empty, h, select, svg, table } from "./dom.js";
import { RUN_HEADINGS, runCells } from "./experiments.js";
import { MEASURES, overlayFigure } from "./figures.js";
import { axisLabel } from "./marks.js";
import { parts } from "./region.js";

const COLOURS = 6;
const LONGEST_VALUE = 300;

// Dashes tell the lines apart too, for those who cannot by colour.
const styleOf = (n) => `series-${n % COLOURS} dash-${(n + Math.floor(n / COLOURS)) % 4}`;

const swatch = (n) =>
  svg("svg", { class: "swatch", "aria-hidden": "true" }, svg("path", { class: `line ${styleOf(n)}`, d: "M0 6H32" }));

export function compareScreen(source, keys) {
  const [control, overlay, tables] = parts(3);
  const chart = new Chart("overlay");
  const asked = new Map(); // One run's news is no reason to ask for the others' again.
  let found;

  async function curveOf(status, n) {
    if (asked.get(status.key)?.version !== status.version) {
      asked.set(status.key, { version: status.version, ...(await source.ask("records", { experiment: status.key })) });
    }
    return { ...asked.get(status.key), status, style: styleOf(n) };
  }

  function drawOverlay(curves, by) {
    const scored = curves.filter(({ records }) => records.length);
    const metrics = new Set(scored.map(({ status }) => axisLabel(status.metrics[0])));
    const tokenless =
      by === "tokens" ? scored.filter(({ last }) => !last.tokens).map(({ status }) => status.nickname) : [];
    return [
      metrics.size > 1 &&
        h("p", { class: "notice" }, "These runs have different main metrics, so their scores may not compare."),
      scored.length ? chart.show(overlayFigure(scored, by)) : empty("No run has a score yet."),
      h(
        "p",
        { class: "legend" },
        curves.map(({ status }, n) => h("span", {}, swatch(n), status.nickname)),
      ),
      tokenless.length > 0 && empty(`No tokens were used by ${tokenless.join(", ")}.`),
    ];
  }

  function drawTables({ runs, differences }) {
    const cut = (value) => (value.length > LONGEST_VALUE ? `${value.slice(0, LONGEST_VALUE)}…` : value);
    return h(
      "div",
      { class: "stack" },
      card(
        "runs",
        "Runs",
        h("a", { href: addressOf({ view: "experiments", runs: keys }) }, "Choose others"),
        table(
          "Runs",
          ["Line", ...RUN_HEADINGS],
          runs.map((run, n) => [swatch(n), ...runCells(run)]),
          [3, 4, 5, 6, 7],
        ),
      ),
      card(
        "differences",
        "What differs",
        "",
        differences.length
          ? table(
              "Settings",
              ["Setting", ...runs.map(({ nickname }) => nickname)],
              differences.map((row) => row.map(cut)),
            )
          : empty("No setting differs."),
      ),
    );
  }

  function draw() {
    const by = MEASURES.some(([each]) => each === here().by) ? here().by : "candidates";
    document.title = "Comparison";
    control.draw(by, () => select("by", "Horizontal axis", MEASURES, by, (value) => go({ by: value })));
    if (!found) return;
    overlay.show({
      version: found.runs.map(({ version }) => version).join(),
      look: by,
      load: () => Promise.all(found.runs.map(curveOf)),
      draw: (curves) => drawOverlay(curves, by),
    });
    tables.draw(found, () => drawTables(found));
  }

  return {
    node: h(
      "div",
      {},
      h("div", { id: "heading" }, h("h1", {}, "Comparison")),
      h("div", { class: "stack" }, card("curves", "Best score so far", control.node, overlay.node), tables.node),
    ),
    draw,
    async load() {
      found = await source.ask("comparison", { runs: keys });
    },
  };
}
