// A part of the page that asks for its data only when it must, and redraws only when that differs.
import { empty, h, put } from "./dom.js";

const RETRY_MS = 2000;

export class Region {
  #subject;
  #version;
  #data;
  #drawn;
  #draw;
  #loading;
  #notBefore = 0;

  constructor(node) {
    this.node = node;
  }

  // Another `subject` is loaded at once. Another `version` of it waits its turn, so that loading
  // takes at most a fifth of the time. `look` is whatever else the drawing depends on.
  show({ subject = "", version = "", look = "", load, draw }) {
    subject = JSON.stringify(subject);
    this.#draw = () => this.#paint(JSON.stringify([subject, look, this.#data]), () => draw(this.#data));
    const isDue = version !== this.#version && !this.#loading && performance.now() >= this.#notBefore;
    if (subject !== this.#subject) this.#data = undefined;
    if (subject !== this.#subject || isDue) return this.#load(subject, version, load);
    if (this.#data !== undefined) this.#draw();
    return this.#loading;
  }

  // Draws what needs no loading.
  draw(look, draw) {
    this.#paint(JSON.stringify(look), draw);
  }

  #load(subject, version, load) {
    const began = performance.now();
    const settle = (finish) => (outcome) => {
      if (this.#loading !== loading) return; // Something else was chosen meanwhile.
      this.#loading = undefined;
      this.node.removeAttribute("aria-busy");
      finish(outcome);
    };
    const loading = Promise.resolve()
      .then(load)
      .then(
        settle((data) => {
          this.#data = data;
          this.#notBefore = performance.now() + 4 * (performance.now() - began);
          this.#draw();
        }),
        settle((error) => {
          this.#version = undefined;
          this.#notBefore = performance.now() + RETRY_MS;
          if (this.#data === undefined) this.#paint(error.message, () => empty(error.message));
        }),
      );
    if (subject !== this.#subject) this.node.setAttribute("aria-busy", "true");
    [this.#subject, this.#version, this.#loading] = [subject, version, loading];
    return loading;
  }

  // The focus, what is typed or open, and how far lists are scrolled last through a redrawing.
  #paint(key, draw) {
    if (key === this.#drawn) return;
    this.#drawn = key;
    const old = document.activeElement;
    const focused = this.node.contains(old) && nameOf(old);
    const scrollers = () => [...this.node.querySelectorAll(".scroller")];
    const scrolled = new Map(scrollers().map((each) => [nameOf(each), [each.scrollLeft, each.scrollTop]]));
    const summaries = () => [...this.node.querySelectorAll("summary")];
    const opened = new Set(
      summaries()
        .filter((each) => each.parentNode.open)
        .map(nameOf),
    );
    put(this.node, draw());
    for (const each of summaries()) each.parentNode.open ||= opened.has(nameOf(each));
    for (const each of scrollers()) each.scrollTo(...(scrolled.get(nameOf(each)) ?? [0, 0]));
    if (!focused) return;
    const stops = [...this.node.querySelectorAll("a, button, input, select, summary, [tabindex]")];
    const successor = stops.find((each) => nameOf(each) === focused);
    successor?.focus({ preventScroll: true });
    if (successor?.type === "search" && successor.defaultValue === old.defaultValue) successor.value = old.value;
  }
}

// Returns regions that add no box of their own to the layout.
export const parts = (length) => Array.from({ length }, () => new Region(h("div", { class: "part" })));

const nameOf = (node) => node.id || node.getAttribute("aria-label") || node.parentNode.id + node.textContent;
