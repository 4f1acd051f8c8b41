import { post } from "../api.js";
import { announce, app, complain, nameOf, show } from "../app.js";
import { h } from "../dom.js";
import { exact, plural, shortID } from "../format.js";
import { refresh } from "../live.js";
import { dialog, dismiss } from "./dialog.js";
import { submitter } from "./forms.js";

// batch is as many as the server terminates in one request.
const batch = 200;

export const hasEnded = (vm) => vm.state.startsWith("TERMINAT");

export const titleOf = (vm) => (vm.name ? `${vm.name} (${shortID(vm.id)})` : shortID(vm.id));

// actions keeps its buttons through a change of state, so that the keyboard keeps its place. between goes before Terminate.
export function actions(vm, between = []) {
  if (hasEnded(vm)) return [];
  const verb = vm.state.startsWith("SUSPEND") ? "Resume" : "Suspend";
  const settled = vm.state === "RUNNING" || vm.state === "SUSPENDED";
  const label = (action) => `${action} ${shortID(vm.id)}`;
  return [
    h("button.change", { "aria-label": label(verb), "aria-disabled": String(!settled), onclick: () => settled && change(vm, verb.toLowerCase()) }, verb),
    between,
    h("button.danger", { "aria-label": label("Terminate"), onclick: () => confirmTerminate(vm) }, "Terminate"),
  ];
}

async function change(vm, action) {
  await post(`microvms/${vm.id}/${action}`).then(() => announce(null), (error) => complain(`Could not ${action} ${shortID(vm.id)}: `, error));
  refresh();
}

function confirmTerminate(vm) {
  const form = submitter(() => post(`microvms/${vm.id}/terminate`).then(dismiss));
  show(() => dialog({ title: `Terminate ${titleOf(vm)}?`, form, verb: "Terminate", kind: "primary danger" },
    h("p.soft", `This MicroVM of ${nameOf(vm.imageArn)} loses its memory and its files. Its logs are kept.`)));
}

// confirmTerminateMany acts on exactly these ids, which `which` describes. Closing its dialog stops it after the present batch.
export function confirmTerminateMany(ids, which, done) {
  const failures = new Map();
  const ended = new Set();
  const form = submitter(async () => {
    failures.clear();
    const left = ids.filter((id) => !ended.has(id));
    for (let first = 0; first < left.length && app.dialog === render; first += batch) {
      const some = left.slice(first, first + batch);
      const refused = (await post("terminations", { ids: some })).failures;
      for (const id of some) refused[id] ? failures.set(id, refused[id]) : ended.add(id);
      app.draw();
    }
    refresh();
    done(ended);
    const [[id, reason] = []] = failures;
    if (id) throw new Error(`${exact(failures.size)} could not be terminated. ${shortID(id)}: ${reason}`);
    if (app.dialog === render) dismiss();
    announce(`Terminated ${plural(ended.size, "MicroVM")}.`);
  });
  const render = () => dialog({ title: `Terminate ${plural(ids.length, "MicroVM")}?`, form, verb: "Terminate", kind: "primary danger" },
    h("p.guest", which),
    h("p.soft", "Each loses its memory and its files, even if it is suspended. Their logs are kept."),
    (form.busy || ended.size > 0) && h("p.row", h("progress.grow", { max: ids.length, value: ended.size }), `${exact(ended.size)} of ${exact(ids.length)}`));
  show(render);
}
