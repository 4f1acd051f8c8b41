import { h } from "../dom.js";
import { clock, millis } from "../format.js";
import { empty, microVMLink } from "./widgets.js";

const kinds = {
  launched: ["Launched", "warn"],
  started: ["Running", "good"],
  suspended: ["Suspended", "calm"],
  resumed: ["Resumed", "good"],
  terminated: ["Terminated", "off"],
  trouble: ["Trouble", "bad"],
};

const causes = {
  request: "on request",
  idleness: "when idle",
  traffic: "by traffic",
  lifetime: "at its maximum duration",
  exit: "as the app exited",
  failure: "by a failure",
  shutdown: "at shutdown",
};

export function timeline({ timeline: { moments, dropped }, parent }) {
  if (moments.length === 0) return empty("No timeline", "Only what has happened lately, and since the server started, is kept.");
  return h("ol.timeline", { tabindex: 0, "aria-label": "Timeline", drawn: followEnd(moments.length + dropped) },
    dropped > 0 && h("li.off.hook", h("span.soft", `${dropped} earlier steps`)),
    moments.map((moment) => step(moment, parent)));
}

function step(moment, parent) {
  const [title, tone] = kinds[moment.kind] ?? [[h("code", moment.hook), " hook"], "off hook"];
  const detail = [moment.error, moment.advice].filter(Boolean).join("\n");
  return h("li", { class: moment.error || moment.failed ? `bad ${moment.hook ? "hook" : ""}` : tone },
    h("span", moment.kind === "launched" && parent ? ["Forked from ", microVMLink(parent)] : title, moment.cause && h("span.soft", ` ${causes[moment.cause] ?? moment.cause}`)),
    h("span.soft", moment.millis > 0 && millis(moment.millis)),
    h("time.soft", clock(moment.time, "millis")),
    detail && h("p.guest", detail));
}

// followEnd scrolls only when there is a new step.
const followEnd = (steps) => (element) => {
  if (element.dataset.steps !== String(steps)) element.scrollTop = element.scrollHeight;
  element.dataset.steps = steps;
};
