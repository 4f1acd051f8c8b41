const { assert, given, origin, otherOrigin, markup, step, drive, sees, press, visit, chart, becomes, send, ranNoMarkup, credentialOf, call } = require("./kit.cjs");

const print = (page, text, n = 1) => send(page, "POST", `/print?n=${n}&text=${encodeURIComponent(text)}`);

drive(async (open) => {
  const stranger = await open(`${origin}/dashboard`);
  await sees(stranger, "This page needs a token");
  await stranger.goto(`${origin}/dashboard/#token=WRONG`);
  await sees(stranger, "This token is no longer valid");
  await stranger.goto("about:blank");

  const page = await open(given.Address);
  await sees(page, "No MicroVM is running");
  assert.equal(page.url(), `${origin}/dashboard/`);
  assert.deepEqual(await page.context().cookies(), []);

  await Promise.all([page.waitForResponse((reply) => reply.status() === 401), page.goto(`${origin}/dashboard/#token=WRONG`)]);
  await launchByKeyboard(page);
  const microVM = page.url();
  await print(page, "ERROR number %d", 3);
  await showsGuestsTextAsText(page);
  await boundsReplies(page);
  await sees(await send(page, "GET", "/fetch?url=http://refused.test/"), "502");

  await press(page, "Suspend");
  await becomes(page, "Suspended");
  await sees(await send(page, "GET", "/state"), "resume it first");
  await press(page, "Resume");
  await becomes(page, "Running");
  const timeline = page.getByRole("list", { name: "Timeline" });
  await sees(timeline, "Resumed");
  assert.match(await timeline.innerText(), /Launched.*run hook.*Running.*suspend hook.*Suspended.*resume hook.*Resumed/s);

  await refusesOtherOrigins(page, microVM.split("/").at(-1));
  await searchesLogs(page);
  await showsEveryView(page);
  await fitsAndFollowsTheTheme(page, microVM);
  await holdsOnlySoMuchText(page);

  await becomes(page, "Running");
  await press(page, "Terminate");
  await press(page.getByRole("dialog"), "Terminate");
  await becomes(page, "Terminated");
  await step("stop");
  await sees(page, "Disconnected");
});

async function launchByKeyboard(page) {
  await page.keyboard.press("n");
  await page.getByLabel("Payload").fill("from the dashboard");
  await page.keyboard.press("Tab");
  await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await becomes(page, "Running");
  await sees(page.getByRole("log"), "from the dashboard");
}

async function showsGuestsTextAsText(page) {
  await print(page, `${markup}\x1b[2J`);
  await sees(page.getByRole("log"), `${markup}␛[2J`);
  await page.getByText("Headers and body").click();
  await page.getByLabel("Body").fill(markup);
  await send(page, "PUT", "/file?path=/page.html");
  await page.getByLabel("Body").fill("");
  await sees(await send(page, "GET", "/file?path=/page.html"), markup);
  await ranNoMarkup(page);
}

async function boundsReplies(page) {
  await sees(await send(page, "GET", "/bytes?n=1000000000"), "cut off at 256 KiB");
  const short = await send(page, "GET", "/bytes?n=14&promise=5000");
  await sees(short, "its Content-Length is 5000, but only 14 bytes came");
  await sees(short.locator(".badge.warn"), "200 OK, cut short");
  await sees((await send(page, "HEAD", "/bytes?promise=5000")).locator(".badge.good"), /^200 OK$/);
  await page.getByLabel("Headers").fill("no colon");
  await send(page, "GET", "/state");
  await sees(page.getByRole("alert"), "Name: value");
  await page.getByLabel("Headers").fill("X-Greeting: hello");
  const seen = JSON.parse(await (await send(page, "GET", "/state")).locator("pre").first().innerText());
  assert.deepEqual(seen.Headers["X-Greeting"], ["hello"]);
  assert.ok(!JSON.stringify(seen).includes(await credentialOf(page)), "the guest got the dashboard's token");
}

// The other page is in the same profile as the dashboard, and is even told the token.
async function refusesOtherOrigins(page, id) {
  const token = await credentialOf(page);
  const other = await page.context().newPage();
  await other.goto(otherOrigin);
  const terminate = `${origin}/dashboard/api/microvms/${id}/terminate`;
  const outcomes = await other.evaluate(async ({ origin, terminate, token }) => {
    const attempt = (url, options) => fetch(url, { credentials: "include", ...options }).then((reply) => reply.type, () => "blocked");
    const headers = { Authorization: `Bearer ${token}` };
    await attempt(terminate, { method: "POST", mode: "no-cors" });
    await attempt(`${origin}/2025-09-09/microvms`, { method: "POST", mode: "no-cors", body: '{"imageIdentifier":"agent"}' });
    await new Promise((onload) => document.body.append(Object.assign(document.createElement("iframe"), { src: `${origin}/dashboard/`, onload })));
    return [await attempt(terminate, { method: "POST", headers }), await attempt(`${origin}/dashboard/api/state`, { headers }), localStorage.length];
  }, { origin, terminate, token });
  assert.deepEqual(outcomes, ["blocked", "blocked", 0]);
  assert.equal(await other.frames()[1].locator("#app").count(), 0, "it can be framed");
  assert.equal((await other.goto(`${origin.replace("127.0.0.1", "rebound.test")}/dashboard/`)).status(), 403);
  await other.close();

  const fromOwnPage = await page.evaluate(() => fetch("/2025-09-09/microvms", { method: "POST", body: '{"imageIdentifier":"agent"}' }).then((reply) => reply.status));
  assert.equal(fromOwnPage, 403);
  assert.equal(JSON.parse((await call(token, `microvms/${id}`)).text).state, "RUNNING");
}

async function searchesLogs(page) {
  await print(page, "filler %d", 600);
  await visit(page, "Logs");
  const log = page.getByRole("log");
  await sees(log, "filler 600");
  await press(log, "Earlier lines");
  await sees(log, "ERROR number 1");

  await page.keyboard.press("/");
  await page.keyboard.type("error NUMBER 2");
  await page.waitForFunction(() => document.querySelectorAll(".line").length === 1);
  await sees(log, "ERROR number 2");
  await page.getByLabel("Search by").selectOption("Pattern");
  await sees(log, "No line matches");
  await page.getByRole("searchbox").fill("{ $.level = ");
  await sees(page.getByRole("alert"), "not valid");
  await page.getByRole("searchbox").fill("%number [13]%");
  await page.waitForFunction(() => document.querySelectorAll(".line").length === 2);
  await page.reload();
  await page.waitForFunction(() => document.querySelectorAll(".line").length === 2);
}

async function showsEveryView(page) {
  await page.keyboard.press("2");
  await page.getByRole("link", { name: "agent", exact: true }).click();
  await page.getByRole("row", { name: /1\.0 Active/ }).waitFor();
  await sees(page.getByRole("log"), "COPY app");
  await visit(page, "MicroVMs");
  await page.getByRole("row", { name: /Running agent 1\.0 \d+[sm].* MiB/ }).waitFor();
  await visit(page, "Egress");
  await sees(page, "refused.test");
  await showsTheRuleAtAnyWidth(page);
  await visit(page, "Alarms");
  await page.getByRole("row", { name: /agent \/ errors Alarm/ }).first().waitFor();
  await visit(page, "Metrics");
  await sees(chart(page, "Launches"), "Total 1");
  await sees(chart(page, "Launch latency"), /Mean [\d.]+ m?s/);
  await sees(chart(page, "agent / errors"), "Matches 3");
  await sees(chart(page, "agent / errors"), "alarm > 2");
  await chart(page, "Launches").getByRole("img").press("Home");
  await sees(chart(page, "Launches"), "Total 0");
}

async function showsTheRuleAtAnyWidth(page) {
  for (const width of [360, 720, 800, 1280]) {
    await page.setViewportSize({ width, height: 800 });
    const rule = await page.getByRole("cell", { name: "refused.test under egress.allow" }).first().boundingBox();
    assert.ok(rule.width > 50 && rule.x + rule.width <= width, `the rule is at ${JSON.stringify(rule)} in ${width} px`);
  }
}

async function fitsAndFollowsTheTheme(page, microVM) {
  const background = () => page.evaluate(() => Number(getComputedStyle(document.body).backgroundColor.match(/\d+/)[0]));
  assert.ok((await background()) > 200);
  await page.emulateMedia({ colorScheme: "dark" });
  assert.ok((await background()) < 50);

  await page.setViewportSize({ width: 360, height: 700 });
  const fits = async (name) => assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360, `${name} is too wide`);
  for (const name of ["Overview", "Sandboxes", "MicroVMs", "Logs", "Metrics", "Alarms", "Egress", "Builds"]) {
    await visit(page, name);
    await page.getByRole("heading", { level: 1, name }).waitFor();
    await page.getByText("Loading…").waitFor({ state: "detached" });
    await fits(name);
  }
  await page.goto(microVM);
  await sees(page.getByRole("log"), "filler 600");
  await fits("A MicroVM");
  await page.getByRole("tab", { name: "Terminal" }).click();
  await sees(page, "The image has neither /bin/bash nor /bin/sh");
  await fits("A terminal");
  await page.getByRole("tab", { name: "Files" }).click();
  await sees(page, "page.html");
  await fits("A directory");
}

// The lines are made up, and never drawn, since laying them out would take seconds.
async function holdsOnlySoMuchText(page) {
  await page.route(/api\/logs\?search=long/, (route) => {
    const after = Number(new URL(route.request().url()).searchParams.get("after"));
    const lines = Array.from({ length: 20 }, (_, i) => ({ id: after + i + 1, message: "x".repeat(60_000) }));
    return route.fulfill({ json: { lines, after: after + 20, before: 1, more: false } });
  });
  const held = await page.evaluate(async () => {
    const feed = (await import("/dashboard/js/parts/logfeed.js")).logFeed({ search: "long" }, ({ id }) => ({ key: id }));
    for (let i = 0; i < 4; i++) await feed.load();
    return [feed.lines[0].key, feed.lines.at(-1).key, feed.hasEarlier];
  });
  assert.deepEqual(held, [31, 80, true]);
}
