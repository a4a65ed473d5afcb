// Searching the programs' source, descriptions and insights, or finding one by its name.
import { go } from "./address.js";
import { card, empty, form, h } from "./dom.js";
import { markChosen, matchItem, matches } from "./matches.js";
import { parts } from "./region.js";

const LIKE_A_NAME = /^((prog-)?[a-z]+-[a-z]+|\d+)$/i;

export function search(source) {
  const [region] = parts(1);

  function named(experiment, text) {
    const list = h("ul", { class: "matches" });
    // Most such words name no program, and the search of the text reports any other trouble.
    source.ask("find", { experiment, program: text }).then(
      (found) => list.append(matchItem(found)),
      () => {},
    );
    return list;
  }

  function refresh({ text = "" }, { key: experiment }, chosenId) {
    region.draw(text, () =>
      card(
        "search",
        "Search",
        "",
        form("text", "Code, insight, nickname or ID", "Search", (value) => go({ text: value }), text),
        LIKE_A_NAME.test(text) && named(experiment, text),
        text
          ? matches(source, { experiment, text })
          : empty("It looks in source, descriptions and insights, newest first."),
      ),
    );
    markChosen(region.node, chosenId);
  }
  return { node: region.node, refresh };
}
