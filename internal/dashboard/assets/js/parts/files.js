// The file browser. Every name in it is the guest's.

import { get } from "../api.js";
import { app, complain, resource } from "../app.js";
import { h } from "../dom.js";
import { bytes, clock, exact } from "../format.js";
import { hasEnded } from "./actions.js";
import { showFile } from "./filetext.js";
import { searchBox, valuesOf } from "./forms.js";
import { table } from "./table.js";
import { transfers } from "./transfers.js";
import { empty, loading, problem } from "./widgets.js";

const mostRows = 500;
// listTimeout allows for a resume.
const listTimeout = 120_000;

const join = (directory, name) => `${directory === "/" ? "" : directory}/${name}`;

function normal(path) {
  const parts = [];
  for (const part of path.split("/")) part === ".." ? parts.pop() : part && part !== "." && parts.push(part);
  return `/${parts.join("/")}`;
}

// Such a name has lost bytes on its way here, so it no longer leads to its file.
const isGarbled = ({ name }) => name.includes("\ufffd");

const directoriesFirst = (a, b) => (b.type === "directory") - (a.type === "directory") || (a.name < b.name ? -1 : 1);

// filesPanel lists only when it is asked to, since each call may wake the MicroVM, and is audited.
export function filesPanel(id, moved) {
  let directory = "";
  let filter = "";
  let asked = false;
  const listing = resource(() => get(`microvms/${id}/directory`, { path: directory }, listTimeout), ({ entries }) => entries.sort(directoriesFirst));
  const transfer = transfers(id, () => listing.reload());
  const filterBox = searchBox((text) => {
    filter = text;
    app.draw();
  });

  function list(path) {
    [directory, filter, asked] = [normal(path), "", true];
    Object.assign(listing, { value: null, error: "" });
    listing.reload();
    app.draw();
  }

  // The row that had the focus is about to go.
  function go(path) {
    document.querySelector("section[aria-label=Files]")?.focus();
    list(path);
    moved(directory);
  }

  // open asks what is there, unless its type says so.
  async function open(path, type) {
    const name = path.split("/").at(-1);
    try {
      if (type !== "directory" && type !== "file") ({ type } = await get(`microvms/${id}/stat`, { path }, listTimeout));
      if (type === "directory") go(path);
      else await showFile(id, path, () => transfer.download(path, name));
    } catch (error) {
      complain(`Could not open ${name}: `, error);
    }
  }

  function upload(files) {
    const taken = new Set(listing.value?.map(({ name }) => name));
    transfer.upload([...files].map((file) => ({ file, path: join(directory, file.name), replaces: taken.has(file.name) })));
  }

  function name(entry) {
    const text = h("span.guest.mono", entry.name, entry.type === "directory" && "/");
    return [entry.type === "other" || isGarbled(entry) ? text : h("button.link.mono", { onclick: () => open(join(directory, entry.name), entry.type) }, text), entry.target && h("span.soft.mono.guest", ` → ${entry.target}`)];
  }

  function downloadButton({ name, type, size }) {
    if (isGarbled({ name })) return h("span.soft", "Its name is not UTF-8");
    const onclick = () => transfer.download(join(directory, name), name, { archive: type === "directory", size });
    return (type === "file" || type === "directory") && h("button", { "aria-label": `Download ${name}`, onclick }, type === "directory" ? "Download .tar" : "Download");
  }

  function entries(vm) {
    if (hasEnded(vm)) return empty("It has ended", "Its files are gone.");
    if (!asked) return empty("It is suspended", vm.autoResumes ? "Opening a directory resumes it." : "Resume it to see its files.");
    if (listing.error) return h("div.padded", problem(listing.error));
    if (!listing.value) return loading();
    const found = listing.value.filter((entry) => entry.name.toLowerCase().includes(filter.toLowerCase()));
    if (found.length === 0) return filter ? empty("No name matches", "Only this directory is searched.") : empty("This directory is empty", "Drop files here to upload them.");
    return [
      table(found.slice(0, mostRows), (entry) => entry.name, [
        ["Name", name, "prose roomy whole"],
        ["Size", ({ type, size }) => (type === "file" ? bytes(size) : "–"), "right"],
        ["Modified", ({ modifiedAt }) => modified(modifiedAt), "right"],
        ["Mode", ({ mode }) => h("code.soft", mode), "right"],
        [h("span.unseen", "Actions"), downloadButton, "right last"],
      ], "files"),
      found.length > mostRows && h("p.footnote", `${exact(found.length - mostRows)} more are not listed. Filter them by name.`),
    ];
  }

  function render(vm) {
    directory ||= normal(vm.workdir);
    const onsubmit = (event) => {
      event.preventDefault();
      const { path } = valuesOf(event.target);
      open(normal(path.startsWith("/") ? path : join(directory, path)));
    };
    const onchange = ({ target }) => {
      upload(target.files);
      target.value = "";
    };
    const ondrop = (event) => {
      event.preventDefault();
      if (listing.value) upload(event.dataTransfer.files);
    };
    return h("section.card", { "aria-label": "Files", tabindex: -1, ondragover: (event) => event.preventDefault(), ondrop },
      !hasEnded(vm) && h("header",
        h("form.row.search", { onsubmit },
          h("button", { type: "button", "aria-label": "Parent directory", disabled: directory === "/", onclick: () => go(`${directory}/..`) }, "↑"),
          h("input.grow.mono", { key: directory, name: "path", "aria-label": "Directory", value: directory, spellcheck: "false", autocomplete: "off" }),
          h("button", "Open")),
        h("div.row.filter",
          filterBox({ key: directory, "aria-label": "Filter by name", placeholder: "Filter" }),
          h("button.primary", { disabled: !listing.value, onclick: ({ target }) => target.nextSibling.click() }, "Upload"),
          h("input", { type: "file", multiple: true, hidden: true, onchange }))),
      entries(vm));
  }

  // shown lists the address's directory, unless that would wake the MicroVM.
  function shown(vm, { path }) {
    if (vm.state !== "RUNNING" && vm.state !== "PENDING") return;
    if (asked && normal(path || vm.workdir) === directory) listing.reload();
    else list(path || vm.workdir);
  }

  return { render, shown };
}

function modified(time) {
  const d = new Date(time);
  return d.getFullYear() === new Date().getFullYear() ? clock(d, "minutes") : d.toLocaleDateString("en", { dateStyle: "medium" });
}
