import { get } from "../api.js";
import { app, link, resource } from "../app.js";
import { h } from "../dom.js";
import { bytes, count } from "../format.js";
import { notices } from "../parts/builds.js";
import { chart } from "../parts/chart.js";
import { launchButton } from "../parts/launch.js";
import { howToLaunch, microVMList } from "../parts/microvmlist.js";
import { activityCharts, filterChart, ranges } from "../parts/series.js";
import { isAimedAt } from "../parts/table.js";
import { card, heading, noSandboxes, problem } from "../parts/widgets.js";
import { firing } from "./alarms.js";

const mostRows = 6;
const mostCharts = 4;

// foremost prefers the filters that are in alarm, and then those that have one. Failures come first if there are any.
function foremost(charts) {
  const rank = ({ alarm }) => (alarm?.state === "ALARM" ? 0 : alarm ? 1 : 2);
  const [launches, latency, resumes, failures] = activityCharts(charts);
  const counts = charts.filters.toSorted((a, b) => rank(a) - rank(b)).map(filterChart);
  return [...new Set([launches, failures.series[0].overall > 0 ? failures : latency, ...counts, latency, resumes, failures])].slice(0, mostCharts);
}

export function overview() {
  const charts = resource(() => get("charts", { seconds: ranges[0][0] }));
  const list = microVMList({ state: "LIVE" }, mostRows);
  const tile = (href, name, value, tone) => h("a.card.tile", { href, class: tone }, h("span", name), h("strong", value));
  let shownNotices = null;

  function render(state) {
    if (state.sandboxes.length === 0 && state.microVMs.length === 0) return [heading("Overview"), noSandboxes()];
    const { totals } = state;
    const alarms = firing(state);
    if (!isAimedAt()) shownNotices = notices(state); // a new one would push the rows down
    return [
      heading("Overview", launchButton()),
      shownNotices,
      h("div.tiles",
        tile(link("microvms", { state: "RUNNING" }), "Running", count(totals.running)),
        tile(link("microvms", { state: "SUSPENDED" }), "Suspended", count(totals.suspended)),
        tile(link("microvms", { state: "FAILED" }), "Failed in 1h", count(totals.failed), totals.failed > 0 && "bad"),
        tile(link("microvms"), "Memory", bytes(totals.memoryBytes)),
        !state.viewer.confined && tile(link("alarms"), "In alarm", alarms.length, alarms.length > 0 && "bad"),
        tile(link("egress"), "Refusals", count(state.refusals.length))),
      !app.lost && problem(charts.error),
      h("div.grid", charts.value && foremost(charts.value).map(chart)),
      card("MicroVMs", [list.refreshButton(), h("a", { href: link("microvms") }, "Show all")], list.render(howToLaunch("No MicroVM is running"))),
    ];
  }
  return { load: () => [charts.load(), list.load()], render };
}
