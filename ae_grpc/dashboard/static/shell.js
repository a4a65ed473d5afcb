// Shows the screen that the address names, and keeps it up to date.
import { h, put, withCommands } from "./dom.js";

const POLL_MS = 1000;
const HIDDEN_POLL_MS = 15_000; // A tab catches up as soon as it is shown.

// `route` gives the name of the address's screen and what makes it. A screen has a `node`, `load`
// to ask how things stand, and `draw`.
export function start({ links, route, isLive }) {
  const [trouble, holder] = ["trouble", "screen"].map((id) => document.getElementById(id));
  let shownName, screen, timer;
  let round = 0;
  put(document.getElementById("top"), h("span", { class: "brand" }, "ae-grpc"), links);

  function report(message) {
    if (trouble.dataset.message !== message) put(trouble, withCommands(message));
    trouble.dataset.message = message;
    trouble.hidden = !message;
  }

  async function refresh() {
    const ours = ++round;
    clearTimeout(timer);
    const message = await screen.load().then(
      () => "",
      (error) => error.message,
    );
    if (ours !== round) return; // The address has changed meanwhile.
    if (isLive) timer = setTimeout(refresh, document.hidden ? HIDDEN_POLL_MS : POLL_MS);
    report(message && isLive ? `${message} This page keeps trying.` : message);
    screen.draw();
  }

  function follow() {
    const [name, make] = route();
    if (name !== shownName) {
      const isFirst = shownName === undefined;
      [shownName, screen] = [name, make()];
      put(holder, screen.node);
      screen.node.tabIndex = -1;
      if (!isFirst) screen.node.focus({ preventScroll: true }); // The link that had the focus is gone.
      scrollTo(0, 0);
    }
    screen.draw();
    refresh();
  }

  addEventListener("hashchange", follow);
  document.addEventListener("visibilitychange", () => document.hidden || refresh());
  follow();
}
