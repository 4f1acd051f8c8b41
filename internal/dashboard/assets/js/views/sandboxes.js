import { get } from "../api.js";
import { app, link, nameOf, resource, sandboxOf } from "../app.js";
import { h } from "../dom.js";
import { bytes, exact } from "../format.js";
import { buildLog } from "../parts/buildlog.js";
import { buildLink, buildNotice, buildTable, fileNotice } from "../parts/builds.js";
import { launchButton } from "../parts/launch.js";
import { table } from "../parts/table.js";
import { ago, badge, below, card, empty, facts, heading, noSandboxes, sandboxLink, versionBadge } from "../parts/widgets.js";

const mostBuilds = 5;

export const sandboxes = ({ query }) => (query.image ? one(query.image) : { render: all });

const liveLink = (image, unit = "") => h("a", { href: link("microvms", { image, state: "LIVE" }) }, exact(app.state.totals.liveByImage[image] ?? 0), unit);

const describe = ({ description, saved }) => (saved ? "A save of a MicroVM" : description);

function all(state) {
  if (state.sandboxes.length === 0) return [heading("Sandboxes"), noSandboxes()];
  return [
    heading("Sandboxes", launchButton()),
    fileNotice(),
    h("div.card", table(state.sandboxes, (sandbox) => sandbox.arn, [
      ["Sandbox", (sandbox) => [sandboxLink(sandbox.arn), describe(sandbox) && h("small", describe(sandbox))], "prose whole"],
      ["A launch gets", ({ latest }) => (latest ? versionBadge(latest, "ACTIVE") : "–"), "labelled"],
      !state.viewer.confined && ["Latest build", ({ build }) => (build ? buildLink(build, versionBadge(build.version, build.state)) : "–"), "labelled"],
      ["Updated", ({ build, versions: [last] }) => (build || last) && ago(build?.startedAt ?? last.createdAt), "labelled"],
      ["Baseline", (sandbox) => bytes(sandbox.memoryBytes || null), "right labelled"],
      ["MicroVMs", (sandbox) => liveLink(sandbox.arn), "right labelled"],
    ])),
  ];
}

function one(image) {
  const builds = resource(() => get("builds", { image }));
  const output = buildLog();

  function load() {
    const build = sandboxOf(image)?.build;
    if (build) return [builds.load(), output.load(build)];
  }

  function render() {
    const sandbox = sandboxOf(image);
    const title = below("Sandboxes", "sandboxes", nameOf(image));
    if (!sandbox) {
      const left = ["See ", h("a", { href: link("microvms", { image }) }, "its MicroVMs"), " or ", h("a", { href: link("logs", { image }) }, "its logs"), "."];
      return [heading(title), h("div.card", empty("There is no such sandbox", ["It may have been removed. ", left]))];
    }
    return [
      heading(title, sandbox.latest && launchButton(image)),
      h("div.notices", fileNotice(), buildNotice(sandbox)),
      h("div.card.padded", facts(
        describe(sandbox) && ["Description", describe(sandbox)],
        ["MicroVMs", liveLink(image, " live")],
        ["Baseline memory", bytes(sandbox.memoryBytes || null)],
        ["Hooks", sandbox.hooks.join(", ") || "None"],
        ["Image", h("code", sandbox.arn)])),
      sandbox.versions.length > 0 && versions(sandbox),
      sandbox.build && builds.value &&
        card("Builds", h("a", { href: link("builds", { image }) }, "Show all"), buildTable({ builds: builds.value.builds.slice(0, mostBuilds) })),
      sandbox.build && output.render("Output of the latest build"),
    ];
  }
  return { title: image.split(":").at(-1), load, render, image: () => image };
}

function versions(sandbox) {
  return card("Versions", app.state.viewer.dev && !sandbox.saved && h("span.soft", "Each good build replaces it"), table(sandbox.versions, (version) => version.name, [
    ["Version", (version) => version.name],
    ["State", (version) => [badge(version.state), version.failure && h("small.guest", version.failure)], "prose"],
    ["Created", (version) => ago(version.createdAt), "right labelled"],
    ["Disk", (version) => bytes(version.diskBytes), "right labelled"],
    ["Snapshot", (version) => bytes(version.snapshotBytes), "right labelled"],
  ]));
}
