import { get } from "../api.js";
import { app, remember, resource } from "../app.js";
import { h } from "../dom.js";
import { chart } from "../parts/chart.js";
import { sandboxFilter, select } from "../parts/forms.js";
import { activityCharts, filterChart, ranges } from "../parts/series.js";
import { empty, heading, loading, noSandboxes, problem } from "../parts/widgets.js";

const example = `observability:
  metrics:
    filters:
      errors: '?ERROR ?FATAL'`;

export function metrics({ query }) {
  const charts = resource(() => get("charts", { seconds: ranges[0][0], ...query }));
  const choose = (name) => (value) => {
    query[name] = value;
    remember(query);
    charts.reload();
  };

  function render(state) {
    if (state.sandboxes.length === 0) return [heading("Metrics"), noSandboxes()];
    const { activity, filters } = charts.value ?? {};
    return [
      heading("Metrics",
        sandboxFilter(query.image, choose("image")),
        select({ "aria-label": "Time" }, ranges, query.seconds, choose("seconds"))),
      !app.lost && problem(charts.error),
      activity ? h("div.grid", activityCharts(charts.value).map(chart)) : !charts.error && loading(),
      filters && !state.viewer.confined && h("h2.section", "Log filters"),
      filters?.length > 0 && h("div.grid", filters.map((filter) => chart(filterChart(filter)))),
      filters?.length === 0 && !state.viewer.confined &&
        h("div.card", empty("No log filters", "A filter counts the lines that match it. Add one to a sandbox in serverless.yml:", h("pre", example))),
    ];
  }
  return { load: () => charts.load(), render, image: () => query.image };
}
