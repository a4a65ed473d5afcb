// What the charts show. chart.js describes a figure.
import { addressOfProgram } from "./address.js";
import { rangeOf } from "./axes.js";
import { axisLabel } from "./marks.js";

const FEW = 20;
const TIME_UNITS = [
  ["Days", 86400],
  ["Hours", 3600],
  ["Minutes", 60],
  ["Seconds", 1],
];

export const MEASURES = [
  ["candidates", "By candidates"],
  ["tokens", "By tokens"],
  ["seconds", "By time"],
];

const has =
  (...metrics) =>
  (program) =>
    metrics.every((metric) => Number.isFinite(program?.scores[metric]));

// The address is worked out late, since it keeps whatever else is chosen by then.
const pointOf = (program, x, y, text) => ({
  x,
  y,
  text: `${program.nickname}\n${text}`,
  href: () => addressOfProgram(program),
});

const unnamed = ({ x, y }) => ({ x, y });

// A few very bad scores would flatten all others, so an axis leaves out the worst tenth.
function usualRange(scores, always, { minimize }) {
  const ranked = scores.toSorted((a, b) => (minimize ? a - b : b - a));
  return rangeOf([...(ranked.length < FEW ? ranked : ranked.slice(0, Math.ceil(ranked.length * 0.9))), ...always]);
}

// Returns the axis for a measure of effort, and what places a result on it.
function effort(by, lasts) {
  const most = Math.max(1, ...lasts.map((last) => last[by]));
  const [label, unit] =
    by === "seconds"
      ? (TIME_UNITS.find(([, seconds]) => most >= 3 * seconds) ?? TIME_UNITS.at(-1))
      : [by === "tokens" ? "Tokens" : "Candidates", 1];
  return [{ label, whole: true, range: rangeOf([0, most / unit], 0.02) }, (result) => result[by] / unit];
}

// The best score so far, which holds until the newest result.
function recordLayers(records, end, style) {
  const held = records.slice(-1).map(({ x, y }) => ({ x: Math.max(x, end), y }));
  return [
    { kind: "steps", style, points: [...records.map(unnamed), ...held] },
    { kind: "dots", style, points: records },
  ];
}

export function progressFigure({ records, sample, last }, metrics, place, by, chosenId) {
  const metric = metrics[place];
  const [x, along] = effort(by, [last]);
  const toPoint = (each) => pointOf(each, along(each), each.scores[place], `${metric.name} ${each.scores[place]}`);
  const [dots, stops] = [sample, records].map((some) => some.filter(has(place)).map(toPoint));
  const chosen = [[...records, ...sample].find(({ id }) => id === chosenId)].filter(has(place)).map(toPoint);
  const heights = (points) => points.map(({ y }) => y);
  return {
    label: `${metric.name} by ${by}`,
    x,
    y: { label: axisLabel(metric), range: usualRange(heights(dots), heights([...stops, ...chosen]), metric) },
    whole: [x.range, rangeOf(heights([...dots, ...stops]))],
    layers: [
      { kind: "dots", style: "sample", points: dots },
      ...recordLayers(stops, along(last), "series-0"),
      { kind: "rings", style: "chosen", points: chosen },
    ],
    stops,
  };
}

// `runs` have a status, and the progress on their main metric.
export function overlayFigure(runs, by) {
  const [x, along] = effort(
    by,
    runs.map(({ last }) => last),
  );
  const curves = runs.map(({ status, records }) =>
    records
      .filter(has(0))
      .map((each) =>
        pointOf(
          { ...each, experiment: status.key },
          along(each),
          each.scores[0],
          `${status.nickname}: ${each.scores[0]}`,
        ),
      ),
  );
  const labels = new Set(runs.map(({ status }) => axisLabel(status.metrics[0])));
  return {
    label: `The best score of each run by ${by}`,
    x,
    y: { label: [...labels].join(", "), range: rangeOf(curves.flat().map(({ y }) => y)) },
    layers: runs.flatMap(({ last, style }, n) => recordLayers(curves[n], along(last), style)),
    stops: curves.flat(),
  };
}

// `front` is best first on the metric that goes across.
export function paretoFigure(front, sample, metrics, places, chosenId) {
  const toPoint = (each) =>
    pointOf(
      each,
      ...places.map((n) => each.scores[n]),
      places.map((n) => `${metrics[n].name} ${each.scores[n]}`).join("\n"),
    );
  const [dots, stops] = [sample, front].map((some) => some.filter(has(...places)).map(toPoint));
  const chosen = [[...front, ...sample].find(({ id }) => id === chosenId)].filter(has(...places)).map(toPoint);
  const values = (points, n) => points.map((point) => (n ? point.y : point.x));
  const [x, y] = places.map((place, n) => ({
    label: axisLabel(metrics[place]),
    range: usualRange(values(dots, n), values([...stops, ...chosen], n), metrics[place]),
  }));
  // From each program the edge goes across to the next, which is worse there, and only then up.
  const [worstX, worstY] = places.map((place) => (metrics[place].minimize ? Infinity : -Infinity));
  const edge = stops.length
    ? [{ x: stops[0].x, y: worstY }, ...stops.map(unnamed), { x: worstX, y: stops.at(-1).y }]
    : [];
  return {
    label: `The Pareto front of ${x.label} and ${y.label}`,
    x,
    y,
    whole: [0, 1].map((n) => rangeOf(values([...dots, ...stops], n))),
    layers: [
      { kind: "steps", style: "area", points: [...edge, { x: worstX, y: worstY }] },
      { kind: "dots", style: "sample", points: dots },
      { kind: "steps", style: "series-0", points: edge },
      { kind: "dots", style: "series-0", points: stops },
      { kind: "rings", style: "chosen", points: chosen },
    ],
    stops,
  };
}

// Gives each result a generation, and a row amid those of its descendants.
function layOut(results) {
  const [nodes, waiting] = [new Map(), new Map(results.map((each) => [each.id, each]))];
  // A parent must come first, which it may not where times tie. Each is met once, so even a cycle ends.
  function add(result) {
    if (!waiting.delete(result?.id)) return;
    add(waiting.get(result.parent));
    nodes.set(result.id, { result, parent: nodes.get(result.parent), leaves: 0 });
  }
  results.forEach(add);
  for (const node of [...nodes.values()].reverse()) {
    node.leaves ||= 1;
    if (node.parent) node.parent.leaves += node.leaves;
  }
  const ground = { generation: -1, next: 0 };
  for (const node of nodes.values()) {
    const parent = node.parent ?? ground;
    Object.assign(node, { generation: parent.generation + 1, next: parent.next });
    node.point = pointOf(node.result, node.generation, parent.next + node.leaves / 2, `generation ${node.generation}`);
    parent.next += node.leaves;
  }
  return nodes;
}

export function treeFigure(results, chosenId) {
  const nodes = layOut(results);
  const dots = [...nodes.values()].map(({ point }) => point);
  const edges = [...nodes.values()].flatMap(({ parent, point }) => (parent ? [parent.point, point].map(unnamed) : []));
  const stops = [];
  for (let node = nodes.get(chosenId); node; node = node.parent) stops.unshift(node.point);
  return {
    label: "The family tree",
    x: {
      label: "Generation",
      whole: true,
      range: rangeOf(
        dots.map(({ x }) => x),
        0.04,
      ),
    },
    y: { label: "", range: rangeOf(dots.map(({ y }) => y)) },
    layers: [
      { kind: "edges", style: "", points: edges },
      { kind: "dots", style: "sample", points: dots },
      { kind: "line", style: "series-0", points: stops },
      { kind: "dots", style: "series-0", points: stops },
      { kind: "rings", style: "chosen", points: stops.slice(-1) },
    ],
    stops,
  };
}
