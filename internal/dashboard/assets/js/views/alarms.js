import { link, nameOf } from "../app.js";
import { h } from "../dom.js";
import { clock, span } from "../format.js";
import { countedLines, signs } from "../parts/series.js";
import { table } from "../parts/table.js";
import { ago, badge, card, empty, heading } from "../parts/widgets.js";

const mostChanges = 50;

const example = `observability:
  alarms:
    notify: arn:aws:sns:us-east-1:123456789012:on-call
    thresholds:
      errors: { threshold: 5, period: 60 }`;

export const firing = (state) => state.alarms.filter((alarm) => alarm.state === "ALARM");

const named = ({ imageArn, filter }) => h("a", { href: link("metrics", { image: imageArn }) }, `${nameOf(imageArn)} / ${filter}`);

function rule(alarm) {
  const periods = alarm.evaluationPeriods > 1 ? `, for ${alarm.datapointsToAlarm} of ${alarm.evaluationPeriods} periods` : "";
  return `${signs[alarm.comparisonOperator]} ${alarm.threshold} in ${span(alarm.period * 1000)}${periods}`;
}

function render(state) {
  if (state.alarms.length === 0) {
    return [heading("Alarms"), h("div.card", empty("No alarms", "An alarm watches a filter's count. Add one to a sandbox in serverless.yml:", h("pre", example)))];
  }
  const ordered = [...new Set([...firing(state), ...state.alarms])];
  const changes = state.alarms.flatMap((alarm) => alarm.changes).sort((a, b) => new Date(b.time) - new Date(a.time));
  return [
    heading("Alarms"),
    h("div.card", table(ordered, (alarm) => `${alarm.imageArn} ${alarm.filter}`, [
      ["Alarm", named, "prose"],
      ["State", (alarm) => [badge(alarm.state), h("small", ago(alarm.since))]],
      ["Rule", (alarm) => [rule(alarm), h("small", alarm.reason)], "prose whole"],
      ["Matching lines", (alarm) => h("a.mono", { href: countedLines(alarm) }, alarm.pattern || "All"), "prose labelled"],
    ])),
    changes.length > 0 && card("Changes", null, table(changes.slice(0, mostChanges), (change) => `${change.alarm} ${change.imageArn} ${change.time}`, [
      ["Alarm", named, "prose whole"],
      ["Time", (change) => clock(change.time)],
      ["Became", (change) => badge(change.state)],
      ["Reason", (change) => h("span.soft", change.reason), "prose whole"],
    ])),
  ];
}

export const alarms = () => ({ render });
