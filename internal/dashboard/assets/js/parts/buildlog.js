import { link } from "../app.js";
import { h } from "../dom.js";
import { logPanel } from "./logpanel.js";
import { card, empty } from "./widgets.js";

// buildLog shows the output of whichever build it was last given.
export function buildLog() {
  let shown = {};
  let panel = null;

  function load(build) {
    if (!build) return;
    if (build.id !== shown.id || build.endedAt !== shown.endedAt) {
      const { search, mode } = build.id === shown.id ? panel.query : {};
      panel = logPanel({ image: build.imageArn, microvm: "builds", since: build.startedAt, until: build.endedAt, search, mode }, { nothing });
    }
    shown = build;
    return panel.load();
  }

  function nothing() {
    if (shown.logsOff) return empty("Logs are not kept", "This sandbox has turned them off.");
    if (!shown.endedAt) return empty("No output yet", "Lines appear here as they are printed.");
    return empty("No output", [shown.state === "REUSED" ? "Nothing had to be built. " : "This build printed nothing, or its lines have expired. ",
      h("a", { href: link("logs", { image: shown.imageArn, microvm: "builds" }) }, "See the output of all its builds")]);
  }

  return { load, render: (title) => panel && h("div", { key: shown.id }, card(title, [panel.search(), panel.download()], panel.render())) };
}
