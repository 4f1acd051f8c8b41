import { get, post } from "../api.js";
import { app, complain, resource, show, since } from "../app.js";
import { h } from "../dom.js";
import { span } from "../format.js";
import { refresh } from "../live.js";
import { hasEnded } from "./actions.js";
import { dialog, dismiss } from "./dialog.js";
import { durationField, field, secondsOf, submitter } from "./forms.js";
import { table } from "./table.js";
import { card, problem } from "./widgets.js";

const retryInterval = 5000;

export function previewsPanel(id) {
  const path = `microvms/${id}/previews`;
  const list = resource(() => get(path));
  let listed = "";

  // load asks only when the links have changed, since each listing is audited.
  function load({ previewIds }) {
    if (previewIds.length > 0 && previewIds.join() !== listed) list.reload();
    else if (list.error) list.load(retryInterval);
    listed = previewIds.join();
  }

  function showCreate() {
    const form = submitter(async (values) => {
      await post(path, { port: Number(values.port), seconds: secondsOf(values, "time") });
      dismiss();
      refresh();
    });
    show(() => dialog({ title: "New preview link", form, verb: "Create" },
      h("p.soft", "Anyone who has the link can use that port, with no key."),
      h("div.row.pair",
        field("Port", h("input", { name: "port", type: "number", min: 1, max: 65535, value: 8080, required: true })),
        durationField("Lasts for", "time", { value: 1, unit: "3600", hint: "At most 7d" }))));
  }

  const revoke = (preview) => post(`${path}/${preview.id}/revoke`).then(refresh, (error) => complain("Could not revoke the link: ", error));

  function render(vm) {
    const previews = list.value?.previews.filter((preview) => vm.previewIds.includes(preview.id)) ?? [];
    return card("Preview links", !hasEnded(vm) && h("button.small", { onclick: showCreate }, "New link"),
      !app.lost && list.error && h("div.padded", problem(list.error)),
      previews.length === 0 ? h("p.soft.padded", "None. A link opens one port to a browser, with no key.") : table(previews, (preview) => preview.id, [
        ["Link", ({ url }) => h("a.mono", { href: url, target: "_blank", rel: "noopener noreferrer" }, url), "prose whole"],
        ["Port", ({ port }) => port, "right labelled"],
        ["Expires in", ({ expiresAt }) => span(-since(expiresAt)), "right labelled"],
        [h("span.unseen", "Actions"), (preview) => h("button.danger", { onclick: () => revoke(preview) }, "Revoke"), "right last"],
      ]));
  }
  return { load, render };
}
