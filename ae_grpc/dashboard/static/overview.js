// An experiment's first view: charts, leaders, models, and the work that is under way.
import { go } from "./address.js";
import { Chart } from "./chart.js";
import { card, empty, faint, h, select, table } from "./dom.js";
import { MEASURES, paretoFigure, progressFigure, treeFigure } from "./figures.js";
import { change, programLink, tagsOf } from "./marks.js";
import { count, spelling } from "./numbers.js";
import { parts } from "./region.js";

// What the address asks for, as far as the experiment has it.
function choicesIn(place, status, offered) {
  const valid = (given, otherwise) => (/^\d+$/.test(given) && Number(given) < offered ? Number(given) : otherwise);
  const metric = valid(place.metric, 0);
  const other = [valid(place.other, metric), 0, 1].find((each) => each !== metric);
  const measures = MEASURES.filter(([by]) => by !== "tokens" || status.tokens);
  return { metric, other, measures, by: measures.some(([by]) => by === place.by) ? place.by : "candidates" };
}

export function overview(source) {
  const [controls, axis, charts, pareto, leaders, models, activity] = parts(7);
  const [scoresChart, paretoChart, treeChart] = ["scores", "front", "tree"].map((id) => new Chart(id));
  const paretoCard = card("pareto", "Pareto front", axis.node, pareto.node);
  const treeCard = card("family", "Family tree", "", treeChart.node);
  const notes =
    source.notes && h("section", { id: "notes", class: "card", "aria-label": "Notes" }, source.notes.cloneNode(true));
  paretoCard.hidden = treeCard.hidden = true;
  const node = h(
    "div",
    { class: "stack" },
    card("progress", "Progress", controls.node, charts.node),
    h("div", { class: "pair" }, paretoCard, treeCard),
    card("leaders", "Best programs", "", leaders.node),
    models.node,
    activity.node,
    notes,
  );
  let latest = {}; // Two regions draw the sample, which is asked for once.

  function refresh(place, status, chosenId) {
    const { key: experiment, metrics, version } = status;
    const offered = metrics.slice(0, source.metricCount).map(({ name }, n) => [n, name]);
    const { metric, other, measures, by } = choicesIn(place, status, offered.length);
    function progress() {
      const wanted = `${metric} ${version}`;
      if (latest.wanted !== wanted) latest = { wanted, answer: source.ask("progress", { experiment, metric }) };
      latest.answer.catch(() => (latest = {}));
      return latest.answer;
    }

    controls.draw([offered, metric, measures, by], () => [
      offered.length > 1 && select("metric", "Metric", offered, metric, (value) => go({ metric: value })),
      select("by", "Horizontal axis", measures, by, (value) => go({ by: value })),
    ]);
    charts.show({
      subject: metric,
      version,
      look: [by, chosenId],
      load: progress,
      draw(found) {
        const isWhole = found.sample.length > (found.last?.candidates ?? 0);
        treeCard.hidden = !isWhole;
        if (isWhole) treeChart.show(treeFigure(found.sample, chosenId));
        if (!found.records.length) return empty("No program has a score yet.");
        return [
          scoresChart.show(progressFigure(found, metrics, metric, by, chosenId)),
          !isWhole &&
            h("p", { class: "faint" }, `The grey dots are an even sample of ${count(found.sample.length)} results.`),
        ];
      },
    });
    paretoCard.hidden = offered.length < 2;
    if (!paretoCard.hidden) {
      axis.draw([offered, metric, other], () =>
        select(
          "other",
          "Second metric",
          offered.filter(([n]) => n !== metric),
          other,
          (value) => go({ other: value }),
        ),
      );
      pareto.show({
        subject: [metric, other],
        version,
        look: chosenId,
        load: () => Promise.all([source.ask("front", { experiment, metric, other }), progress()]),
        draw: ([front, { sample }]) =>
          paretoChart.show(paretoFigure(front, sample, metrics, [metric, other], chosenId)),
      });
    }
    leaders.show({
      subject: metric,
      version,
      look: [place, chosenId, status.verification, status.best],
      load: () => source.ask("leaders", { experiment, metric }),
      draw: (found) => leadersTable(found, status, metric, chosenId),
    });
    models.show({
      version,
      load: () => source.ask("models", { experiment }),
      draw: ({ headings, rows }) =>
        rows.length > 0 && card("models", "Models", "", table("Models", headings, rows, [1, 2, 3, 4, 5, 6, 7, 8])),
    });
    if (source.isLive) {
      const isBusy = status.workers || status.undelivered;
      activity.show({
        version: isBusy ? performance.now() : version,
        look: place,
        load: () => source.ask("activity", { experiment }),
        draw: (found) => activityCards(found, status),
      });
    }
  }
  return { node, refresh };
}

function leadersTable(found, status, place, chosenId) {
  if (!found.length) return empty("None yet.");
  const metric = status.metrics[place];
  const spell = spelling(found.map(({ scores }) => scores[place]));
  const rows = found.map((each, n) => [
    [faint(`${n + 1}. `), programLink(each, chosenId), tagsOf(each, status)],
    spell(each.scores[place]),
    change(each.scores[place], status.seed?.scores[place], metric, { percent: true }),
  ]);
  return table("Best programs", ["Program", metric.name, "From the seed"], rows, [1, 2]);
}

function activityCards({ leases, undelivered }, status) {
  const leased = leases.map((each) => [programLink(each), each.worker, new Date(each.until).toLocaleTimeString()]);
  const waiting = undelivered.map((each) => [programLink(each), each.state, each.error]);
  return h(
    "div",
    { class: "stack" },
    (leased.length > 0 || status.workers > 0) &&
      card(
        "leases",
        "Being evaluated",
        "",
        leased.length ? table("Leases", ["Program", "Worker", "Leased until"], leased) : empty("Nothing just now."),
      ),
    waiting.length > 0 &&
      card("undelivered", "Results that upstream lacks", "", table("Results", ["Program", "State", "Error"], waiting)),
  );
}
