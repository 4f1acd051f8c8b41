// What the scripts share. Their argument is the Go test's setting, in JSON.
const assert = require("node:assert/strict");
const execFile = require("node:util").promisify(require("node:child_process").execFile);
const fs = require("node:fs/promises");
const { setTimeout: sleep } = require("node:timers/promises");
const { chromium } = require("playwright-core");

const { Chromium: executablePath, OtherOrigin: otherOrigin, Program, Dir, Env, Given: given } = JSON.parse(process.argv[2]);
const origin = new URL(given.Address).origin;
const args = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP rebound.test 127.0.0.1"];

// step has the Go test do something.
async function step(name) {
  const response = await fetch(`${otherOrigin}/?step=${name}`);
  const text = await response.text();
  assert.ok(response.ok, `${name}: ${text}`);
  return text;
}

// sandpit runs a command in the project, as another client would, and returns what it prints.
async function sandpit(...args) {
  const env = Object.fromEntries(Env.map((pair) => pair.split(/=(.*)/s, 2)));
  return (await execFile(Program, args, { cwd: Dir, env })).stdout.trim();
}

const inProject = (path) => `${Dir}/${path}`;

// edit changes a file of the project in one step, and returns a way to undo that.
async function edit(path, change) {
  async function replace(text) {
    await fs.writeFile(`${Dir}/../next`, text);
    await fs.rename(`${Dir}/../next`, inProject(path));
  }
  const before = await fs.readFile(inProject(path), "utf8");
  await replace(change(before));
  return () => replace(before);
}

// until repeats a check until it is true.
async function until(what, check) {
  for (const deadline = Date.now() + 60_000; !(await check()); await sleep(100)) assert.ok(Date.now() < deadline, `it never happened that ${what}`);
}

// drive gives test a way to open a page in a browser profile of its own. It fails
// if such a page throws, breaks its policy, or asks anything of another origin.
async function drive(test) {
  const browser = await chromium.launch({ executablePath, args });
  const troubles = [];
  const pages = [];
  async function open(address) {
    const context = await browser.newContext({ viewport: { width: 1280, height: 800 }, colorScheme: "light" });
    context.setDefaultTimeout(60_000); // guards against a hang
    const page = await context.newPage();
    pages.push(page);
    page.on("pageerror", (error) => troubles.push(error.stack));
    page.on("console", (message) => /Content Security Policy|Trusted/.test(message.text()) && troubles.push(message.text()));
    page.on("request", (request) => new URL(request.url()).origin !== origin && troubles.push(`it asked for ${request.url()}`));
    await page.goto(address);
    return page;
  }
  try {
    await test(open);
    assert.deepEqual(troubles, []);
  } catch (error) {
    console.error(error, troubles);
    for (const page of pages) console.error(`--- ${page.url()}\n${(await page.innerText("body")).slice(0, 2000)}`);
    process.exitCode = 1;
  }
  await browser.close();
}

const sees = (within, text) => within.getByText(text).first().waitFor();
const press = (within, name) => within.getByRole("button", { name }).click();
const visit = (page, name) => page.getByRole("navigation").getByRole("link", { name }).click();
const misses = (within, text) => within.getByText(text).first().waitFor({ state: "hidden" });
const row = (within, name) => within.getByRole("row", { name }).first();
const region = (page, name) => page.getByRole("region", { name, exact: true });
const chart = (page, title) => page.getByRole("figure").filter({ hasText: title });
const show = (page, path) => page.goto(`${origin}/dashboard/#/${path}`);
const short = (id) => id.slice("microvm-".length).slice(0, 8);
const becomes = (page, state) => sees(page.getByRole("status", { name: "State" }), state);

async function signIn(page, { accessKeyId, secretAccessKey }) {
  await page.getByLabel("Access key ID").fill(accessKeyId);
  await page.getByLabel("Secret access key").fill(secretAccessKey);
  await page.keyboard.press("Enter");
}

// confirm fills in the dialog's fields by their labels, and presses its button.
async function confirm(page, verb, fields = {}) {
  const dialog = page.getByRole("dialog");
  for (const [label, value] of Object.entries(fields)) await dialog.getByLabel(label).and(dialog.locator("input")).first().fill(value);
  await press(dialog, verb);
}

// downloaded returns the name and the bytes of what a click downloads.
async function downloaded(page, button) {
  const [download] = await Promise.all([page.waitForEvent("download"), button.click()]);
  return { name: download.suggestedFilename(), data: await fs.readFile(await download.path()) };
}

// launch leaves the page at the new MicroVM, and returns its id.
async function launch(page, sandbox, fields) {
  await press(page, "Launch MicroVM");
  await page.getByRole("dialog").getByLabel("Sandbox").selectOption({ label: sandbox });
  await confirm(page, "Launch", fields);
  await becomes(page, "Running");
  return page.url().split("/").at(-1);
}

// send returns the part of the page that shows the reply.
async function send(page, method, path) {
  await page.getByLabel("Method").selectOption(method);
  await page.getByLabel("Path", { exact: true }).fill(path);
  await Promise.all([page.waitForResponse(/\/request$/), press(page, "Send")]);
  await page.getByRole("button", { name: "Send", exact: true }).waitFor();
  return page.getByRole("status", { name: "Reply" });
}

const credentialOf = (page) => page.evaluate(() => localStorage.getItem("sandpit.credential"));

// call goes round the page, to the routes that it uses.
async function call(credential, path, body) {
  const response = await fetch(`${origin}/dashboard/api/${path}`, {
    method: body ? "POST" : "GET", body: JSON.stringify(body), headers: { Authorization: `Bearer ${credential}` },
  });
  return { status: response.status, text: await response.text() };
}

// ask is call for a route that must succeed, as the page's own viewer.
async function ask(page, path, body) {
  const { status, text } = await call(await credentialOf(page), path, body);
  assert.equal(status, 200, `${path}: ${text}`);
  return JSON.parse(text);
}

const reaches = (page, id, state) => until(`${id} is ${state}`, async () => (await ask(page, `microvms/${id}`)).state === state);
const request = (page, id, path) => ask(page, `microvms/${id}/request`, { method: "POST", path });
const markup = `<img src=x onerror="window.ran=1"><script>window.ran=1</script><b id=injected>bold</b>`;

async function ranNoMarkup(page) {
  assert.equal(await page.locator("main img, main script, dialog img, #injected").count(), 0);
  assert.equal(await page.evaluate(() => window.ran), undefined);
}

module.exports = {
  assert, fs, sleep, given, origin, otherOrigin, markup, step, sandpit, inProject, edit, until, drive,
  sees, misses, press, visit, show, row, region, chart, short, becomes, signIn, confirm, downloaded, launch, send, ranNoMarkup,
  credentialOf, call, ask, reaches, request,
};
