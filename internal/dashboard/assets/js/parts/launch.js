import { post } from "../api.js";
import { app, link, sandboxOf, show } from "../app.js";
import { h } from "../dom.js";
import { span } from "../format.js";
import { buildNotice, fileNotice } from "./builds.js";
import { dialog } from "./dialog.js";
import { durationField, field, secondsOf, select, submitter, textInput } from "./forms.js";

const launchable = () => app.state.sandboxes.filter((sandbox) => sandbox.latest);

export const launchButton = (image) => launchable().length > 0 && h("button.primary", { onclick: () => showLaunch(image) }, "Launch MicroVM");

export function showLaunch(image) {
  if (launchable().length === 0) return;
  if (!sandboxOf(image)) image = (launchable().find(({ saved }) => !saved) ?? launchable()[0]).arn;
  let named = false;
  const form = submitter(async (values) => {
    const { id } = await post("microvms", { ...values, idleSeconds: secondsOf(values, "idle"), lifetimeSeconds: secondsOf(values, "lifetime") });
    location.hash = link(`microvms/${id}`);
  });
  const choose = (arn) => {
    image = arn;
    app.draw();
  };
  const oninput = ({ target }) => {
    named = target.value.trim() !== "";
    app.draw();
  };

  show(() => {
    const sandbox = sandboxOf(image);
    const options = app.state.sandboxes.filter(({ arn, latest }) => latest || arn === image).map(({ arn, name }) => [arn, name]);
    const versions = sandbox?.versions.filter((version) => version.state === "ACTIVE") ?? [];
    const { maxLifetimeMillis } = app.state.server;
    const longest = span(maxLifetimeMillis);
    return dialog({ title: "Launch a MicroVM", form, verb: "Launch" },
      h("div.row",
        field("Sandbox", select({ name: "imageArn" }, options, image, choose)),
        versions.length > 1 && field("Version", select({ name: "version", key: image }, versions.map(({ name }) => [name, name])))),
      h("div.notices", fileNotice(), sandbox && buildNotice(sandbox, { brief: true })),
      h("div.row.pair", field("Name", textInput("name", "None", { oninput })), field("Labels", textInput("labels", "team=red user=ann"))),
      h("div.row.pair",
        durationField("Suspend when idle", "idle", { placeholder: "Never", hint: "With no request" }),
        durationField("Terminate after", "lifetime", { unit: "3600", placeholder: named ? "Never" : Number((maxLifetimeMillis / 3_600_000).toFixed(2)), hint: named ? `If empty, it is suspended after ${longest}` : `At most ${longest}` })),
      sandbox?.hooks.includes("run") && field("Payload", h("textarea.mono", { name: "payload", rows: 3, spellcheck: "false" }), "Goes to the run hook"),
      !app.state.viewer.dev && field("Execution role", textInput("role", "None"), "An ARN that the server allows"));
  });
}
