import { get } from "../api.js";
import { advance, app, remember, resource, since } from "../app.js";
import { h } from "../dom.js";
import { bytes, clock, shortID, span } from "../format.js";
import { actions, hasEnded } from "../parts/actions.js";
import { chart } from "../parts/chart.js";
import { copyButtons } from "../parts/copies.js";
import { family } from "../parts/family.js";
import { filesPanel } from "../parts/files.js";
import { select } from "../parts/forms.js";
import { logPanel } from "../parts/logpanel.js";
import { ageOf } from "../parts/microvmlist.js";
import { previewsPanel } from "../parts/previews.js";
import { requestPanel } from "../parts/request.js";
import { ranges, useCharts } from "../parts/series.js";
import { terminalPanel } from "../parts/terminal.js";
import { timeline } from "../parts/timeline.js";
import { below, card, empty, facts, heading, loading, microVMLink, problem, reasonOf, sandboxLink, searchLink, stateBadge } from "../parts/widgets.js";

const tabs = [["", "Overview"], ["terminal", "Terminal"], ["files", "Files"]];
const useInterval = 1000;

// microVM takes a whole id, a short one or a name. It keeps to the first MicroVM that this means.
export function microVM({ id: asked, query }) {
  let page = null;
  let closed = false;
  const detail = resource(() => get(`microvms/${page?.id ?? asked}`));

  async function load() {
    await detail.load();
    const vm = detail.value;
    if (!vm || closed) return;
    if (!page) {
      page = pageOf(vm.id, query);
      remember(query, vm.id);
      app.draw();
    }
    page.load(vm);
  }

  function render() {
    if (detail.value && page) return page.render(detail.value);
    page?.close();
    page = null;
    return [heading(below("MicroVMs", "microvms", shortID(asked))), h("div.card", detail.error ? empty("This MicroVM cannot be shown", detail.error) : loading())];
  }

  function close() {
    closed = true;
    page?.close();
  }

  // Back and Forward among its tabs and directories must not end its shell.
  function stays({ name, id, query }) {
    const same = name === "microvms" && id === page?.id;
    if (same) page.follow(query, detail.value);
    return same;
  }

  return { title: shortID(asked), load, render, close, stays, image: () => detail.value?.imageArn };
}

function pageOf(id, query) {
  let latest = null;
  let wasUsable = false;
  const go = (choices) => advance(Object.assign(query, choices));
  // The server drops the samples when a MicroVM ends, which is just when they may explain it.
  const use = resource(() => get(`microvms/${id}/use`, { seconds: query.seconds ?? ranges[0][0] }), (answer) => (answer.since || !use.value ? answer : use.value));
  const logs = logPanel({ microvm: id }, { nothing });
  const request = requestPanel(id);
  const previews = previewsPanel(id);
  const panels = { terminal: terminalPanel(id), files: filesPanel(id, (path) => go({ path })) };
  const tab = () => (tabs.some(([name]) => name === query.tab) ? query.tab : "");

  function nothing() {
    if (latest.logsOff) return empty("Logs are not kept", "Its sandbox or its launch has turned them off.");
    return (latest.forgotten || hasEnded(latest)) && empty("No output", "No line of this MicroVM's is kept for this time.");
  }

  function load(vm) {
    latest = vm;
    logs.query.image = vm.imageArn;
    if (vm.forgotten || !tab()) logs.load();
    if (vm.forgotten) return;
    if (!hasEnded(vm)) use.load(useInterval);
    if (!tab()) previews.load(vm);
    if (!wasUsable && vm.state === "RUNNING") {
      wasUsable = true;
      panels[tab()]?.shown(vm, query);
    }
  }

  function follow(next, vm) {
    query = next;
    app.draw();
    wasUsable = vm.state === "RUNNING";
    if (!vm.forgotten) panels[tab()]?.shown(vm, query);
    load(vm);
  }

  function openTab(name, vm) {
    if (name !== tab()) go({ tab: name });
    follow(query, vm);
  }

  function chooseRange(seconds) {
    remember(Object.assign(query, { seconds }));
    use.reload();
  }

  const logCard = () => card("Logs", [logs.search(), logs.range.menu(), logs.download()], logs.range.fields(), logs.render());

  const overview = (vm) => [
    h("div.card.padded", facts(["ID", h("code", vm.id)], ["Endpoint", h("code", vm.endpoint)], vm.role && ["Role", h("code", vm.role)])),
    problem(use.value?.problem),
    h("div.pair", use.value && !use.value.problem && useCharts(use.value, vm).map(chart)),
    h("div.split", card("Timeline", null, timeline(vm)), request(vm)),
    h("div.split", family(vm), previews.render(vm)),
    logCard(),
  ];

  function render(vm) {
    const title = below("MicroVMs", "microvms", vm.name ? [vm.name, h("span.soft.mono.id", shortID(id))] : shortID(id));
    if (vm.forgotten) {
      return [
        heading(title),
        h("div.card.padded", facts(["State", "No longer known. Only its lines are kept."], ["Sandbox", sandboxLink(vm.imageArn)], ["ID", h("code", id)])),
        logCard(),
      ];
    }
    // Each panel stays in the page, so that a shell, a form or a transfer lasts while another is shown.
    const panel = (name, label, content) => h("div.panel", { key: label, role: "tabpanel", "aria-label": label, hidden: name !== tab() }, content);
    return [
      heading(title, actions(vm, copyButtons(vm))),
      h("div.card.padded", factsOf(vm)),
      h("div.tabs",
        h("div", { role: "tablist" }, tabs.map(([name, label]) => h("button.plain", { role: "tab", "aria-selected": String(name === tab()), onclick: () => openTab(name, vm) }, label))),
        !tab() && !hasEnded(vm) && select({ "aria-label": "Time of the charts" }, ranges, query.seconds, chooseRange)),
      tabs.map(([name, label]) => panel(name, label, name ? panels[name].render(vm) : overview(vm))),
    ];
  }

  return { id, load, follow, render, close: panels.terminal.close };
}

function factsOf(vm) {
  const labels = Object.entries(vm.labels ?? {}).map(([key, value]) => h("a.chip.guest", { href: searchLink(`${key}=`, value) }, `${key}=${value}`));
  return facts(
    ["State", h("span", { role: "status", "aria-label": "State" }, stateBadge(vm))],
    ["Sandbox", [sandboxLink(vm.imageArn), h("span.soft", ` ${vm.version}`)]],
    vm.parent && ["Forked from", microVMLink(vm.parent)],
    vm.owner && ["Owner", h("a", { href: searchLink("owner:", vm.owner) }, vm.owner)],
    ["Age", [ageOf(vm), !vm.expiresAt && h("span.soft", ` of ${span(since(vm.startedAt, vm.deadline))}`)]],
    vm.expiresAt && ["Unless resumed, terminates at", clock(vm.expiresAt, "minutes")],
    !vm.expiresAt && !hasEnded(vm) && [vm.suspendsAtDeadline ? "Suspends at" : "Terminates at", clock(vm.deadline, "minutes")],
    vm.idleMillis > 0 && ["Idle limit", span(vm.idleMillis)],
    ["Host memory", h("span", { title: "What it holds of the host's, and shares with no other MicroVM" }, bytes(vm.memoryBytes))],
    labels.length > 0 && ["Labels", h("div.chips", labels)],
    vm.reason && ["Reason", h("span.guest", reasonOf(vm))]);
}
