import { stream } from "../api.js";
import { show } from "../app.js";
import { h } from "../dom.js";
import { dialog, dismiss } from "./dialog.js";
import { submitter } from "./forms.js";

const shownBytes = 256 << 10;

// showFile shows the start of a guest's file, as text whatever it is.
export async function showFile(id, path, download) {
  const reader = (await stream(`microvms/${id}/file`, { path })).getReader();
  const chunks = [];
  let size = 0;
  for (let next; size <= shownBytes && !(next = await reader.read()).done; size += next.value.length) chunks.push(next.value);
  await reader.cancel();
  const text = await new Blob(chunks).slice(0, shownBytes).text();

  const form = submitter(async () => {
    dismiss();
    download();
  });
  const content = text.includes("\0") ? h("p.soft", "This file is not text.") : [
    text ? h("pre.guest.reply.file", { tabindex: 0 }, text) : h("p.soft", "This file is empty."),
    size > shownBytes && h("p.soft", "Only its first 256 KiB are shown."),
  ];
  show(() => dialog({ title: path, form, verb: "Download", wide: true }, content));
}
