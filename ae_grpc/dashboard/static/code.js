// Source code and diffs. colours.py describes a coloured line.
import { align } from "./diff.js";
import { empty, h } from "./dom.js";
import { plural } from "./numbers.js";

const CONTEXT = 3;
const AT_ONCE = 500; // Lines. A button shows the next.
const LONGEST_MARKED = 2000;

const piecesOf = (line) =>
  line
    .split("\r")
    .filter(Boolean)
    .map((piece) => [piece[0], piece.slice(1)]);

export const textOf = (line) =>
  piecesOf(line)
    .map(([, text]) => text)
    .join("");

// Returns for each character whether its word is not in `other`; or nothing, if too little is alike.
function marksOf(text, other) {
  if (other === undefined || text.length + other.length > LONGEST_MARKED) return [];
  const [ours, theirs] = [text, other].map((each) => each.match(/[\w.]+|\s+|[^]/gu) ?? []);
  const marks = align(theirs, ours)
    .filter(([, n]) => n >= 0)
    .flatMap(([was, n]) => Array(ours[n].length).fill(was < 0));
  return marks.some((marked, n) => !marked && /\S/.test(text[n])) ? marks : [];
}

function coloured(line, partner) {
  const marks = marksOf(textOf(line), partner && textOf(partner));
  let offset = 0;
  return piecesOf(line).map(([kind, text]) => {
    const parts = [];
    for (let start = 0, end = 1; end <= text.length; end++) {
      if (end < text.length && marks[offset + end] === marks[offset + start]) continue;
      parts.push(marks[offset + start] ? h("mark", {}, text.slice(start, end)) : text.slice(start, end));
      start = end;
    }
    offset += text.length;
    return h("span", { class: `syntax-${kind}` }, parts);
  });
}

// The number and the sign are drawn by the style sheet, so that they are not copied with the code.
function row({ kind, number, line, partner }) {
  const text = h({ added: "ins", removed: "del" }[kind] ?? "span", {}, coloured(line, partner));
  return h("div", { class: `line ${kind}`, "data-number": number }, text);
}

// A button that gives way to what it stands for, which takes over the focus.
function fold(label, rows) {
  const onclick = () => {
    const opened = h("div", { tabindex: -1 }, some(rows));
    button.replaceWith(opened);
    opened.focus({ preventScroll: true });
  };
  const button = h("button", { class: "fold", onclick }, label);
  return button;
}

function some(rows) {
  const rest = rows.slice(AT_ONCE);
  const shown = rows
    .slice(0, AT_ONCE)
    .map((each) => (each.folded ? fold(plural(each.folded.length, "unchanged line"), each.folded) : row(each)));
  return [shown, rest.length && fold("Show more", rest)];
}

export const listing = (lines) =>
  h("div", { class: "code" }, some(lines.map((line, n) => ({ kind: "same", number: n + 1, line }))));

function rowsOf(old, now) {
  const rows = align(old.map(textOf), now.map(textOf)).map(([a, b]) =>
    b < 0
      ? { kind: "removed", number: a + 1, line: old[a] }
      : { kind: a < 0 ? "added" : "same", number: b + 1, line: now[b] },
  );
  // Removed lines, and the added lines after them, are compared one by one.
  for (const run of rows
    .map(({ kind }) => kind[0])
    .join("")
    .matchAll(/(r+)(a*)/g)) {
    for (let n = 0; n < Math.min(run[1].length, run[2].length); n++) {
      const [removed, added] = [rows[run.index + n], rows[run.index + run[1].length + n]];
      [removed.partner, added.partner] = [added.line, removed.line];
    }
  }
  return rows;
}

function withFolds(rows) {
  const shown = [];
  rows.forEach((each, n) => {
    if (rows.slice(Math.max(0, n - CONTEXT), n + CONTEXT + 1).some(({ kind }) => kind !== "same")) shown.push(each);
    else if (shown.at(-1)?.folded) shown.at(-1).folded.push(each);
    else shown.push({ folded: [each] });
  });
  return shown;
}

// Takes two programs, and pairs their files by path.
export function diff(old, now) {
  const [before, after] = [old, now].map(({ files }) => new Map(files.map(({ path, lines }) => [path, lines])));
  const files = [...new Set([...after.keys(), ...before.keys()])].flatMap((path) => {
    const rows = rowsOf(before.get(path) ?? [], after.get(path) ?? []);
    const [added, removed] = ["added", "removed"].map((kind) => rows.filter((each) => each.kind === kind).length);
    if (!added && !removed) return [];
    const fate = !before.has(path) ? " (new)" : !after.has(path) ? " (deleted)" : "";
    return h(
      "div",
      { class: "file" },
      h(
        "div",
        { class: "file-head" },
        h("span", {}, path + fate),
        h("span", {}, h("span", { class: "better" }, `+${added}`), " ", h("span", { class: "worse" }, `−${removed}`)),
      ),
      h("div", { class: "code" }, some(withFolds(rows))),
    );
  });
  return h("div", { class: "diff" }, files.length ? files : empty("Their lines are the same."));
}
