import { app, link, show } from "./app.js";
import { h } from "./dom.js";
import { dialog } from "./parts/dialog.js";
import { showLaunch } from "./parts/launch.js";
import { sections } from "./views/index.js";

const help = () => [
  [`1 – ${sections().length}`, "Go to a section"],
  ["n", "Launch a MicroVM"],
  ["/", "Search this page, or else the logs"],
  ["↑ ↓", "Move through a table's rows"],
  ["← →", "Read a chart's values, or move between tabs"],
  ["Esc", "Close a dialog, or leave a field"],
  ["Ctrl ]", "Leave the terminal"],
  ["?", "Show these keys"],
];

export function showKeys() {
  show(() => dialog({ title: "Keyboard" }, h("dl.keys", help().map(([keys, what]) => [h("dt", h("kbd", keys)), h("dd", what)]))));
}

export function onKey(event) {
  if (!app.state || app.dialog || event.ctrlKey || event.metaKey || event.altKey || event.target.closest(".screen")) return;
  if (event.target.matches("input:not([type=checkbox]), select, textarea")) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  const action = actionOf(event);
  if (action) {
    event.preventDefault();
    action();
  }
}

function actionOf({ key, target }) {
  const section = sections()[Number(key) - 1];
  if (section) return () => (location.hash = link(section.name));
  const row = target.closest("tbody tr");
  const neighbour = { ArrowDown: row?.nextElementSibling, ArrowUp: row?.previousElementSibling }[key];
  if (neighbour) return () => neighbour.querySelector("a, button")?.focus();
  const tab = target.role === "tab" && { ArrowRight: target.nextElementSibling, ArrowLeft: target.previousElementSibling }[key];
  if (tab) return () => tab.focus();
  return { n: () => showLaunch(app.view.image?.()), "/": search, "?": showKeys }[key];
}

function search() {
  const box = () => [...document.querySelectorAll("input[type=search]")].find((input) => input.checkVisibility());
  const focus = () => box()?.focus();
  if (box() || location.hash === link("logs")) return focus();
  window.addEventListener("hashchange", focus, { once: true });
  location.hash = link("logs");
}
