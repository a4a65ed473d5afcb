// The badges, tags and links that mark out a run or a program in any view.
import { addressOfProgram } from "./address.js";
import { h } from "./dom.js";
import { gain, percentChange, signed } from "./numbers.js";

export const badge = ({ state, tone }) => h("span", { class: `badge ${tone}` }, state);

export const tag = (text, tone = "") => h("span", { class: `tag ${tone}` }, text);

export const programLink = (program, chosenId) =>
  h(
    "a",
    { href: addressOfProgram(program), class: "program", "aria-current": program.id === chosenId && "true" },
    program.nickname,
  );

// The verification, if it names a winner and the search has found no better program since.
export const winnerOf = ({ verification }) =>
  verification?.confirmed && !verification.outdated ? verification : undefined;

export function tagsOf(program, status) {
  const is = (other) => other?.id === program.id && other.experiment === program.experiment;
  return [
    is(winnerOf(status)?.program) && tag("verified winner", "good"),
    is(status.best) && tag("best"),
    is(status.seed) && tag("seed"),
  ];
}

// The change in a score. Words say whether that is good, since colour alone would not reach everyone.
export function change(score, before, metric, { percent = false } = {}) {
  const gained = gain(score, before, metric);
  if (!gained) return "";
  const amount = (percent && percentChange(score, before)) || signed(score - before);
  return h(
    "span",
    { class: gained > 0 ? "better" : "worse" },
    amount,
    h("span", { class: "unseen" }, gained > 0 ? " (better)" : " (worse)"),
  );
}

export const axisLabel = (metric) => metric.name + (metric.minimize ? " (lower is better)" : "");
