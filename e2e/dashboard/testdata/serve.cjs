const { assert, given, origin, step, sandpit, edit, drive, sees, misses, press, visit, show, row, signIn, confirm, launch, send, credentialOf, call } = require("./kit.cjs");

const hidden = "arn:aws:lambda:us-east-1:000000000000:microvm-image:shop-agent-dev";
const deploy = () => sandpit("deploy", "--endpoint", origin);

drive(async (open) => {
  const admin = await open(given.Address);
  await signIn(admin, { ...given.Admin, secretAccessKey: given.Limited.secretAccessKey });
  await sees(admin.getByRole("alert"), "No key has that id and secret");
  await signIn(admin, given.Admin);
  await sees(admin, "No sandboxes yet");
  assert.ok(!(await admin.evaluate(() => JSON.stringify(localStorage))).includes(given.Admin.secretAccessKey), "the browser keeps the secret");
  assert.deepEqual(await admin.context().cookies(), []);

  await deploy();
  const id = await launch(admin, "shop-agent-dev");
  await sees(admin, /^ ?of 3d$/); // the server's --max-lifetime
  await send(admin, "POST", "/print?n=1&text=ERROR+confidential");
  await sees(admin.getByRole("log"), "ERROR confidential");
  await send(admin, "GET", "/fetch?url=http://refused.test/");
  await visit(admin, "Egress");
  await sees(admin, "refused.test");
  await visit(admin, "Alarms");
  await sees(admin, "shop-agent-dev / errors");
  await showsWholeNames(admin);
  await explainsABadDuration(admin);

  const intern = await open(given.Address);
  await signIn(intern, given.Limited);
  await launch(intern, "shop-plain-dev");
  await sees(await send(intern, "GET", "/state"), "200 OK");
  await visit(intern, "Logs");
  await sees(intern.getByRole("log"), "COPY app");
  const session = await credentialOf(intern);
  await keepsToItsImages(session, id);

  const terminal = await openTerminal(intern);
  await sandpit("keys", "revoke", "intern");
  assert.match((await terminal.evaluate(({ last }) => last)).reason, /key was revoked/);
  assert.equal((await call(session, "state")).status, 401);
  await sees(intern, "its key was revoked");
  assert.doesNotMatch(await intern.innerText("body"), /shop-plain/);

  await tellsActiveFromFailed(admin);
  await takesBackAnOutage(admin, id);
  await visit(admin, "Builds");
  await row(admin, /shop-agent-dev 3\.0 Failed .*missing-file/).getByRole("link", { name: "Details" }).click();
  await sees(admin.getByRole("log"), "missing-file"); // a record and its log outlast the server
  await press(admin, "Sign out");
  await admin.getByRole("heading", { name: "Sign in" }).waitFor();
  assert.equal(await credentialOf(admin), "");
});

// openTerminal goes round the page, which would close its own. The app stands in for a shell, since it does not exit.
async function openTerminal(page) {
  const id = await sandpit("run", "--endpoint", origin, "--image", "shop-plain-dev", "--env", "NO_APP_PORT=1");
  await sandpit("cp", "--endpoint", origin, "app/app", `${id}:/bin/sh`);
  const terminal = await page.evaluateHandle(async (id) => {
    const socket = (await import("/dashboard/js/api.js")).connect(`microvms/${id}/terminal`, {}, "sandpit-terminal");
    const next = () => new Promise((resolve) => (socket.onmessage = ({ data }) => typeof data === "string" && resolve(JSON.parse(data))));
    return { first: await next(), last: next() };
  }, id);
  assert.deepEqual(await terminal.evaluate(({ first }) => first), { type: "opened" });
  return terminal;
}

async function showsWholeNames(page) {
  await visit(page, "Logs");
  const name = page.getByRole("log").getByText("shop-agent-dev", { exact: true }).first();
  assert.ok(await name.evaluate((element) => element.scrollWidth <= element.clientWidth), "the name is cut before its stage");
}

async function explainsABadDuration(page) {
  await page.keyboard.press("n");
  for (const [fields, message] of [
    [{ "Terminate after": "99999999999" }, "“Terminate after” must be from 1 second to 3 days."],
    [{ "Terminate after": "", "Suspend when idle": "0.5" }, "“Suspend when idle” must be from 1 minute to 8 hours."],
  ]) {
    await confirm(page, "Launch", fields);
    await sees(page.getByRole("alert"), message);
  }
  await page.keyboard.press("Escape");
}

async function tellsActiveFromFailed(page) {
  await edit("serverless.yml", (text) => text.replace("  plain: { artifact: ./app }\n", ""));
  await edit("app/Dockerfile", (text) => `${text}ENV SECOND=1\n`);
  await deploy();
  await edit("app/Dockerfile", (text) => `${text}COPY missing-file /\n`);
  await assert.rejects(deploy(), /3\.0 failed to build/);
  await visit(page, "Sandboxes");
  await row(page, /shop-agent-dev.* 2\.0 Active 3\.0 Failed/).waitFor();
  await visit(page, "Builds");
  await row(page, /shop-agent-dev 2\.0 Successful/).getByRole("link", { name: "Details" }).click();
  await sees(page.getByRole("log"), "COPY app");
  assert.doesNotMatch(await page.getByRole("log").innerText(), /missing-file/);
}

async function takesBackAnOutage(page, id) {
  await show(page, `microvms/${id}`);
  await page.getByRole("button", { name: "Suspend" }).waitFor();
  await page.route("**/api/**", (route) => route.abort()); // so that the page does not see the MicroVM end
  await step("stop");
  await sees(page, "Disconnected");
  await press(page, "Send");
  await sees(page.getByRole("region", { name: "Request" }), "cannot be reached");
  await press(page, "Suspend");
  await sees(page, /Could not suspend .* cannot be reached/);
  await step("start");
  await page.unroute("**/api/**");
  await sees(page.getByRole("status"), "Live");
  await misses(page, "cannot be reached");
}

async function keepsToItsImages(session, id) {
  for (const path of ["state", "microvms", "live-ids", "builds", "keys", "charts", `charts?image=${hidden}`]) {
    const { status, text } = await call(session, path);
    assert.equal(status, 200);
    assert.doesNotMatch(text, new RegExp(`shop-agent|refused.test|${id}`), path);
  }
  const { activity } = JSON.parse((await call(session, "charts")).text);
  assert.equal(activity.reduce((sum, { launches }) => sum + launches, 0), 1);
  for (const path of ["logs", `logs?image=${hidden}`, `logs?microvm=${id}`, `microvms/${id}`]) assert.equal((await call(session, path)).status, 404, path);
  assert.doesNotMatch((await call(session, `logs?image=${hidden.replace("agent", "plain")}&microvm=${id}`)).text, /confidential/);
  for (const action of ["suspend", "resume", "terminate", "request"]) assert.match((await call(session, `microvms/${id}/${action}`, {})).text, /not found/, action);
  assert.match((await call(session, "microvms", { imageArn: hidden })).text, /not authorized/);
}
