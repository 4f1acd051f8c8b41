// The buttons that fork, save and extend a MicroVM.

import { post } from "../api.js";
import { announce, app, link, show, since } from "../app.js";
import { h } from "../dom.js";
import { clock, plural, span } from "../format.js";
import { refresh } from "../live.js";
import { titleOf } from "./actions.js";
import { dialog, dismiss } from "./dialog.js";
import { durationField, field, secondsOf, submitter, textInput, valuesOf } from "./forms.js";
import { microVMLink, searchLink } from "./widgets.js";

const hour = 3_600_000;

export function copyButtons(vm) {
  const button = (text, open) => h("button", { onclick: () => open(vm) }, text);
  const { snapshots } = app.state.server;
  return [snapshots && button("Fork", showFork), snapshots && button("Save", showSave), button("Extend", showExtend)];
}

// action posts a form, and announces what news makes of the answer.
function action(vm, route, bodyOf, news) {
  return submitter(async (values) => {
    const answer = await post(`microvms/${vm.id}/${route}`, bodyOf(values));
    dismiss();
    announce(news(answer));
    refresh();
  });
}

function showFork(vm) {
  const form = action(vm, "fork", ({ count, name, suspended }) => ({ count: Number(count), name, suspended: Boolean(suspended) }), ({ ids }) =>
    ids.length === 1 ? ["Forked into ", microVMLink(ids[0]), "."] : ["Made ", h("a", { href: searchLink("parent:", vm.id) }, plural(ids.length, "fork")), "."]);
  show(() => dialog({ title: `Fork ${titleOf(vm)}`, form, verb: "Fork" },
    h("p.soft", "Each fork is a new MicroVM, with this one's memory and files as they are now. Connections to this one's ports are closed."),
    h("div.row",
      field("Forks", h("input", { name: "count", type: "number", min: 1, max: 100, value: 1, required: true })),
      field("Name", textInput("name", "None"), "For a single fork")),
    h("label.check", h("input", { name: "suspended", type: "checkbox" }), "Leave them suspended, so that they take no memory")));
}

function showSave(vm) {
  const form = action(vm, "save", (values) => values, ({ imageArn, name, version, temporary }) =>
    ["Saved as ", h("a", { href: link("sandboxes", { image: imageArn }) }, `${name} ${version}`), temporary ? ". It lasts until this server stops." : "."]);
  show(() => dialog({ title: `Save ${titleOf(vm)}`, form, verb: "Save" },
    h("p.soft", "A save is an image with this MicroVM's memory and files, secrets included. Whoever may launch it gets them."),
    field("Image name", textInput("name", "Named after its image"), "An earlier save of that name gets a new version")));
}

// While such a MicroVM is suspended, what ends it is its time suspended, which any extension starts again.
function showKeep(vm) {
  const seconds = Math.min(Math.max(-since(vm.deadline), hour), app.state.server.maxLifetimeMillis) / 1000;
  const form = action(vm, "extend", () => ({ seconds }), () => "Its time suspended has started again.");
  show(() => dialog({ title: `Extend ${titleOf(vm)}`, form, verb: "Extend" },
    h("p.soft", `It has no deadline while it is suspended, but will be terminated in ${span(-since(vm.expiresAt))} unless it is resumed. This starts that time again.`)));
}

function showExtend(vm) {
  if (vm.expiresAt && vm.outlastsDeadline) return showKeep(vm);
  const { maxLifetimeMillis } = app.state.server;
  const left = () => -since(vm.deadline);
  const suggested = Math.min((Math.ceil(left() / hour) + 1) * hour, maxLifetimeMillis);
  const [value, unit] = suggested % hour === 0 ? [suggested / hour, "3600"] : [Math.floor(suggested / 600) / 100, "60"];
  let chosen = suggested;
  const oninput = ({ target }) => {
    chosen = secondsOf(valuesOf(target.form), "time") * 1000;
    app.draw();
  };
  const deadline = () => clock(Date.parse(app.state.now) + chosen);
  const form = action(vm, "extend", (values) => ({ seconds: secondsOf(values, "time") }), () => `The deadline is now ${deadline()}.`);
  show(() => dialog({ title: `Extend ${titleOf(vm)}`, form, verb: "Extend" },
    h("p.soft", `It will be ${vm.suspendsAtDeadline ? "suspended" : "terminated"} in ${span(left())}. Choose its new deadline.`),
    vm.expiresAt && h("p.banner.warn", `Whatever its deadline, its idle policy terminates it in ${span(-since(vm.expiresAt))} unless it is resumed.`),
    h("div", { oninput }, durationField("From now", "time", { value, unit, hint: `At most ${span(maxLifetimeMillis)}` })),
    chosen > 0 && chosen < left() && h("p.banner.warn", `That is ${deadline()}, which is sooner than its present deadline.`)));
}
