import { app, link, nameOf, since } from "../app.js";
import { h } from "../dom.js";
import { clock, shortID, span } from "../format.js";

const tones = {
  good: ["RUNNING", "OK", "ACTIVE", "SUCCESSFUL", "REUSED"],
  warn: ["PENDING", "SUSPENDING", "TERMINATING", "IN_PROGRESS", "DELETING"],
  bad: ["ALARM", "FAILED"],
  calm: ["SUSPENDED"],
};

const toneOf = (state) => Object.keys(tones).find((tone) => tones[tone].includes(state)) ?? "off";

export function badge(state) {
  const words = state[0] + state.slice(1).toLowerCase().replaceAll("_", " ");
  return h("span.badge", { class: toneOf(state) }, state === "OK" ? state : words);
}

export const versionBadge = (version, state) => h("span.versioned", version && h("span", version), " ", badge(state));

export const stateBadge = (vm) => badge(vm.failed ? "FAILED" : vm.state);

export const heading = (title, ...tools) => h("div.heading", h("h1", { tabindex: -1 }, title), h("div.tools", tools));

// below is the title of a page within a section.
export const below = (section, path, ...title) => h("span", h("a.soft", { href: link(path) }, section), h("span.soft", " / "), title);

export const card = (title, tools, ...content) => h("section.card", { "aria-label": title }, h("header", h("h2", title), h("div.tools", tools)), content);

export const empty = (title, advice, ...more) => h("div.empty", h("h3", title), h("p", advice), more);

// prose sets the commands in a message as code.
export const prose = (text) => text.split(/`(sandpit [^`]*)`/).map((part, i) => (i % 2 ? h("code", part) : part));

export const problem = (text) => text && h("p.banner.bad.guest", { role: "alert" }, prose(text));

// reasonOf puts in plain words what AWS calls a success.
export const reasonOf = (vm) => (vm.reason === "Success." ? "On request, or at shutdown" : vm.reason);

export const loading = () => h("div.empty.soft", "Loading…");

export const facts = (...pairs) => h("dl.facts", pairs.filter(Boolean).map(([name, value]) => h("div", { key: name }, h("dt", name), h("dd", value))));

export const ago = (time) => h("time", { title: clock(time) }, `${span(since(time))} ago`);

export const microVMLink = (id) => h("a.mono", { href: link(`microvms/${id}`) }, shortID(id));

export const sandboxLink = (image) => h("a", { href: link("sandboxes", { image }) }, nameOf(image));

// searchLink finds the MicroVMs with that value in a field such as "owner:", or a label such as "team=".
export const searchLink = (field, value) => link("microvms", { search: /\s/.test(value) ? `${field}"${value}"` : field + value });

export function noSandboxes() {
  const advice = app.state.viewer.limited
    ? "None of the images that this key may use has been deployed."
    : ["From a directory with a serverless.yml, run ", h("code", `sandpit deploy --endpoint ${location.origin}`)];
  return h("div.card", empty("No sandboxes yet", advice));
}
