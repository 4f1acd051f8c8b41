import { show } from "../app.js";
import { h } from "../dom.js";
import { problem } from "./widgets.js";

// dialog is modal. With a form from submitter it has a button named verb.
export function dialog({ title, form, verb, kind, wide }, ...content) {
  const cancel = h("button", { type: "button", onclick: (event) => event.target.closest("dialog").close() }, form ? "Cancel" : "Close");
  return h("dialog", { key: title, class: wide && "roomy", "aria-label": title, onclose: () => show(null), drawn: (element, isNew) => isNew && element.showModal() },
    h("form.stack", { onsubmit: form?.submit },
      h("h2.guest", title), h("div.stack", content), problem(form?.error),
      h("div.tools", cancel, form?.button(verb, kind))));
}

// dismiss closes it as Escape does, which gives the focus back.
export const dismiss = () => document.querySelector("dialog")?.close();
