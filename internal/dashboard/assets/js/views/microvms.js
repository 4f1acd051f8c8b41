import { get } from "../api.js";
import { app, complain, nameOf, remember } from "../app.js";
import { h } from "../dom.js";
import { exact, shortID } from "../format.js";
import { confirmTerminateMany, hasEnded, titleOf } from "../parts/actions.js";
import { checkbox, sandboxFilter, searchBox, select } from "../parts/forms.js";
import { launchButton } from "../parts/launch.js";
import { howToLaunch, microVMList } from "../parts/microvmlist.js";
import { empty, heading } from "../parts/widgets.js";

const pageSize = 50;
const mostNamed = 8;
const states = [["", "Any state"], ["LIVE", "Not terminated"], ["RUNNING", "Running"], ["SUSPENDED", "Suspended"], ["TERMINATED", "Terminated"], ["FAILED", "Failed"]];

export function microVMs({ query }) {
  // selected has the title of each id.
  const selected = new Map();
  const list = microVMList(query, pageSize, () => selected.size > 0);
  const box = searchBox((search) => find({ search }));

  function turnTo(offset) {
    remember(Object.assign(query, { offset }));
    list.refresh();
  }

  function find(choices) {
    Object.assign(query, choices);
    selected.clear();
    turnTo(0);
  }

  function mark(vms, checked) {
    for (const vm of vms) checked ? selected.set(vm.id, titleOf(vm)) : selected.delete(vm.id);
    app.draw();
  }

  function selection() {
    const live = list.page.value?.rows.filter((vm) => !hasEnded(vm)) ?? [];
    const marked = live.filter(({ id }) => selected.has(id)).length;
    const all = marked > 0 && marked === live.length;
    return [
      checkbox({ "aria-label": "Select all on this page", disabled: live.length === 0 }, all, (checked) => mark(live, checked), marked > 0 && !all),
      (vm) => checkbox({ "aria-label": `Select ${shortID(vm.id)}`, disabled: hasEnded(vm) }, selected.has(vm.id), (checked) => mark([vm], checked)),
      "select",
    ];
  }

  const unmark = (ended) => ended.forEach((id) => selected.delete(id));

  function terminateSelected() {
    const titles = [...selected.values()];
    const more = titles.length > mostNamed ? `, and ${exact(titles.length - mostNamed)} more` : "";
    confirmTerminateMany([...selected.keys()], titles.slice(0, mostNamed).join(", ") + more, unmark);
  }

  async function terminateMatching() {
    const typed = document.querySelector("input[type=search]").value.trim(); // the search may still be waiting for a pause
    if (typed !== (query.search ?? "")) find({ search: typed });
    const { image, state, search } = query;
    const terms = [image && `are of ${nameOf(image)}`, state && state !== "LIVE" && `are ${state.toLowerCase()}`, search && `match “${search}”`].filter(Boolean);
    const which = terms.length > 0 ? `These are all that ${terms.join(" and ")}.` : "There is no search or filter, so this is every MicroVM that you may terminate.";
    try {
      const { ids } = await get("live-ids", { image, state, search });
      if (ids.length > 0) confirmTerminateMany(ids, which, unmark);
    } catch (error) {
      complain("Could not list them: ", error);
    }
  }

  // The bar keeps its size, so that the rows below it never move.
  function bar({ rows = [], offset = 0, matching = 0, live = 0 }) {
    for (const vm of rows) if (hasEnded(vm)) selected.delete(vm.id);
    const turn = (label, text, to) => h("button", { "aria-label": label, disabled: to < 0 || to >= matching, onclick: () => turnTo(to) }, text);
    return h("div.bar.listing",
      h("div.row",
        selected.size > 0
          ? h("button.danger", { onclick: terminateSelected }, `Terminate ${exact(selected.size)} selected`)
          : h("button.danger", { disabled: live === 0, onclick: terminateMatching }, `Terminate all${live > 0 ? ` ${exact(live)}` : ""}…`),
        list.refreshButton()),
      h("div.row.pager",
        h("span.soft", { role: "status", "aria-label": "Matches" },
          matching > pageSize ? `${exact(offset + 1)}–${exact(Math.min(offset + pageSize, matching))} of ${exact(matching)}` : `${matching} found`),
        turn("Previous page", "←", offset - pageSize),
        turn("Next page", "→", offset + pageSize)));
  }

  function render(state) {
    const none = state.microVMs.length === 0 ? howToLaunch("No MicroVMs yet") : empty("No MicroVM matches", [
      "A word finds the start of an id, or part of a name, a label or an owner. To be exact, try ", h("code", "team=red"), ", ", h("code", "name:ann"), " or ", h("code", "owner:ci"),
    ]);
    return [
      heading("MicroVMs", launchButton(query.image)),
      h("section.card",
        h("header",
          h("div.row.search", box({ "aria-label": "Search MicroVMs", placeholder: "Id, name, label or owner", value: query.search })),
          sandboxFilter(query.image, (image) => find({ image })),
          select({ "aria-label": "State" }, states, query.state, (state) => find({ state }))),
        bar(list.page.value ?? {}),
        list.render(none, selection())),
    ];
  }
  return { load: list.load, render, image: () => query.image };
}
