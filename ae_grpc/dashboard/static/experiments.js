// The list of experiments.
import { addressOf, changed, go, here } from "./address.js";
import { empty, faint, form, h, table, withCommands } from "./dom.js";
import { badge, change, tag, winnerOf } from "./marks.js";
import { count, moment, plural, spelling } from "./numbers.js";
import { parts } from "./region.js";

export const RUN_HEADINGS = ["Experiment", "State", "Best", "Gain", "Candidates", "Tokens", "Cost", "Owner", "Created"];

// A run whose summary has not come yet has only a heading. A verified gain is the one measured afresh.
export function runCells(run) {
  const [best, seed, metric, winner] = [run.best?.scores[0], run.seed?.scores[0], run.metrics?.[0], winnerOf(run)];
  const gained = metric && change(winner?.score ?? best, winner?.seedScore ?? seed, metric, { percent: true });
  return [
    [h("a", { href: addressOf({ experiment: run.key }) }, run.title), h("div", { class: "faint" }, run.nickname)],
    badge(run),
    [spelling([best, seed])(best), h("div", { class: "faint" }, metric?.name)],
    gained && [gained, h("div", {}, winner ? tag("verified", "good") : h("div", { class: "faint" }, "not verified"))],
    run.evaluated === undefined ? "" : count(run.evaluated),
    run.tokens && count(run.tokens),
    run.cost,
    run.owner,
    moment(run.created),
  ];
}

export const chosenRuns = () => (here().runs ?? "").split(",").filter(Boolean);

export function experimentsScreen(source) {
  const [filter, action, list] = parts(3);
  let found;

  function checkbox({ key, nickname }) {
    // Ticking is no step for the Back button.
    const onchange = ({ target }) =>
      location.replace(
        changed({ runs: [...chosenRuns().filter((each) => each !== key), ...(target.checked ? [key] : [])].join() }),
      );
    return h("input", {
      type: "checkbox",
      "aria-label": `Compare ${nickname}`,
      checked: chosenRuns().includes(key),
      onchange,
    });
  }

  function rows({ text, page = 0 }) {
    if (!found.total) {
      return empty(
        text
          ? "No experiment matches."
          : withCommands("There are no experiments yet. Start one with `ae run` or `ae demo`, and it appears here."),
      );
    }
    const turn = (by, label) => h("a", { href: changed({ page: Number(page) + by }) }, label);
    return [
      table(
        "Experiments",
        [h("span", { class: "unseen" }, "Compare"), ...RUN_HEADINGS],
        found.rows.map((run) => [checkbox(run), ...runCells(run)]),
        [3, 4, 5, 6, 7],
      ),
      h(
        "p",
        { class: "card-head" },
        faint(plural(found.total, "experiment")),
        page > 0 && turn(-1, "Newer"),
        found.more && turn(1, "Older"),
      ),
    ];
  }

  function draw() {
    const [place, runs] = [here(), chosenRuns()];
    document.title = "Experiments";
    filter.draw(place.text ?? "", () =>
      form("filter", "Title, owner or model", "Filter", (text) => go({ text, page: "" }), place.text),
    );
    action.draw(runs, () =>
      runs.length > 1
        ? h(
            "a",
            { class: "button", href: addressOf({ view: "compare", runs: runs.join() }) },
            `Compare ${runs.length} runs`,
          )
        : faint("Tick two or more to compare them."),
    );
    if (found)
      list.draw([place, found.total, found.rows.map((run) => ({ ...run, budget: 0, timeLeft: 0 }))], () => rows(place));
  }

  return {
    node: h(
      "div",
      {},
      h("div", { id: "heading" }, h("h1", {}, "Experiments")),
      h(
        "div",
        { id: "experiments", class: "card" },
        h("div", { class: "card-head" }, filter.node, action.node),
        list.node,
      ),
    ),
    draw,
    async load() {
      const { text = "", page = 0 } = here();
      found = await source.ask("experiments", { text, page });
    },
  };
}
