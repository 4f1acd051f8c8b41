// A chart is drawn in units of one step across and 100 up, and stretched to fit. Its labels are HTML, so that they are not.

import { app } from "../app.js";
import { h } from "../dom.js";
import { clock, count, span } from "../format.js";
import { badge } from "./widgets.js";

// cursor is the step that the pointer or the keyboard is on, in one chart.
let cursor = {};

function point(id, step) {
  cursor = { id, step };
  app.draw();
}

export function chart(data) {
  const { id, series, threshold, start, step, format = count, unit = 1 } = data;
  const steps = series[0].values.length;
  const top = data.top ?? unit * ceiling(Math.max(threshold?.value ?? 0, ...series.flatMap(({ values }) => values)) / unit);
  const y = (value) => 100 - (100 * Math.max(value, 0)) / top;
  const at = cursor.id === id ? Math.min(cursor.step, steps - 1) : null;
  const time = (i) => clock(start + i * step, steps * step > 600_000 ? "minutes" : "seconds");
  const label = (kind, value, text) => h("span", { class: kind, style: { bottom: `${100 - y(value)}%` } }, text);
  const onkeydown = (event) => {
    const to = { ArrowLeft: (at ?? steps) - 1, ArrowRight: (at ?? -1) + 1, Home: 0, End: steps - 1 }[event.key];
    if (to === undefined) return;
    event.preventDefault();
    point(id, Math.max(0, Math.min(to, steps - 1)));
  };
  const onpointermove = (event) => {
    const { left, width } = event.currentTarget.getBoundingClientRect();
    point(id, Math.max(0, Math.floor(((event.clientX - left) / width) * steps)));
  };

  return h("figure.card.chart", { key: id },
    h("figcaption", h("h2", data.title), data.pattern && h("a.pattern.mono", { href: data.lines, title: `The lines that match ${data.pattern}` }, data.pattern), threshold && badge(threshold.state)),
    h("div.readout", { "aria-live": at === null ? "off" : "polite" },
      series.map(({ values, overall, ...names }, i) => {
        const [name, value] = at === null ? [names.name, overall] : [names.nameOfStep ?? names.name, values[at]];
        return h("span.key", { class: `series${i}` }, `${name} `, h("b", value === null ? "–" : format(value)));
      }),
      h("span.when", at === null ? (data.hint ?? `${span(step)} steps`) : `${clock(start + at * step)} – ${clock(start + (at + 1) * step)}`)),
    h("div.plot", { tabindex: 0, role: "img", "aria-label": `${data.title}. The arrow keys read its values.`, onkeydown, onpointermove, onpointerleave: () => point(), onblur: () => point() },
      h("svg", { viewBox: `0 0 ${steps} 100`, preserveAspectRatio: "none", "aria-hidden": "true" },
        h("path.rule", { d: `M0 0H${steps}M0 50H${steps}M0 100H${steps}` }),
        at !== null && h("rect.cursor", { x: at, width: 1, height: 100 }),
        series.map(({ values }, i) => h("g", { class: `series${i}` }, data.trend ? trend(values, y) : bars(values, y, threshold))).reverse(),
        threshold && h("path.threshold", { d: `M0 ${y(threshold.value)}H${steps}` })),
      [0, top / 2, top].map((value) => label("tick", value, value && format(value))),
      threshold && label("limit", threshold.value, `alarm ${threshold.sign} ${count(threshold.value)}`),
      !threshold && series[0].values.every((value) => (data.trend ? value === null : !value)) && h("span.nothing", data.nothing ?? "None in this time")),
    h("div.axis", [0, steps / 2, steps].map((i) => h("span", time(i)))));
}

// ceiling is a round number above most, whose half is whole.
function ceiling(most) {
  const power = 10 ** Math.max(0, Math.floor(Math.log10(most || 1)));
  return [2, 4, 6, 8, 10, 20].map((n) => n * power).find((n) => n > most);
}

function bars(values, y, threshold) {
  const breaches = (n) => threshold && { ">": n > threshold.value, "≥": n >= threshold.value, "<": n < threshold.value, "≤": n <= threshold.value }[threshold.sign];
  return values.map((n, i) => n > 0 && h("rect", { class: breaches(n) && "bad", x: i + 0.12, width: 0.76, y: y(n), height: 100 - y(n) }));
}

// trend has a dot for each value, and joins those of neighbouring steps.
function trend(values, y) {
  const path = (segment) => values.map((value, i) => (value === null ? "" : segment(`${i + 0.5} ${y(value)}`, i))).join("");
  return [
    h("path.trend", { d: path((place, i) => (values[i - 1] == null ? "M" : "L") + place) }),
    h("path.dots", { d: path((place) => `M${place}v0.01`) }),
  ];
}
