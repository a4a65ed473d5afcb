// The report, which answers the page's questions from what report.py has saved in it.
import { textOf } from "./code.js";
import { faint, h } from "./dom.js";
import { experimentScreen } from "./experiment.js";
import { count, moment } from "./numbers.js";
import { start } from "./shell.js";

const PAGE_SIZE = 50;
const EXCERPT = 150; // Characters on each side of a match.

const saved = JSON.parse(document.getElementById("saved").textContent);
const { status } = saved;
const newestFirst = saved.programs.toSorted((a, b) => b.created - a.created);
const byId = new Map(saved.programs.map((each) => [each.id, each]));
const within = (spans, lines) => spans.flatMap(([from, to]) => lines.slice(from, to));

function stored({ experiment, program }) {
  if (experiment === status.key && byId.has(program)) return byId.get(program);
  throw new Error("This report does not hold that program. `ae dashboard` has them all.");
}

// The line goes through the saved programs, until it meets one whose ancestry was saved.
function ancestry(asked) {
  const line = [];
  for (let each = stored(asked); each && !line.includes(each); each = byId.get(each.parents[0]?.id)) {
    const known = Object.hasOwn(saved.ancestries, each.id) && saved.ancestries[each.id];
    if (known) return { line: [...known.line, ...line], cut: known.cut };
    line.unshift(each);
  }
  return { line, cut: line[0].parents.length > 0 };
}

function search({ text = "", cause, failed, page }) {
  const wanted = text.toLowerCase();
  function excerptIn(line) {
    const at = line.toLowerCase().indexOf(wanted);
    return at < 0 ? "" : line.slice(Math.max(0, at - EXCERPT), at + wanted.length + EXCERPT);
  }
  const inSource = text ? saved.lines.map((line) => excerptIn(textOf(line))) : [];
  function located(program) {
    const places = [
      ...program.files.map(({ path, spans }) => [path, within(spans, inSource)]),
      ...[["description", program.description], ["failure", program.failure], ...program.insights].map(
        ([label, said]) => [label, said.split("\n").map(excerptIn)],
      ),
    ];
    const [place, excerpts] = places.find(([, some]) => some.some(Boolean)) ?? [];
    return excerpts ? [{ ...program, place, excerpt: excerpts.find(Boolean) }] : [];
  }
  const ofCause = () =>
    (saved.failures.causes.find((each) => each.cause === cause)?.programs ?? []).flatMap((id) => byId.get(id) ?? []);
  const among = cause ? ofCause() : newestFirst.filter((each) => !failed || each.failure);
  const found = text ? among.flatMap(located) : among;
  const end = Number(page) + PAGE_SIZE;
  return {
    matches: found.slice(Number(page), end),
    next: end < found.length ? String(end) : "",
    unsearched: text && !page && !saved.whole ? saved.total - byId.size : 0,
  };
}

const ANSWERS = {
  status: () => status,
  progress: ({ metric }) => ({ ...saved.progress[metric], sample: saved.progress[0].sample }),
  leaders: ({ metric }) => saved.leaders[metric],
  front: ({ metric, other }) => saved.fronts[`${metric} ${other}`] ?? saved.fronts[`${other} ${metric}`].toReversed(),
  models: () => saved.models,
  failures: () => saved.failures,
  attempts: ({ program }) => (Object.hasOwn(saved.attempts, program) ? saved.attempts[program] : []),
  ancestry,
  search,
  find({ experiment, program }) {
    const found = saved.programs.find(({ id, nickname }) =>
      [id, nickname, nickname.replace("prog-", "")].includes(program.toLowerCase()),
    );
    return stored({ experiment, program: found?.id });
  },
  program(asked) {
    const found = stored(asked);
    return { ...found, files: found.files.map(({ path, spans }) => ({ path, lines: within(spans, saved.lines) })) };
  },
};

const notes = document.getElementById("notes-html").content;
const source = {
  ask: async (question, parameters) => ANSWERS[question](parameters),
  isLive: false,
  metricCount: saved.progress.length,
  notes: notes.hasChildNodes() && notes,
};

const contents = [
  `A report of ${moment(saved.written)}.`,
  saved.whole
    ? "It holds every program."
    : `It holds ${count(byId.size)} of the ${count(saved.total)} programs: the seed, the winner and its nearest ancestors, the leaders, ` +
      "and examples of the records, the front and the commonest failures. Its counts are of all programs.",
  source.metricCount < status.metrics.length && `Its charts have the first ${source.metricCount} metrics.`,
];

start({
  links: h("span", { id: "contents" }, faint(contents.filter(Boolean).join(" "))),
  route: () => ["report", () => experimentScreen(source, status.key)],
  isLive: false,
});
