// The top of an experiment's screen: its state, what it has won, and what it has used.
import { faint, h, withCommands } from "./dom.js";
import { badge, change, programLink, winnerOf } from "./marks.js";
import { brief, count, plural, spelling } from "./numbers.js";

export function title(status) {
  const about = [
    status.nickname,
    status.owner,
    status.generator,
    status.protection && `protection: ${status.protection}`,
  ];
  return [h("h1", {}, status.title), badge(status), faint(about.filter(Boolean).join(" · "))];
}

export const notices = (status) =>
  status.notices.map((text) => h("p", { class: `notice ${status.tone === "bad" ? "bad" : ""}` }, withCommands(text)));

const figure = (label, value, aside, ...below) =>
  h(
    "div",
    { class: "figure" },
    h("dt", {}, label),
    h("dd", {}, h("strong", {}, value), " ", aside),
    h("dd", { class: "faint" }, below),
  );

export function figures(status) {
  const [metric = { name: "score" }] = status.metrics;
  const [best, seed] = [status.best?.scores[0], status.seed?.scores[0]];
  const spell = spelling([best, seed]);
  const failed = status.failed > 0 && faint(`${count(status.failed)} failed`);
  return [
    figure(
      `Best ${metric.name}`,
      spell(best),
      change(best, seed, metric, { percent: true }),
      `The seed has ${spell(seed)}`,
    ),
    status.budget.map(({ label, used, left, share }, n) =>
      figure(
        label,
        used,
        n === 0 && failed,
        left ?? "No limit",
        left && h("progress", { value: share, "aria-label": `${label} used` }),
      ),
    ),
    status.workers !== null &&
      figure("Workers", count(status.workers), "", status.timeLeft && `About ${status.timeLeft} to go`),
  ];
}

function measured({ score, seedScore, gain, low, high, runs }) {
  const spell = spelling([score, seedScore]);
  const scores = `${spell(score)} against the seed's ${spell(seedScore)}`;
  if (!runs) return `Measured again, it repeats its score: ${scores}.`;
  return `In ${plural(runs, "fresh run")} it scores ${scores}, a gain of ${brief(gain)} (95% interval ${brief(low)} to ${brief(high)}).`;
}

// Says whether the gain is real.
export function verdict(status) {
  const { verification, best, seed, nickname } = status;
  const say = (tone, lead, ...rest) => h("p", { class: `verdict ${tone}` }, h("strong", {}, lead), " ", rest);
  const howTo = withCommands(`\`ae results verify ${nickname}\` measures it again.`);
  if (winnerOf(status)) {
    const other = best.id !== verification.program.id && [" The search itself ranked ", programLink(best), " first."];
    return say("good", "Verified winner:", programLink(verification.program), ". ", measured(verification), other);
  }
  if (verification && !verification.outdated) {
    return say(
      "",
      "No gain is confirmed.",
      "The finalist was ",
      programLink(verification.program),
      ". ",
      measured(verification),
    );
  }
  if (!best || best.id === seed?.id) return status.evaluated > 0 && say("", "No candidate has beaten the seed.");
  const earlier = verification?.confirmed && [programLink(verification.program), " was verified before it was found. "];
  return say(
    "",
    "Not verified.",
    programLink(best),
    " leads by the search's own scores, which may be luck. ",
    earlier,
    howTo,
  );
}
