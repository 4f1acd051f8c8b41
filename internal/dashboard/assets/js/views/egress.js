import { nameOf } from "../app.js";
import { h } from "../dom.js";
import { count } from "../format.js";
import { table } from "../parts/table.js";
import { ago, empty, heading, microVMLink } from "../parts/widgets.js";

function destination({ name, address, port }) {
  const host = name || (address?.includes(":") ? `[${address}]` : address);
  return port ? `${host}:${port}` : host;
}

const keyOf = ({ time, count, ...identity }) => JSON.stringify(identity);

const columns = [
  ["Destination", (refusal) => [h("code.guest", destination(refusal)), h("small.guest", `${refusal.attempt}: ${refusal.reason}`)], "prose"],
  ["To allow it", ({ rule }) => (rule ? [h("code.guest", rule), h("small", "under egress.allow")] : h("span.soft", "–")), "prose labelled"],
  ["From", ({ microvmId, imageArn }) => [microvmId ? microVMLink(microvmId) : "A build", h("small", nameOf(imageArn))], "labelled"],
  ["Tries", (refusal) => count(refusal.count), "right labelled"],
  ["Last", (refusal) => ago(refusal.time), "right labelled"],
];

const none = () => empty("Nothing has been refused", ["When a guest tries to reach what its ", h("code", "egress"), " rules or the server do not allow, it appears here."]);

export const egress = () => ({
  render: ({ refusals }) => [heading("Refused egress"), h("div.card", refusals.length > 0 ? table(refusals, keyOf, columns) : none())],
});
