// How a program came about: each step from the seed, with its diff and its gain.
import { addressOf } from "./address.js";
import { diff } from "./code.js";
import { card, disclosure, empty, faint, h } from "./dom.js";
import { change, tag, tagsOf } from "./marks.js";
import { gain, plural, spelling } from "./numbers.js";
import { parts } from "./region.js";

const OPEN = 8; // The steps with the greatest gains start open.

export function ancestry(source) {
  const [region] = parts(1);
  function refresh(place, status, chosenId) {
    if (!chosenId) return region.draw("", () => empty("There is no program yet."));
    return region.show({
      subject: chosenId,
      look: [status.best?.id, status.verification],
      load: () => source.ask("ancestry", { experiment: status.key, program: chosenId }),
      draw: (found) => steps(source, status, found),
    });
  }
  return { node: region.node, refresh, isWide: true };
}

function steps(source, status, { line, cut }) {
  const [metric] = status.metrics;
  const spell = spelling(line.map(({ scores }) => scores[0]));
  const gains = line.map((each, n) => gain(each.scores[0], line[n - 1]?.scores[0], metric) || 0);
  const greatest = [...line.keys()].slice(1).sort((a, b) => gains[b] - gains[a]);
  const linkTo = ({ experiment, id }, view, text) =>
    h("a", { href: addressOf({ experiment, view, program: id }) }, text);

  async function changes(n) {
    const [old, now] = await Promise.all(
      [line[n - 1], line[n]].map(({ experiment, id }) => source.ask("program", { experiment, program: id })),
    );
    return [now.description && h("p", {}, now.description), diff(old, now)];
  }

  const step = (each, n) =>
    h(
      "li",
      { class: gains[n] > 0 ? "step gained" : "step" },
      h(
        "div",
        { class: "step-head" },
        h(
          "span",
          {},
          source.isLive || each.experiment === status.key ? linkTo(each, "program", each.nickname) : each.nickname,
          tagsOf(each, status),
          each.experiment !== status.key && tag(`in ${each.experiment.replace(/-\w+$/, "")}`),
        ),
        gains[n] > 0 &&
          h("progress", { value: gains[n] / gains[greatest[0]], "aria-label": "Its gain beside the greatest" }),
        h(
          "span",
          { class: "number" },
          change(each.scores[0], line[n - 1]?.scores[0], metric),
          " ",
          h("strong", {}, spell(each.scores[0])),
        ),
      ),
      n > 0 &&
        disclosure({ id: `step-${each.id}`, open: greatest.indexOf(n) < OPEN }, "What changed", () => changes(n)),
    );

  const length = faint(`${cut ? "The last " : ""}${plural(line.length - 1, "step")}, by ${metric.name}`);
  return card(
    "ancestry",
    `How ${line.at(-1).nickname} came about`,
    length,
    cut &&
      h(
        "p",
        {},
        source.isLive ? linkTo(line[0], "ancestry", "Earlier steps") : faint("This report has no earlier steps."),
      ),
    h("ol", { class: "timeline" }, line.map(step)),
  );
}
