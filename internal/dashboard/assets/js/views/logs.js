import { app, remember } from "../app.js";
import { h } from "../dom.js";
import { shortID } from "../format.js";
import { titleOf } from "../parts/actions.js";
import { sandboxOptions, select } from "../parts/forms.js";
import { logPanel } from "../parts/logpanel.js";
import { heading, noSandboxes } from "../parts/widgets.js";

const counted = "counted";

export function logs({ query }) {
  const panel = logPanel(query, { tall: true, changed: remember });
  const chooseSource = (source) => panel.set(source === counted ? { counted: 1, microvm: "" } : { counted: "", microvm: source });

  function load() {
    if (app.state.viewer.limited) query.image ||= app.state.sandboxes[0]?.arn;
    if (app.state.sandboxes.length > 0) panel.load();
  }

  // Of MicroVMs it offers the newest. The others have their lines on their own pages.
  function sources(state) {
    const options = new Map([["", "All output"], [counted, "Without sandpit's lines"]]);
    if (!state.viewer.confined) options.set("builds", "Builds");
    for (const vm of state.microVMs) if (!query.image || vm.imageArn === query.image) options.set(vm.id, titleOf(vm));
    if (query.microvm && !options.has(query.microvm)) options.set(query.microvm, shortID(query.microvm));
    return [...options];
  }

  function render(state) {
    if (state.sandboxes.length === 0) return [heading("Logs"), noSandboxes()];
    const all = state.viewer.limited ? [] : [["", "All sandboxes"]];
    return [
      heading("Logs", panel.download()),
      h("section.card.fills",
        h("header",
          select({ "aria-label": "Sandbox" }, [...all, ...sandboxOptions(query.image)], query.image, (image) => panel.set({ image, microvm: "" })),
          select({ "aria-label": "Source" }, sources(state), query.microvm || (query.counted && counted), chooseSource),
          panel.range.menu(),
          panel.search()),
        panel.range.fields(),
        panel.render()),
    ];
  }
  return { load, render, image: () => query.image };
}
