import { setCredential } from "../api.js";
import { announce, app, link } from "../app.js";
import { h } from "../dom.js";
import { clock, count } from "../format.js";
import { showKeys } from "../keyboard.js";
import { sections } from "../views/index.js";
import { brand } from "./gate.js";
import { transfersUnderWay } from "./transfers.js";
import { prose } from "./widgets.js";

export function shell() {
  const { state, view, lost } = app;
  return h("div.shell", { class: lost && "stale" },
    h("button.skip", { onclick: () => document.querySelector("h1").focus() }, "Skip to content"),
    h("header.side",
      brand(h("span.soft", state.viewer.dev ? "dev" : "serve")),
      h("nav", { "aria-label": "Sections" }, sections().map(sectionLink)),
      h("footer",
        h("span.badge", { class: lost ? "bad" : "good", role: "status" }, lost ? "Disconnected" : "Live"),
        state.viewer.key && h("span.soft.wide", `Key: ${state.viewer.key}`),
        state.viewer.key && h("button.plain", { onclick: signOut }, "Sign out"),
        h("button.plain.wide", { onclick: showKeys }, "Keyboard ", h("kbd", "?")))),
    h("main",
      h("div.view", { key: view }, view.render(state))),
    // These float, so that nothing moves under the pointer when one appears.
    h("div.toasts",
      lost && h("p.banner.warn", { role: "alert" }, h("span", h("strong", lost), ` This is how things stood at ${clock(state.now)}. Reconnecting…`)),
      notice(app.notice),
      transfersUnderWay()),
    app.dialog?.());
}

function notice({ error, news }) {
  return (error || news) && h("p.banner", { class: error ? "bad" : "good", role: "alert" },
    h("span.guest", error ? prose(error) : news),
    h("button.plain", { onclick: () => announce(null) }, "Dismiss"));
}

function sectionLink({ name, title, icon, tally }) {
  const [n, tone] = tally?.(app.state) ?? [];
  return h("a", { href: link(name), "aria-current": name === app.view.section && "page" },
    h("svg", { viewBox: "0 0 16 16", "aria-hidden": "true" }, h("path", { d: icon })),
    title,
    n > 0 && h("span.count", { class: tone }, count(n)));
}

function signOut() {
  setCredential("");
  location.replace(location.pathname);
}
