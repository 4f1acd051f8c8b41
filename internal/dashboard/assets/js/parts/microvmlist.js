// A list of MicroVMs whose rows never move while someone may be aiming at one.

import { get } from "../api.js";
import { app, nameOf, resource, since } from "../app.js";
import { h } from "../dom.js";
import { bytes, shortID, span } from "../format.js";
import { actions, hasEnded } from "./actions.js";
import { isAimedAt, table } from "./table.js";
import { empty, loading, microVMLink, problem, reasonOf, stateBadge } from "./widgets.js";

// A page is unattended after so long without input, or sooner if another window has the focus.
const quiet = 20_000;
const quietUnfocused = 3000;
let lastInput = Date.now();
for (const type of ["pointermove", "pointerdown", "keydown", "wheel", "hashchange"]) {
  window.addEventListener(type, () => (lastInput = Date.now()), { capture: true, passive: true });
}

const isUnattended = () => !isAimedAt() && !app.dialog && Date.now() - lastInput > (document.hasFocus() ? quiet : quietUnfocused);

export const ageOf = (vm) => span(since(vm.startedAt, vm.terminatedAt));

// microVMList shows up to `size` of what query finds. New ones go below the rest, if there is room, until it is refreshed.
export function microVMList(query, size, isBusy = () => false) {
  let rows = [];
  let afresh = true;
  const page = resource(() => get("microvms", { ...query, held: rows.map(({ id }) => id) }), (answer) => {
    const found = answer.microVMs.slice(0, size);
    const held = new Map(answer.held.map((vm) => [vm.id, vm]));
    const kept = afresh || (isUnattended() && !isBusy()) ? [] : rows.map((vm) => held.get(vm.id) ?? { ...vm, state: "TERMINATED" });
    rows = [...kept, ...found.filter(({ id }) => !kept.some((vm) => vm.id === id))].slice(0, size);
    afresh = false;
    return { ...answer, rows, inOrder: rows.map(({ id }) => id).join() === found.map(({ id }) => id).join() };
  });

  function refresh() {
    afresh = true;
    return page.reload();
  }

  function refreshButton() {
    const behind = page.value?.inOrder === false;
    const title = "Rows stay in place while you use the page";
    return h("button.refresh", { class: behind && "behind", title, "aria-disabled": String(!behind), onclick: refresh }, behind ? "Show changes" : "Up to date");
  }

  // render takes what to say if there are none, and perhaps a first column.
  function render(none, first) {
    if (!page.value) return page.error && !app.lost ? h("div.padded", problem(page.error)) : loading();
    if (rows.length === 0) return none;
    return table(rows, (vm) => vm.id, [
      first,
      ["MicroVM", identity, "identity"],
      ["State", stateBadge, "state"],
      ["Sandbox", (vm) => [nameOf(vm.imageArn), h("span.soft", ` ${vm.version}`)], "prose sandbox"],
      ["Age", ageOf, "right age"],
      ["Memory", (vm) => bytes(vm.memoryBytes), "right memory"],
      [h("span.unseen", "Actions"), (vm) => (hasEnded(vm) ? h("span.soft.reason", { title: vm.reason }, reasonOf(vm)) : h("div.tools", actions(vm))), "right actions"],
    ], "microvms");
  }

  return { page, load: () => page.load(), refresh, refreshButton, render };
}

function identity({ id, name, owner, parent, labels = {} }) {
  const notes = [
    owner && !app.state.viewer.confined && `by ${owner}`,
    parent && `fork of ${shortID(parent)}`,
    ...Object.entries(labels).map((pair) => pair.join("=")),
  ].filter(Boolean).join(" · ");
  return [h("div.brief", { title: name }, microVMLink(id), name && h("b", ` ${name}`)), notes && h("small.brief.guest", { title: notes }, notes)];
}

export function howToLaunch(title) {
  const command = app.state.viewer.dev ? "sandpit run --sandbox NAME" : `sandpit run --endpoint ${location.origin} --image NAME`;
  return empty(title, ["Launch one here, with an AWS SDK, or with ", h("code", command)]);
}
