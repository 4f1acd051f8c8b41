import { get } from "../api.js";
import { app, resource } from "../app.js";
import { h } from "../dom.js";
import { bytes, exact } from "../format.js";
import { table } from "../parts/table.js";
import { heading, loading, problem, searchLink } from "../parts/widgets.js";

// Counting a key's disk reads its directories, so this is asked less often than the rest.
const interval = 5000;
const timeout = 60_000;
const nearlyFull = 0.8;

const mebibytes = (n) => bytes(n * 2 ** 20);

function allowance({ used, quota }, format = exact, per = "") {
  if (!quota) return format(used);
  const tone = used >= quota ? "bad" : used >= nearlyFull * quota ? "warn" : "calm";
  return [format(used), h("span.soft", ` of ${format(quota)}${per}`), h("div.meter", { class: tone }, h("div", { style: { width: `${Math.min(100, (100 * used) / quota)}%` } }))];
}

function scope({ confined, images }) {
  const limit = images?.length > 0 && `only ${images.join(", ")}`;
  return confined ? ["Confined", limit].filter(Boolean).join("; ") : limit ? `Sees ${limit}` : "Sees everything";
}

const columns = [
  ["Key", (key) => [h("a", { href: searchLink("owner:", key.name) }, key.name), h("small", scope(key))], "prose whole"],
  ["MicroVMs", (key) => allowance(key.microVMs), "labelled"],
  ["Memory limits", (key) => allowance(key.memoryMiB, mebibytes), "labelled"],
  ["Disk", (key) => allowance(key.diskMiB, mebibytes), "labelled"],
  ["Saves", (key) => allowance(key.saves), "labelled"],
  ["Launches", ({ launchesPerMinute: rate }) => (rate.quota ? allowance(rate, exact, " a minute") : "–"), "labelled"],
];

export function keys() {
  const list = resource(() => get("keys", {}, timeout));
  const render = (state) => [
    heading("Keys"),
    !app.lost && problem(list.error),
    list.value?.incomplete && problem("Some keys could not be read. The server's log says why."),
    h("div.card",
      list.value ? table(list.value.keys, (key) => key.name, columns) : !list.error && loading(),
      h("p.footnote", "Launches refill steadily. ", state.viewer.limited ? "The server's operator sets your quotas." : ["On the server, ", h("code", "sandpit keys update"), " sets a confined key's quotas."])),
  ];
  return { load: () => list.load(interval), render };
}
