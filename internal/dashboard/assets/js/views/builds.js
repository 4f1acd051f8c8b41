import { get } from "../api.js";
import { app, nameOf, remember, resource, sandboxOf } from "../app.js";
import { h } from "../dom.js";
import { clock } from "../format.js";
import { buildLog } from "../parts/buildlog.js";
import { buildLink, buildTable, fileNotice, took } from "../parts/builds.js";
import { sandboxFilter } from "../parts/forms.js";
import { badge, below, empty, facts, heading, loading, problem, sandboxLink, versionBadge } from "../parts/widgets.js";

export const builds = ({ id, query }) => (id ? one(id) : all(query));

function all(query) {
  const list = resource(() => get("builds", query));
  function choose(image) {
    remember(Object.assign(query, { image }));
    list.reload();
  }
  const render = () => [
    heading("Builds", sandboxFilter(query.image, choose)),
    fileNotice(),
    !app.lost && problem(list.error),
    h("div.card", list.value ? buildTable(list.value, { named: true }) : loading()),
  ];
  return { load: () => list.load(), render, image: () => query.image };
}

function one(id) {
  const record = resource(() => get(`builds/${id}`));
  const output = buildLog();

  async function load() {
    await record.load();
    output.load(record.value);
  }

  function render() {
    const build = record.value;
    if (!build) return [heading(below("Builds", "builds")), h("div.card", record.error ? empty("This build cannot be shown", record.error) : loading())];
    const latest = sandboxOf(build.imageArn)?.build;
    return [
      heading(below("Builds", "builds", `${nameOf(build.imageArn)} ${build.version}`)),
      h("div.card.padded", facts(
        ["State", h("span", { role: "status", "aria-label": "State" }, badge(build.state))],
        ["Sandbox", sandboxLink(build.imageArn)],
        ["Version", build.version || "–"],
        ["Started", clock(build.startedAt)],
        [build.endedAt ? "Took" : "So far", took(build)],
        latest && latest.id !== build.id && ["Its sandbox's latest build", buildLink(latest, versionBadge(latest.version, latest.state))])),
      build.reason && h("div.banner.notice", { class: build.state === "FAILED" ? "bad" : "off" }, h("pre.guest.whole", build.reason)),
      output.render("Output"),
    ];
  }
  return { title: "Build", load, render, image: () => record.value?.imageArn };
}
