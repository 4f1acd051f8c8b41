// Turns the server's series into what chart draws.

import { link, nameOf } from "../app.js";
import { bytes, clock, millis, plural, span } from "../format.js";

export const ranges = [["600", "Last 10 minutes"], ["3600", "Last hour"]];

export const signs = { GreaterThanThreshold: ">", GreaterThanOrEqualToThreshold: "≥", LessThanThreshold: "<", LessThanOrEqualToThreshold: "≤" };

const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);

const frame = (title, [first, second]) => ({ id: title, title, start: Date.parse(first.time), step: new Date(second.time) - new Date(first.time) });

// begun is for a chart that reaches back before its first measurement.
const begun = (since, [first]) => (since && new Date(since) > new Date(first.time) ? `, since ${clock(since)}` : "");

export function activityCharts({ activity, since }) {
  const base = (title) => {
    const chart = frame(title, activity);
    return { ...chart, hint: `${span(chart.step)} steps${begun(since, activity)}` };
  };
  const series = (name, of) => ({ name, values: activity.map((step) => of([step])), overall: of(activity) });
  const counts = (title, member) => ({ ...base(title), series: [series("Total", (steps) => sum(steps, (step) => step[member]))] });
  const latency = (title, member) => {
    const measured = (of) => (steps) => {
      const some = steps.map((step) => step[member]).filter(({ count }) => count > 0);
      return some.length > 0 ? of(some) : null;
    };
    const mean = measured((some) => sum(some, (l) => l.meanMillis * l.count) / sum(some, (l) => l.count));
    const slowest = measured((some) => Math.max(...some.map((l) => l.maxMillis)));
    return { ...base(title), trend: true, format: millis, series: [series("Mean", mean), series("Slowest", slowest)] };
  };
  return [counts("Launches", "launches"), latency("Launch latency", "launch"), latency("Resume latency", "resume"), counts("Failed MicroVMs", "failures")];
}

// countedLines is the address of just the lines that a filter has counted.
export function countedLines({ imageArn, pattern, countedSince }) {
  return link("logs", { image: imageArn, mode: "pattern", search: pattern, counted: 1, since: countedSince });
}

// With an alarm, each bar is what the alarm compared with its threshold at that time.
export function filterChart(filter) {
  const { imageArn, name, pattern, series: points, alarm } = filter;
  const period = alarm && span(alarm.period * 1000);
  const lingers = alarm?.state === "ALARM" && alarm.treatMissingData === "notBreaching" && alarm.evaluationPeriods === 1 && points.at(-1).datapoint === 0;
  return {
    ...frame(`${nameOf(imageArn)} / ${name}`, points),
    id: `${imageArn} ${name}`,
    pattern,
    lines: countedLines(filter),
    hint: alarm && (lingers ? `With no newer match, it keeps its last sum for up to ${span(3000 * alarm.period)}` : `Each bar sums the ${period} up to it`),
    series: [{
      name: "Matches",
      nameOfStep: alarm && `In ${period}`,
      values: points.map((point) => (alarm ? point.datapoint : point.count)),
      overall: sum(points, ({ count }) => count),
    }],
    threshold: alarm && { value: alarm.threshold, sign: signs[alarm.comparisonOperator], state: alarm.state },
  };
}

export function useCharts({ points, cpus, since }, vm) {
  const of = (title, member, hint) => {
    const values = points.map((point) => point[member]);
    const series = [{ name: "Latest", nameOfStep: "Highest", values, overall: values.findLast((value) => value !== null) ?? null }];
    return { ...frame(title, points), trend: true, series, hint: hint + begun(since, points), nothing: vm.state === "RUNNING" ? "Measuring…" : "Measured only while it runs" };
  };
  return [
    { ...of("CPU", "cpuPercent", `Of ${plural(cpus, "CPU")}`), top: 100, format: (n) => `${n < 10 ? n.toFixed(1) : Math.round(n)}%` },
    { ...of("Memory in use", "memoryBytes", `Of ${bytes(vm.memoryLimitBytes)}`), unit: 2 ** 20, format: bytes },
  ];
}
