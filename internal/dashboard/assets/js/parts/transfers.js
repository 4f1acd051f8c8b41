import { put } from "../api.js";
import { announce, app, complain, show } from "../app.js";
import { h } from "../dom.js";
import { bytes, plural } from "../format.js";
import { dialog, dismiss } from "./dialog.js";
import { download, mostBytes, tooLarge } from "./download.js";
import { submitter } from "./forms.js";

// These go on, and can be cancelled, whichever view is shown.
const underWay = new Set();

export const transfersUnderWay = () => [...underWay].map((transfer) => h("p.banner.calm", { key: transfer, role: "status" },
  h("span.guest", `${transfer.verb}ing ${transfer.name}… ${bytes(transfer.moved)}`, transfer.size > 0 && ` of ${bytes(transfer.size)}`),
  h("button.plain", { onclick: () => transfer.stop.abort() }, "Cancel")));

// transfers moves files to and from a MicroVM. It calls uploaded after each set of uploads.
export function transfers(id, uploaded) {
  // run reports whether the transfer succeeded.
  async function run(verb, name, size, move) {
    const transfer = { verb, name, size, moved: 0, stop: new AbortController() };
    underWay.add(transfer);
    app.draw();
    try {
      if (size > mostBytes) throw tooLarge();
      await move({ signal: transfer.stop.signal, progress: (moved) => (transfer.moved = moved) });
      return true;
    } catch (error) {
      if (!transfer.stop.signal.aborted) complain(`Could not ${verb.toLowerCase()} ${name}: `, error);
      return false;
    } finally {
      underWay.delete(transfer);
      app.draw();
    }
  }

  async function send(files) {
    let sent = 0;
    for (const { file, path } of files) {
      if (!(await run("Upload", file.name, file.size, (watch) => sendOne(file, path, watch)))) break;
      sent++;
    }
    if (sent === files.length) announce(`Uploaded ${sent === 1 ? files[0].file.name : plural(sent, "file")}.`);
    uploaded();
  }

  async function sendOne(file, path, watch) {
    // A dropped directory looks like a file, until it is read.
    await file.slice(0, 1).arrayBuffer().catch(() => Promise.reject(new Error("It cannot be read. For a directory, use `sandpit cp`.")));
    await put(`microvms/${id}/file`, { path }, file, watch);
  }

  // upload asks before it replaces anything.
  function upload(files) {
    const replaced = files.filter(({ replaces }) => replaces);
    if (replaced.length === 0) return files.length > 0 && send(files);
    const form = submitter(async () => {
      dismiss();
      send(files);
    });
    show(() => dialog({ title: `Replace ${plural(replaced.length, "file")}?`, form, verb: "Replace", kind: "primary danger" },
      h("pre.guest.reply", replaced.map(({ path }) => path).join("\n"))));
  }

  function save(path, name, { archive, size } = {}) {
    return run("Download", name, archive ? 0 : size, (watch) =>
      download(`microvms/${id}/${archive ? "archive" : "file"}`, { path }, archive ? `${name}.tar` : name, watch));
  }

  return { upload, download: save };
}
