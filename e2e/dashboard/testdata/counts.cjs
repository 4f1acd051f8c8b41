// Counts, charts and lists agree with what happened.
const { assert, sleep, given, sandpit, edit, drive, sees, misses, press, visit, show, row, chart, short, becomes, downloaded, launch, send, ask, reaches, request, until } = require("./kit.cjs");

const run = (sandbox) => sandpit("run", "--sandbox", sandbox);

drive(async (open) => {
  const page = await open(given.Address);
  const id = await launch(page, "agent");

  // These two mostly wait, so they do that beside the rest.
  const waiting = await open(given.Address);
  const patient = await launch(waiting, "plain");
  await Promise.all([
    printsTwoBursts(page, id),
    ownsItsTimeout(waiting),
    (async () => {
      await countsEveryLaunch(page);
      await countsAnExitAsAFailure(page);
      await keepsRowsInPlace(page, "microvms");
      await keepsRowsInPlace(page, "");
      await takesAShortID(page, patient);
    })(),
  ]);
  await keepsTheBarThatRaisedTheAlarm(page);
  await linksToTheCountedLines(page, id);
  await limitsAndDownloadsLines(page, id);
});

// Neither burst is over the threshold alone, and a minute of the clock may end between them.
async function printsTwoBursts(page, id) {
  await request(page, id, "/print?n=2&text=ERROR+early");
  await sleep(25_000);
  await request(page, id, "/print?n=2&text=ERROR+late");
}

async function ownsItsTimeout(page) {
  const reply = await send(page, "POST", "/echo?delay=10m");
  await sees(reply, "The app had not answered after 30 seconds");
  assert.doesNotMatch(await reply.innerText(), /502/);
}

async function countsEveryLaunch(page) {
  const [busy] = await Promise.all([run("agent"), run("agent"), run("agent")]);
  for (let i = 0; i < 27; i++) {
    await ask(page, `microvms/${busy}/suspend`, {});
    await reaches(page, busy, "SUSPENDED");
    await ask(page, `microvms/${busy}/resume`, {});
    await reaches(page, busy, "RUNNING");
  }
  await visit(page, "Metrics");
  await sees(chart(page, "Launches"), "Total 5");
  await page.getByLabel("Sandbox").selectOption({ label: "agent" });
  await sees(chart(page, "Launches"), "Total 4");
}

async function countsAnExitAsAFailure(page) {
  const [clean, failing] = await Promise.all([run("plain"), run("plain")]);
  await request(page, clean, "/exit?code=0");
  await reaches(page, clean, "TERMINATED");
  await request(page, failing, "/exit?code=1");
  await reaches(page, failing, "TERMINATED");
  await page.getByLabel("Sandbox").selectOption({ label: "plain" });
  await sees(chart(page, "Launches"), "Total 3");
  await sees(chart(page, "Failed MicroVMs"), "Total 1");
  await visit(page, "Overview");
  await page.getByRole("link", { name: "Failed in 1h 1" }).click();
  await row(page, new RegExp(`${short(failing)} Failed .*Exit Code: 1`)).waitFor();
  await sees(page, "1 found");
}

async function keepsRowsInPlace(page, path) {
  await show(page, path);
  await page.getByRole("button", { name: "Up to date" }).waitFor();
  await page.getByText("Loading…").waitFor({ state: "detached" });
  if (!path) await chart(page, "Launches").waitFor();
  const button = page.getByRole("button", { name: /^Suspend/ }).first();
  await button.hover();
  const [aimedAt, box] = [(await button.getAttribute("aria-label")).split(" ")[1], await button.boundingBox()];
  const other = await run("plain");
  await page.getByRole("button", { name: "Show changes" }).waitFor();
  const [posted] = await Promise.all([page.waitForRequest(/\/suspend$/), page.mouse.click(box.x + box.width / 2, box.y + box.height / 2)]);
  assert.match(posted.url(), new RegExp(`microvm-${aimedAt}`));
  await press(page, "Show changes");
  await page.locator("tbody tr").first().getByRole("link", { name: short(other) }).waitFor();
}

async function takesAShortID(page, id) {
  await show(page, `microvms/${short(id)}`);
  await becomes(page, "Running");
  assert.ok(page.url().endsWith(id));
  await page.keyboard.press("n");
  assert.match(await page.getByRole("dialog").getByLabel("Sandbox").inputValue(), /shop-plain-dev$/);
  await page.keyboard.press("Escape");
}

async function keepsTheBarThatRaisedTheAlarm(page) {
  await show(page, "metrics");
  const errors = chart(page, "agent / errors");
  await errors.locator("rect.bad").first().waitFor();
  // The bars whose steps have ended, by their times.
  async function bars() {
    const { series } = (await ask(page, "charts?seconds=600")).filters.find(({ alarm }) => alarm);
    return new Map(series.slice(0, -1).map(({ time, datapoint }) => [time, datapoint]));
  }
  await until("the bar's step is over", async () => [...(await bars()).values()].includes(4));
  const before = await bars();
  await until("another step is over", async () => !before.has([...(await bars()).keys()].at(-1)));
  for (const [time, height] of await bars()) assert.equal(height, before.get(time) ?? height, `the bar of ${time} has changed`);
  const [bar, line] = [await errors.locator("rect.bad").first().boundingBox(), await errors.locator(".threshold").boundingBox()];
  assert.ok(bar.y < line.y, "the bar is not over the line");
  await sees(errors, "Matches 4");
  await visit(page, "Alarms");
  await row(page, /agent \/ errors .*Alarm .*the latest was [34] in 60s/).waitFor();
}

// sandpit's own line about the refusal matches the new pattern too.
async function linksToTheCountedLines(page, id) {
  await edit("serverless.yml", (text) => text.replace("errors: ERROR }", "errors: ERROR, refusals: error }"));
  await row(page, /agent \/ refusals/).waitFor();
  await request(page, id, "/fetch?url=http://second.error.test/");
  await request(page, id, "/print?n=1&text=a+counted+error");
  await row(page, /agent \/ refusals/).getByRole("link", { name: "error", exact: true }).click();
  const log = page.getByRole("log");
  await sees(log, "a counted error");
  assert.equal(await log.locator(".line").count(), 1);
  await page.getByLabel("Source").selectOption("All output");
  await sees(log, "second.error.test");
}

async function limitsAndDownloadsLines(page, id) {
  await request(page, id, `/print?n=1200&text=${encodeURIComponent("bulk %d \x1b[2J")}`);
  await show(page, "logs");
  const log = page.getByRole("log");
  await sees(log, "bulk 1200");
  const all = await downloaded(page, page.getByRole("button", { name: "Download" }));
  assert.match(all.name, /^sandpit-.*\.log$/);
  assert.equal(all.data.toString().match(new RegExp(`^\\S+Z shop-agent-dev ${id} stdout bulk \\d+ ␛\\[2J$`, "gm")).length, 1200);

  const { lines } = await ask(page, "logs?search=ERROR+early");
  const local = await page.evaluate(async (time) => (await import("/dashboard/js/format.js")).localTime(time), lines.at(-1).time);
  await page.getByLabel("Time", { exact: true }).selectOption("Between…");
  await page.getByLabel("Until").fill(local.replace(/:00$/, ""));
  await sees(log, "ERROR early");
  await misses(log, "ERROR late");
  const some = (await downloaded(page, page.getByRole("button", { name: "Download" }))).data.toString();
  assert.match(some, /ERROR early/);
  assert.doesNotMatch(some, /ERROR late|bulk/);
  await page.getByLabel("From").fill("2999-01-01T00:00");
  await sees(page.getByRole("alert"), "ends before it begins");
}
