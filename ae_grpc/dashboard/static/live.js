// The live page, which asks `ae dashboard`.
import { addressOf, here } from "./address.js";
import { compareScreen } from "./compare.js";
import { h } from "./dom.js";
import { experimentScreen } from "./experiment.js";
import { experimentsScreen } from "./experiments.js";
import { start } from "./shell.js";

const PATIENCE_MS = 60_000;
const LIST = addressOf({ view: "experiments" });

async function ask(question, parameters = {}) {
  const response = await fetch(`api/${question}?${new URLSearchParams(parameters)}`, {
    signal: AbortSignal.timeout(PATIENCE_MS),
  }).catch(() => Promise.reject(new Error("There is no answer from `ae dashboard`.")));
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

const source = { ask, isLive: true, metricCount: Infinity };

// An address that names nothing leads to the command's experiment, or else to the newest.
const homeScreen = () => ({
  node: h("div", { id: "heading" }, h("h1", {}, "Loading…")),
  draw() {},
  async load() {
    const experiment = await ask("home");
    if (route()[0] === "home") location.replace(experiment ? addressOf({ experiment }) : LIST);
  },
});

function route() {
  const { experiment, view, runs } = here();
  if (experiment) return [`experiment ${experiment}`, () => experimentScreen(source, experiment)];
  if (view === "compare" && runs) return [`compare ${runs}`, () => compareScreen(source, runs)];
  return view ? ["experiments", () => experimentsScreen(source)] : ["home", homeScreen];
}

start({
  links: h("nav", { "aria-label": "Dashboard" }, h("a", { href: LIST }, "All experiments")),
  route,
  isLive: true,
});
