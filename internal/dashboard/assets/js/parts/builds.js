import { app, link, nameOf, since } from "../app.js";
import { h } from "../dom.js";
import { exact, millis, span } from "../format.js";
import { table } from "./table.js";
import { ago, badge, empty, sandboxLink } from "./widgets.js";

const mostNotices = 3;

const isUnderWay = (build) => build?.state === "PENDING" || build?.state === "IN_PROGRESS";

export const broken = (state) => state.sandboxes.filter(({ build }) => build?.state === "FAILED");

export const buildLink = (build, ...text) => h("a", { href: link(`builds/${build.id}`) }, text);

export function took({ startedAt, endedAt }) {
  const time = since(startedAt, endedAt);
  return endedAt && time < 60_000 ? millis(time) : span(time);
}

// fileNotice says why `dev` cannot use its file.
export function fileNotice() {
  return app.state.problem && h("div.banner.bad.notice", { role: "alert" },
    h("p", h("strong", "The latest edit is not in effect."), " Launches get the last good version until this is mended:"),
    h("pre.guest", app.state.problem));
}

// buildNotice is nothing if a launch gets what the latest build made.
export function buildNotice({ name, build, latest }, { brief } = {}) {
  const what = { FAILED: "failed", CANCELLED: "was cancelled", PENDING: "is waiting", IN_PROGRESS: "is in progress" }[build?.state];
  const failed = build?.state === "FAILED";
  return what && h("div.banner.notice", { key: name, class: failed ? "bad" : "warn", role: "status" },
    h("p",
      h("strong", `The latest build of ${name} ${what}.`),
      latest ? ` A launch gets the older version, ${latest}. ` : " It has no version to launch. ",
      buildLink(build, "See the build")),
    failed && !brief && h("pre.guest", build.reason));
}

// notices are those of the file and of all sandboxes, failures first.
export function notices(state) {
  const all = [...broken(state), ...state.sandboxes.filter(({ build }) => isUnderWay(build))];
  return h("div.notices", fileNotice(),
    all.slice(0, mostNotices).map((sandbox) => buildNotice(sandbox)),
    all.length > mostNotices && h("a", { href: link("builds") }, `${all.length - mostNotices} more have failed or are building`));
}

export function buildTable({ builds, unlisted }, { named } = {}) {
  if (builds.length === 0) return empty("No builds", "Each build appears here as it begins.");
  return [
    table(builds, (build) => build.id, [
      named && ["Sandbox", (build) => sandboxLink(build.imageArn), "prose whole"],
      ["Version", (build) => build.version || "–", "labelled"],
      ["State", (build) => [badge(build.state), build.reason && h("small.brief.guest", build.reason.split("\n")[0])], "prose roomy"],
      ["Started", (build) => ago(build.startedAt), "right labelled"],
      ["Took", took, "right labelled"],
      [h("span.unseen", "Details"), (build) => buildLink(build, "Details", h("span.unseen", ` of ${nameOf(build.imageArn)} ${build.version}`)), "right last"],
    ]),
    unlisted > 0 && h("p.footnote", `${exact(unlisted)} older ones are not listed.`),
  ];
}
