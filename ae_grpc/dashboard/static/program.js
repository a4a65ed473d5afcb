// One program: its scores, how it differs from any other, its insights, source and prompts.
import { changed, go } from "./address.js";
import { diff, listing } from "./code.js";
import { disclosure, empty, faint, form, h, scroller, table } from "./dom.js";
import { change, programLink, tagsOf } from "./marks.js";
import { spelling } from "./numbers.js";
import { Region } from "./region.js";

const RETRY_MS = 3000;

const block = (label, text) => scroller(label, h("pre", {}, text));

// The address has an ID, or `EXPERIMENT/ID` for a program of another run. The default is the seed.
function baseOf(against, status) {
  const [id, experiment = status.key] = (against ?? status.seed?.id ?? "").split("/").reverse();
  return { experiment, program: id };
}

const asAgainst = ({ experiment, id }, status) => (experiment === status.key ? id : `${experiment}/${id}`);

const isPending = (program) => !program.failure && program.scores.every((score) => score === null);

export function programPanel(source) {
  const region = new Region(
    h("section", { id: "program", class: "card", tabindex: -1, "aria-label": "The chosen program" }),
  );
  let isFinal = true; // A program with its result never changes.

  function refresh(place, status, chosenId) {
    if (!chosenId) return region.draw("", () => empty("There is no program yet."));
    const [ours, theirs] = [{ experiment: status.key, program: chosenId }, baseOf(place.against, status)];
    return region.show({
      subject: [ours, theirs],
      version: isFinal ? "" : Math.floor(performance.now() / RETRY_MS),
      look: [status.best?.id, status.verification, place],
      async load() {
        const [program, base, attempts] = await Promise.all([
          source.ask("program", ours),
          source.ask("program", theirs).catch(({ message }) => ({ message })),
          source.ask("attempts", ours),
        ]);
        isFinal = !isPending(program) && !base.message;
        return { program, base, attempts };
      },
      draw: (found) => drawProgram(source, status, found),
    });
  }
  return { node: region.node, refresh };
}

function drawProgram(source, status, { program, base, attempts }) {
  const alone = base.id === program.id && base.experiment === program.experiment;
  const parents = program.parents.map((parent, n) => [n ? " and " : " · from ", programLink(parent)]);
  return [
    h("div", { class: "card-head" }, h("h2", {}, program.nickname), h("span", {}, tagsOf(program, status))),
    h("p", { class: "faint" }, program.id, parents),
    program.description && h("p", {}, program.description),
    program.failure && h("div", { class: "failure" }, block("Why it failed", program.failure)),
    isPending(program) && empty("It has no result yet."),
    !program.failure &&
      !isPending(program) &&
      scores(program, alone || base.experiment !== status.key ? {} : base, status),
    h(
      "div",
      { class: "card-head" },
      h("h3", {}, alone ? "Compare with" : "Changes from"),
      bases(source, status, program, base),
    ),
    !alone && h("div", { id: "diff" }, base.message ? empty(base.message) : diff(base, program)),
    program.insights.length > 0 &&
      h(
        "div",
        { id: "insights" },
        h("h3", {}, "Insights"),
        program.insights.map(([label, text]) => [label && h("h4", {}, label), block(`The insight ${label}`, text)]),
      ),
    h("h3", {}, "Source"),
    program.files.map(({ path, lines }) => disclosure({ class: "source", open: alone }, path, () => listing(lines))),
    attempts.length > 0 && h("h3", {}, "How it was written"),
    attempts.map(({ headline, transcript }) =>
      transcript.length
        ? disclosure({ class: "attempt" }, headline, () =>
            transcript.map(([role, text]) => [h("h4", {}, role), block(role, text)]),
          )
        : h("p", { class: "faint" }, headline),
    ),
  ];
}

function scores(program, base, status) {
  const rows = status.metrics.map((metric, n) => {
    const [score, before] = [program.scores[n], base.scores?.[n]];
    const spell = spelling([score, before]);
    const compared = base.scores ? [faint(spell(before)), change(score, before, metric, { percent: true })] : [];
    return [metric.name, spell(score), ...compared];
  });
  const others = program.otherScores.map(([name, score]) => [name, String(score)]);
  const compared = base.scores ? [base.id === status.seed?.id ? "Seed" : base.nickname, "Change"] : [];
  return table("Scores", ["Metric", "Score", ...compared], [...rows, ...others], [1, 2, 3]);
}

function bases(source, status, program, base) {
  const offered = [
    ["Seed", status.seed],
    ["Parent", program.parents[0]],
    ["Best", status.best],
  ].filter(([, each]) => each && each.id !== program.id);
  if (base.id && base.id !== program.id && !offered.some(([, { id }]) => id === base.id))
    offered.push([base.nickname, base]);
  const current = offered.find(([, { id }]) => id === base.id);
  const link = (choice) =>
    h(
      "a",
      {
        href: changed({ program: program.id, against: asAgainst(choice[1], status) }),
        "aria-current": choice === current && "true",
      },
      choice[0],
    );

  async function choose(wanted, input) {
    const find = (anywhere) => source.ask("find", { experiment: status.key, program: wanted, anywhere });
    try {
      if (wanted) go({ program: program.id, against: asAgainst(await find("").catch(() => find("1")), status) });
    } catch (error) {
      input.setCustomValidity(error.message);
      input.reportValidity();
    }
  }
  return [h("span", { class: "choices" }, offered.map(link)), form("against", "Nickname or ID", "Diff", choose)];
}
