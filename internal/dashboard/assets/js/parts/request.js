import { post } from "../api.js";
import { h } from "../dom.js";
import { bytes, millis } from "../format.js";
import { hasEnded } from "./actions.js";
import { field, select, submitter } from "./forms.js";
import { card, empty, problem, prose } from "./widgets.js";

const methods = ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"].map((method) => [method, method]);

// requestPanel has the server send a request to a MicroVM, and shows the reply as text.
export function requestPanel(id) {
  let reply = null;
  const form = submitter(async (values) => {
    reply = null;
    reply = await post(`microvms/${id}/request`, { ...values, port: Number(values.port) });
  });
  const area = (name, placeholder) => h("textarea.mono", { name, rows: 3, placeholder, spellcheck: "false" });

  return (vm) => {
    if (hasEnded(vm) && !reply) return card("Request", null, empty("It has ended", "Launch another MicroVM to send requests."));
    return card("Request", null,
      h("form.stack.padded", { onsubmit: form.submit },
        h("div.row.wraps",
          select({ name: "method", "aria-label": "Method" }, methods),
          h("input.grow.mono", { name: "path", "aria-label": "Path", value: "/", spellcheck: "false" }),
          h("input.port.mono", { name: "port", "aria-label": "Port", title: "Port", type: "number", min: 1, max: 65535, value: 8080, required: true }),
          form.button(form.busy ? "Sending…" : "Send")),
        h("details", h("summary", "Headers and body"),
          h("div.stack", field("Headers", area("headers", "Content-Type: application/json")), field("Body", area("body")))),
        problem(form.error),
        h("div.stack", { role: "status", "aria-label": "Reply" }, reply && shown(reply))));
  };
}

function shown({ status, statusText, tookMillis, headers, body, note, incomplete, bytes: size }) {
  const title = status ? `${status} ${statusText}${incomplete ? ", cut short" : ""}` : "No reply";
  return [
    h("div.row",
      h("span.badge", { class: status >= 400 ? "bad" : incomplete ? "warn" : "good" }, title),
      h("span.soft", `${millis(tookMillis)} · ${bytes(size)}`)),
    note && h("p.banner.warn", prose(note)),
    body && h("pre.guest.reply", { tabindex: 0 }, body),
    status > 0 && h("details", h("summary", "Reply headers"), h("div.stack", h("pre.guest.reply", headers?.join("\n")))),
  ];
}
