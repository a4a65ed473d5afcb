// The screen of one experiment: its standing, one of its views, and the chosen program.
import { addressOf, here } from "./address.js";
import { ancestry } from "./ancestry.js";
import { h, put } from "./dom.js";
import { failures } from "./failures.js";
import { count } from "./numbers.js";
import { overview } from "./overview.js";
import { programPanel } from "./program.js";
import { Region } from "./region.js";
import { search } from "./search.js";
import { figures, notices, title, verdict } from "./standing.js";

const VIEWS = new Map([
  ["overview", ["Overview", overview]],
  ["program", ["Program", () => ({ refresh() {} })]], // The panel, with all of the width.
  ["ancestry", ["Ancestry", ancestry]],
  ["failures", ["Failures", failures]],
  ["search", ["Search", search]],
]);

export function experimentScreen(source, experiment) {
  const heading = new Region(h("div", { id: "heading" }));
  const trouble = new Region(h("div", { id: "notices", role: "status" }));
  const numbers = new Region(h("dl", { id: "figures" }));
  const outcome = new Region(h("div", { id: "verdict" }));
  const tabs = new Region(h("nav", { id: "tabs", "aria-label": "Views of the experiment" }));
  const [body, panel] = [h("div", { id: "body" }), programPanel(source)];
  let status, view, shownView, shownProgram;

  function draw() {
    const place = here();
    const name = VIEWS.has(place.view) ? place.view : "overview";
    const chosenId = place.program ?? status.featured?.id; // Until a person chooses, it follows the best.
    document.title = status.title;
    heading.draw(status, () => title(status));
    trouble.draw([status.notices, status.tone], () => notices(status));
    numbers.draw(status, () => figures(status));
    outcome.draw([status.verification, status.best, status.evaluated > 0, place], () => verdict(status));
    tabs.draw([place, status.failed], () =>
      [...VIEWS].map(([each, [label]]) =>
        h(
          "a",
          {
            id: `tab-${each}`,
            href: addressOf({ experiment, view: each, program: place.program, against: place.against }),
            "aria-current": each === name && "page",
          },
          label,
          each === "failures" && status.failed > 0 && h("span", { class: "tag" }, count(status.failed)),
        ),
      ),
    );
    if (name !== shownView) {
      [view, shownView] = [VIEWS.get(name)[1](source), name];
      put(body, view.node, !view.isWide && panel.node);
    }
    view.refresh(place, status, chosenId);
    if (!view.isWide) reveal(panel.refresh(place, status, chosenId), place.program);
  }

  // On a narrow screen the panel is far below the link that was followed.
  async function reveal(loading, program) {
    const isNew = program && program !== shownProgram;
    shownProgram = program;
    if (!isNew) return;
    await loading;
    const { top } = panel.node.getBoundingClientRect();
    const isOutOfSight = top < -1 || top > innerHeight - 100;
    if (isOutOfSight) panel.node.scrollIntoView();
    if (isOutOfSight || document.activeElement === document.body) panel.node.focus({ preventScroll: true });
  }

  return {
    node: h("div", {}, heading.node, trouble.node, numbers.node, outcome.node, tabs.node, body),
    draw: () => status && draw(),
    async load() {
      try {
        status = await source.ask("status", { experiment });
      } catch (error) {
        status &&= { ...status, state: "UNKNOWN", tone: "unknown", notices: [] };
        throw error;
      }
    },
  };
}
