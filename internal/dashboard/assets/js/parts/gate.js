// What shows until the server has let the page in.

import { post, setCredential } from "../api.js";
import { app } from "../app.js";
import { h } from "../dom.js";
import { refresh } from "../live.js";
import { field, submitter } from "./forms.js";
import { problem } from "./widgets.js";

export const brand = (...more) => h("div.brand", h("img", { src: "icon.svg", alt: "", width: 22, height: 22 }), "sandpit", more);

const form = submitter(async (key) => {
  setCredential((await post("session", key)).credential);
  refresh();
});

export function gate() {
  if (!app.needs && !app.lost) return h("main.gate", { "aria-busy": "true" });
  const content = { key: signIn, token: needToken }[app.needs] ?? unreachable;
  return h("main.gate", h("div.card.stack", brand(), content()));
}

function signIn() {
  const input = (name, more) => h("input.mono", { name, required: true, spellcheck: "false", ...more });
  return h("form.stack", { onsubmit: form.submit },
    h("h1", "Sign in"),
    app.rejected && !form.error && h("p.banner.warn", "Your session has ended, or its key was revoked."),
    field("Access key ID", input("accessKeyId", { autocomplete: "username", drawn: (element, isNew) => isNew && element.focus() })),
    field("Secret access key", input("secretAccessKey", { type: "password", autocomplete: "current-password" })),
    problem(form.error),
    form.button("Sign in"),
    h("p.soft", "On the server, ", h("code", "sandpit keys create NAME"), " makes a key."));
}

const needToken = () => [
  h("h1", app.rejected ? "This token is no longer valid" : "This page needs a token"),
  h("p.soft", "Open the whole address that sandpit printed on the line that starts ", h("code", "Dashboard"), ". Each start makes a new one."),
];

const unreachable = () => [h("h1", "Disconnected"), h("p.soft", `${app.lost} Trying again…`)];
