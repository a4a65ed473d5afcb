// A chart in SVG, for a pointer or a keyboard.
import { scale, ticksOf } from "./axes.js";
import { h, put, svg } from "./dom.js";

const REACH = 24; // Pixels from the pointer to the point that it means.
const LEAST_DRAG = 12;
const HELP = "Arrow keys move along the line, and Enter opens a program.";

// How each kind of layer is drawn, given its points in pixels.
const PATHS = {
  dots: (points) => points.map(([x, y]) => `M${x} ${y}h0`).join(""),
  line: (points) => points.map(([x, y], n) => `${n ? "L" : "M"}${x} ${y}`).join(""),
  steps: (points) => points.map(([x, y], n) => (n ? `H${x}V${y}` : `M${x} ${y}`)).join(""),
  edges: (points) => points.map(([x, y], n) => `${n % 2 ? "L" : "M"}${x} ${y}`).join(""),
  rings: (points) => points.map(([x, y]) => `M${x - 7} ${y}a7 7 0 1 0 14 0a7 7 0 1 0-14 0`).join(""),
};

export class Chart {
  #figure;
  #zoom;
  #scales;
  #cursor;
  #dragged;
  #picture = svg("svg", { "aria-hidden": "true" });
  #overlay = svg("g");
  #tip = h("div", { class: "tip", "aria-live": "polite" });

  constructor(id) {
    this.node = h(
      "div",
      {
        id,
        class: "chart",
        tabindex: 0,
        role: "application",
        onpointerdown: (event) => (this.#dragged = event.pointerType === "mouse" ? this.#pixelOf(event) : undefined),
        onpointermove: (event) => this.#onMove(event),
        onpointerleave: () => this.#point((this.#dragged = undefined)),
        onclick: (event) => this.#onClick(event),
        ondblclick: () => this.#setZoom(this.#zoom ? undefined : this.#figure.whole),
        onkeydown: (event) => this.#onKey(event),
        onblur: () => this.#point(undefined),
      },
      this.#picture,
      this.#tip,
    );
    new ResizeObserver(() => this.#draw()).observe(this.node);
  }

  // A figure has a `label`; axes `x` and `y`, each with a label and a range; `layers`; the points
  // that the keyboard `stops` at; and the `whole` ranges, which a double click shows. A point has x
  // and y and, if it can be chosen, a text and an href.
  show(figure) {
    if (figure.label !== this.#figure?.label) this.#zoom = undefined;
    this.#figure = figure;
    this.node.setAttribute("aria-label", `${figure.label}. ${HELP}`);
    this.#draw();
    return this.node;
  }

  #draw() {
    const { clientWidth: width, clientHeight: height } = this.node;
    if (!this.#figure || !width) return;
    const { x, y, layers } = this.#figure;
    const [across, up] = this.#zoom ?? [x.range, y.range];
    const rows = y.label ? ticksOf(up, 6, y.whole) : [];
    const left = y.label ? 28 + 6.5 * Math.max(1, ...rows.map(({ label }) => label.length)) : 4;
    const [right, top, bottom] = [width - 8, 6, height - 38];
    const [toX, toY] = (this.#scales = [scale(across, left, right), scale(up, bottom, top)]);
    const longest = Math.max(...ticksOf(across, 6, x.whole).map(({ label }) => label.length));
    const columns = ticksOf(across, Math.max(2, Math.floor((right - left) / (36 + 7 * longest))), x.whole);
    const box = { x: left, y: top, width: Math.max(1, right - left), height: bottom - top };
    put(
      this.#picture,
      svg("path", { class: "grid", d: rows.map(({ value }) => `M${left} ${toY(value)}H${right}`).join("") }),
      svg("path", { class: "grid", d: columns.map(({ value }) => `M${toX(value)} ${top}V${bottom}`).join("") }),
      rows.map(({ value, label }) => svg("text", { x: left - 6, y: toY(value) + 4, class: "end" }, label)),
      columns.map(({ value, label }) => svg("text", { x: toX(value), y: bottom + 15 }, label)),
      svg("text", { x: (left + right) / 2, y: height - 4 }, x.label),
      svg("text", { transform: `translate(11 ${(top + bottom) / 2}) rotate(-90)` }, y.label),
      // An inner picture cuts off what lies outside the axes.
      svg(
        "svg",
        { ...box, viewBox: Object.values(box).join(" ") },
        layers.map(({ kind, style, points }) =>
          svg("path", { class: `${kind} ${style}`, d: PATHS[kind](points.map((each) => this.#place(each))) }),
        ),
      ),
      this.#overlay,
    );
    this.#point(this.#cursor && this.#choices().find(({ text }) => text === this.#cursor.text));
  }

  #place({ x, y }) {
    return [this.#scales[0](x), this.#scales[1](y)];
  }

  #pixelOf({ clientX, clientY }) {
    const { left, top } = this.node.getBoundingClientRect();
    return [clientX - left, clientY - top];
  }

  #choices() {
    return this.#figure.layers.flatMap(({ points }) => points).filter(({ href }) => href);
  }

  #nearest(event) {
    const [x, y] = this.#pixelOf(event);
    let [found, least] = [undefined, REACH];
    for (const each of this.#choices()) {
      const [a, b] = this.#place(each);
      const distance = Math.hypot(a - x, b - y);
      if (distance <= least) [found, least] = [each, distance];
    }
    return found;
  }

  #point(point) {
    this.#cursor = point;
    this.node.classList.toggle("pointing", Boolean(point));
    put(this.#overlay, point && svg("path", { class: "rings cursor", d: PATHS.rings([this.#place(point)]) }));
    if (this.#tip.textContent !== (point?.text ?? "")) put(this.#tip, point?.text);
    if (!point) return;
    const [x, y] = this.#place(point);
    const within = (value, most) => `${Math.max(0, Math.min(value, most))}px`;
    this.#tip.style.left = within(x - this.#tip.offsetWidth / 2, this.node.clientWidth - this.#tip.offsetWidth);
    this.#tip.style.top = within(y > 60 ? y - this.#tip.offsetHeight - 12 : y + 14, this.node.clientHeight);
  }

  // The corners of the box that is being dragged, once it is large enough to be meant.
  #box(event) {
    const corners = this.#dragged && [this.#dragged, this.#pixelOf(event)];
    const sides = corners && [0, 1].map((n) => corners.map((corner) => corner[n]).sort((a, b) => a - b));
    return sides?.every(([from, to]) => to - from > LEAST_DRAG) ? sides : undefined;
  }

  #onMove(event) {
    const box = event.buttons && this.#box(event);
    this.#point(box ? undefined : this.#nearest(event));
    if (!box) return;
    const [[left, right], [top, bottom]] = box;
    put(this.#overlay, svg("path", { class: "area", d: `M${left} ${top}H${right}V${bottom}H${left}` }));
  }

  #onClick(event) {
    const [box, point] = [this.#box(event), this.#nearest(event)];
    this.#dragged = undefined;
    if (box) this.#setZoom(box.map((side, n) => side.map(this.#scales[n].invert).sort((a, b) => a - b)));
    else if (point) location.hash = point.href();
  }

  #setZoom(ranges) {
    this.#zoom = ranges;
    this.#draw();
  }

  #onKey(event) {
    const { stops, whole } = this.#figure;
    const at = stops.findIndex(({ text }) => text === this.#cursor?.text);
    const last = stops.length - 1;
    const next = {
      ArrowRight: Math.min(at + 1, last),
      ArrowLeft: at < 0 ? last : Math.max(at - 1, 0),
      Home: 0,
      End: last,
    }[event.key];
    if (event.altKey || event.ctrlKey || event.metaKey) return; // Alt and Left is the Back button.
    if (next !== undefined) this.#point(stops[next]);
    else if (event.key === "Enter" && this.#cursor) location.hash = this.#cursor.href();
    else if (event.key === "a") this.#setZoom(this.#zoom ? undefined : whole);
    else return;
    event.preventDefault();
  }
}
