// A view is made again on each visit. It has render(state), and may have load(), if it needs more than the state,
// close(), image(), which is the sandbox that it is about, and stays(route), if it can follow a change of the address itself.

import { app } from "../app.js";
import { h } from "../dom.js";
import { broken } from "../parts/builds.js";
import { empty, heading } from "../parts/widgets.js";
import { alarms, firing } from "./alarms.js";
import { builds } from "./builds.js";
import { egress } from "./egress.js";
import { keys } from "./keys.js";
import { logs } from "./logs.js";
import { metrics } from "./metrics.js";
import { microVM } from "./microvm.js";
import { microVMs } from "./microvms.js";
import { overview } from "./overview.js";
import { sandboxes } from "./sandboxes.js";

const all = [
  { name: "", title: "Overview", open: overview, icon: "M2 2h5v6H2zM9 2h5v3H9zM9 7h5v7H9zM2 10h5v4H2z" },
  { name: "sandboxes", title: "Sandboxes", open: sandboxes, icon: "M8 1.5l6 3v7l-6 3-6-3v-7zM2 4.5l6 3 6-3M8 7.5v7", tally: (state) => [state.sandboxes.length] },
  { name: "microvms", title: "MicroVMs", open: (route) => (route.id ? microVM : microVMs)(route), icon: "M4 4h8v8H4zM6.5 1.5V4m3-2.5V4m-3 8v2.5m3-2.5v2.5M1.5 6.5H4m-2.5 3H4m8-3h2.5M12 9.5h2.5", tally: (state) => [state.totals.live] },
  { name: "logs", title: "Logs", open: logs, icon: "M2 3h12M2 6.3h8M2 9.7h12M2 13h6" },
  { name: "metrics", title: "Metrics", open: metrics, icon: "M2 2v12h12M5 10l3-4 2.5 2L14 4" },
  { name: "alarms", title: "Alarms", open: alarms, icon: "M2.5 12h11L12 9.5V6a4 4 0 0 0-8 0v3.5zM6.5 14.5h3", tally: (state) => [firing(state).length, "bad"], hidden: ({ confined }) => confined },
  { name: "egress", title: "Egress", open: egress, icon: "M8 1.5l5.5 2V8c0 3-2.5 5.5-5.5 6.5C5 13.5 2.5 11 2.5 8V3.5zM6 8h4", tally: (state) => [state.refusals.length] },
  { name: "builds", title: "Builds", open: builds, icon: "M8 2l6 3-6 3-6-3zM2 8l6 3 6-3M2 11l6 3 6-3", tally: (state) => [broken(state).length + (state.problem ? 1 : 0), "bad"], hidden: ({ confined }) => confined },
  { name: "keys", title: "Keys", open: keys, icon: "M7.5 8.5a3 3 0 1 1-4.2 4.2 3 3 0 0 1 4.2-4.2L13.5 2.5M11 5l2 2", hidden: ({ key }) => !key },
];

// sections are those that have something for the viewer.
export const sections = () => all.filter(({ hidden }) => !hidden?.(app.state.viewer));

export function viewOf(route) {
  const section = (app.state ? sections() : all).find(({ name }) => name === route.name);
  if (section) return { title: section.title, section: section.name, ...section.open(route) };
  return { title: "Not found", render: () => [heading("Not found"), h("div.card", empty("There is no such page, or none for this key", h("a", { href: "#/" }, "Go to the overview")))] };
}
