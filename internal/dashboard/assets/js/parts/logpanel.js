import { app, complain, link, nameOf, sandboxOf } from "../app.js";
import { h } from "../dom.js";
import { clock, localTime, shortID } from "../format.js";
import { download } from "./download.js";
import { searchBox, select } from "./forms.js";
import { logFeed } from "./logfeed.js";
import { timeRange } from "./timerange.js";
import { empty, loading, problem } from "./widgets.js";

const modes = [["", "Text"], ["pattern", "Pattern"]];

// logPanel follows the lines that query selects, by image, microvm (or "builds"), counted, search, mode and a time range.
// nothing may say why there are no lines, if no search explains that.
export function logPanel(query, { tall, changed, nothing } = {}) {
  const range = timeRange(query, set);
  const box = searchBox((search) => set({ search }));
  let feed = null;
  let asked = {};
  let downloading = false;

  function load() {
    if (!feed) {
      asked = { ...query, ...range.bounds() };
      feed = logFeed(asked, row);
    }
    return feed.load();
  }

  function set(choices) {
    Object.assign(query, choices);
    changed?.(query);
    feed = null;
    load();
    app.draw();
  }

  function row({ id, time, imageArn, microvmId, stream, message }) {
    const from = microvmId ? h("a.from", { href: link(`microvms/${microvmId}`), tabindex: -1 }, shortID(microvmId)) : h("span.from", "build");
    return h("div.line", { key: id, class: stream },
      h("time", { title: stream }, clock(time, "millis")),
      !query.image && !query.microvm?.startsWith("microvm-") && app.state?.sandboxes.length > 1 && h("span.from.image", nameOf(imageArn)),
      !query.microvm && from,
      h("span.guest", message));
  }

  function noLines() {
    if (feed.hasEarlier) return empty("No recent line matches", "There are earlier lines to search.");
    if (query.search && query.mode !== "pattern") return empty("No line matches", "Choose Pattern to search with a CloudWatch filter pattern.");
    if (query.search) return empty("No line matches", ["Case matters. Try ", h("code", "?ERROR ?WARN"), ", ", h("code", "%regex%"), " or ", h("code", '{ $.level = "error" }')]);
    const told = nothing?.();
    if (told) return told;
    if (sandboxOf(query.image)?.logsOff) return empty("Logs are not kept", "This sandbox has turned them off.");
    if (asked.since || asked.until) return empty("No output in this time", "Choose a wider range.");
    return empty("No output yet", "Lines appear here as they are printed.");
  }

  function follow(following) {
    if (feed.following === following) return;
    feed.following = following;
    app.draw();
  }

  // showEarlier keeps the lines that were in view where they are.
  async function showEarlier({ target }) {
    const log = target.closest(".log");
    const first = log.querySelector(".line");
    const top = first?.getBoundingClientRect().top;
    feed.following = !first;
    await feed.loadEarlier();
    if (first) log.scrollTop += first.getBoundingClientRect().top - top;
  }

  function search() {
    const placeholder = query.mode === "pattern" ? "?ERROR ?WARN" : "Search";
    return h("div.row.search",
      box({ "aria-label": "Search the logs", placeholder, value: query.search }),
      select({ "aria-label": "Search by" }, modes, query.mode, (mode) => set({ mode })));
  }

  async function save() {
    if (downloading) return;
    downloading = true;
    app.draw();
    const subject = query.microvm?.startsWith("microvm-") ? shortID(query.microvm) : query.image ? nameOf(query.image) : "sandpit";
    const name = `${subject}-${localTime(app.state.now).replaceAll(":", "")}.log`;
    await download("logs/download", asked, name).catch((error) => complain("Could not download the lines: ", error));
    downloading = false;
    app.draw();
  }

  const saveButton = () => h("button", { "aria-disabled": String(downloading), title: "Every line that matches, as text", onclick: save }, "Download");

  function render() {
    if (!feed) return loading();
    const onscroll = ({ target }) => follow(!feed.lines || target.scrollHeight - target.scrollTop - target.clientHeight < 24);
    const drawn = (element) => feed.following && (element.scrollTop = element.scrollHeight);
    const longestName = Math.max(...app.state.sandboxes.map(({ name, saved }) => (saved ? 0 : name.length)));
    return h("div.logs", { drawn: (element) => element.style.setProperty("--name-width", `${longestName}ch`) },
      !app.lost && feed.error && h("div.padded", problem(feed.error)),
      h("div.log", { class: tall && "tall", role: "log", "aria-live": "off", "aria-label": "Log lines", tabindex: 0, onscroll, drawn },
        feed.hasEarlier && h("button.plain.earlier", { onclick: showEarlier }, "↑ Earlier lines"),
        feed.lines ? (feed.lines.length > 0 ? feed.lines : noLines()) : !feed.error && loading()),
      !feed.following && h("button.primary.latest", { onclick: () => follow(true) }, "↓ Follow"));
  }

  return { query, load, set, search, range, download: saveButton, render };
}
