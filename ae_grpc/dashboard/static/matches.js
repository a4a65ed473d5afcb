// The programs that a search finds, a page at a time.
import { addressOfProgram } from "./address.js";
import { empty, faint, h, put } from "./dom.js";
import { count, plural, spelling } from "./numbers.js";

const ENOUGH = 20; // A page may be short, so the search goes on until it has these many more.

function excerptOf({ excerpt, place }, text) {
  const at = excerpt.toLowerCase().indexOf(text.toLowerCase());
  const parts =
    at < 0
      ? excerpt
      : [
          excerpt.slice(0, at).trimStart(),
          h("mark", {}, excerpt.substr(at, text.length)),
          excerpt.slice(at + text.length),
        ];
  return h("div", { class: "excerpt" }, faint(`${place}: `), parts);
}

export function matchItem(match, text) {
  return h(
    "li",
    {},
    h(
      "div",
      { class: "step-head" },
      h("a", { class: "program", href: addressOfProgram(match), "data-id": match.id }, match.nickname),
      match.failure
        ? h("span", { class: "worse" }, "failed")
        : faint(match.scores ? spelling([])(match.scores[0]) : ""),
    ),
    match.excerpt
      ? excerptOf(match, text)
      : match.failure && h("div", { class: "excerpt" }, match.failure.slice(0, 300)),
  );
}

// The list is not drawn again when a program is chosen, so that its pages stay.
export function markChosen(node, chosenId) {
  for (const link of node.querySelectorAll("a[data-id]"))
    link.setAttribute("aria-current", link.dataset.id === chosenId);
}

export function matches(source, query) {
  const [list, state] = [h("ul", { class: "matches" }), h("div", { role: "status" })];
  const more = h("button", { hidden: true, onclick: () => read() }, "Show more");
  const node = h("div", {}, list, state, more);
  let [page, unsearched, isReading] = ["", 0, false];

  async function read() {
    if (isReading) return;
    const before = list.children.length;
    isReading = true;
    put(state, empty("Searching…"));
    try {
      do {
        const found = await source.ask("search", { ...query, page });
        list.append(...found.matches.map((each) => matchItem(each, query.text)));
        [page, unsearched] = [found.next, unsearched + found.unsearched];
      } while (page && node.isConnected && list.children.length < before + ENOUGH);
      const skipped = unsearched > 0 && ` The source of ${count(unsearched)} is not at hand, and was not searched.`;
      put(state, empty(`${plural(list.children.length, "program")}${page ? " so far" : ""}.`, skipped));
      if (document.activeElement === more) list.children[before]?.querySelector("a").focus();
      more.hidden = !page;
    } catch (error) {
      put(state, empty(error.message));
      more.hidden = false;
    }
    isReading = false;
  }
  read();
  return node;
}
