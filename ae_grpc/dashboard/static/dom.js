// Making elements. Text only ever becomes text nodes.

// Attributes that start with `on` are listeners. One that is false or undefined is left out.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false && value !== undefined) node.setAttribute(name, value === true ? "" : value);
  }
  return put(node, children);
}

// Replaces a node's children. Lists may nest, and what is false, empty or missing is left out.
export function put(node, ...children) {
  node.replaceChildren();
  for (const child of children.flat(Infinity)) if (child) node.append(child);
  return node;
}

export const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const faint = (...children) => h("span", { class: "faint" }, children);

export const empty = (...children) => h("p", { class: "empty" }, children);

// What may scroll must take the focus, or a keyboard could not scroll it.
export const scroller = (label, ...children) =>
  h("div", { class: "scroller", tabindex: 0, role: "group", "aria-label": label }, children);

export const card = (id, title, controls, ...body) =>
  h("section", { id, class: "card" }, h("div", { class: "card-head" }, h("h2", {}, title), controls), body);

// Shows what is between backticks as a command.
export const withCommands = (text) => text.split("`").map((part, n) => (n % 2 ? h("code", {}, part) : part));

// `numeric` holds the places of the columns to set right.
export function table(label, headings, rows, numeric = []) {
  const kind = (n) => numeric.includes(n) && "number";
  return scroller(
    label,
    h(
      "table",
      {},
      h(
        "thead",
        {},
        h(
          "tr",
          {},
          headings.map((each, n) => h("th", { scope: "col", class: kind(n) }, each)),
        ),
      ),
      h(
        "tbody",
        {},
        rows.map((row) =>
          h(
            "tr",
            {},
            row.map((cell, n) =>
              h("td", { class: kind(n), "data-heading": typeof headings[n] === "string" && headings[n] }, cell),
            ),
          ),
        ),
      ),
    ),
  );
}

// `options` are pairs of a value and its text.
export function select(id, label, options, chosen, onChoose) {
  return h(
    "select",
    { id, "aria-label": label, onchange: ({ target }) => onChoose(target.value) },
    options.map(([value, text]) => h("option", { value, selected: String(value) === String(chosen) }, text)),
  );
}

export function form(id, label, action, onSubmit, value = "") {
  const input = h("input", { id, type: "search", value, placeholder: label, "aria-label": label, maxlength: 1000 });
  const onsubmit = (event) => {
    event.preventDefault();
    onSubmit(input.value.trim(), input);
  };
  input.addEventListener("input", () => input.setCustomValidity(""));
  return h("form", { onsubmit }, input, h("button", { id: `${id}-go` }, action));
}

// Its body is made when it is first opened, and may be a promise.
export function disclosure(attributes, summary, makeBody) {
  const body = h("div");
  let made = false;
  const ontoggle = async ({ target }) => {
    if (made || !target.open) return;
    try {
      put(body, await makeBody());
      made = true;
    } catch (error) {
      put(body, empty(error.message));
    }
  };
  return h("details", { ...attributes, ontoggle }, h("summary", {}, summary), body);
}
