import { app } from "../app.js";
import { h } from "../dom.js";
import { localTime } from "../format.js";
import { select } from "./forms.js";

const custom = "custom";
const choices = [["", "Any time"], ["300", "Last 5 minutes"], ["3600", "Last hour"], ["86400", "Last 24 hours"], ["604800", "Last 7 days"], [custom, "Between…"]];

// timeRange edits a query's `last`, in seconds, or its `since` and `until`.
export function timeRange(query, set) {
  const chosen = () => (query.since || query.until ? custom : (query.last ?? ""));

  // bounds fixes the start of a recent range, so that no line is taken from under the reader.
  function bounds() {
    const start = new Date(Date.parse(app.state.now) - query.last * 1000);
    return isNaN(start) || !query.last ? { last: "" } : { last: "", since: start.toISOString() };
  }

  const menu = () => select({ "aria-label": "Time" }, choices, chosen(), (last) => set({ last, since: "", until: "" }));

  // Until includes the whole of the second that it shows.
  function bound(name, label, extra) {
    const onchange = ({ target }) => set({ [name]: target.value && new Date(Date.parse(target.value) + extra).toISOString() });
    const drawn = (element, isNew) => isNew && (element.value = localTime(query[name]));
    return h("label.check", label, h("input", { type: "datetime-local", step: 1, max: "9999-12-30T00:00", onchange, drawn }));
  }

  const fields = () => chosen() === custom && h("div.bar", bound("since", "From", 0), bound("until", "Until", 999));

  return { bounds, menu, fields };
}
