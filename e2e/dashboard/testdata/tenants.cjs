// An operator searches and terminates many MicroVMs, and sees each key's use. A confined key sees only its own.
const { assert, given, origin, markup, sandpit, drive, sees, misses, press, visit, show, row, chart, short, signIn, confirm, downloaded, launch, send, ranNoMarkup, ask, reaches, request } = require("./kit.cjs");

drive(async (open) => {
  await sandpit("deploy", "--endpoint", origin);
  const [admin, tenant] = [await open(given.Address), await open(given.Address)];
  await signIn(admin, given.Admin);
  await signIn(tenant, given.Tenant);
  const theirs = await launch(admin, "shop-plain-dev", { Name: "secret-project", Labels: "team=red" });
  await request(admin, theirs, "/print?n=1&text=confidential");
  await press(admin, "Fork");
  await admin.getByLabel("Leave them suspended").check();
  await confirm(admin, "Fork", { Forks: "60" });
  await sees(admin, "Made 60 forks.");

  const own = await launch(tenant, "shop-plain-dev", { Name: "mine", Labels: `note="${markup.replaceAll('"', "'")}"` });
  await seesOnlyItsOwn(tenant, own, theirs);
  await showsUseAgainstQuotas(admin);
  await searches(admin, own);
  await terminatesMany(admin, theirs, own);
});

async function seesOnlyItsOwn(page, own, theirs) {
  await send(page, "POST", "/print?n=1&text=its+own+line");
  await page.getByRole("tab", { name: "Files" }).click();
  await row(page, /^app/).waitFor();
  for (const [section, expected] of [["Overview", "mine"], ["Sandboxes", "1.0"], ["MicroVMs", "1 found"], ["Metrics", "Total 1"], ["Keys", "1 of 2"], ["Logs", "its own line"]]) {
    await visit(page, section);
    await sees(page.getByRole("main"), expected);
    assert.doesNotMatch(await page.innerText("body"), new RegExp(`secret-project|confidential|admin|COPY app|${short(theirs)}`), section);
  }
  assert.match((await downloaded(page, page.getByRole("button", { name: "Download" }))).data.toString(), new RegExp(`^\\S+ shop-plain-dev ${own} stdout its own line\n$`));
  for (const name of [theirs, short(theirs), "secret-project"]) {
    await show(page, `microvms/${name}`);
    await sees(page, "No MicroVM has this id or name");
    await show(page, "");
    await chart(page, "Launches").waitFor();
  }
  const told = await page.evaluate(async (id) => {
    const socket = (await import("/dashboard/js/api.js")).connect(`microvms/${id}/terminal`, {}, "sandpit-terminal");
    return new Promise((resolve) => (socket.onmessage = ({ data }) => resolve(JSON.parse(data))));
  }, theirs);
  assert.deepEqual(told, { type: "ended", reason: `MicroVM not found: ${theirs}` });
}

async function showsUseAgainstQuotas(page) {
  await visit(page, "Keys");
  await row(page, /acme Confined 1 of 2 8 GiB .* 0 of 5/).waitFor();
  await row(page, /admin Sees everything 61 8 GiB/).waitFor();
  await page.getByRole("link", { name: "acme" }).click();
  await sees(page, "1 found");
  await row(page, /mine by acme · note=<img/).waitFor();
  await ranNoMarkup(page);
}

async function find(page, search, expected) {
  await page.getByRole("searchbox").fill(search);
  await sees(page.getByRole("status", { name: "Matches" }), expected);
}

async function searches(page, own) {
  await find(page, "", "1–50 of 62");
  assert.equal(await page.locator("tbody tr").count(), 50);
  await press(page, "Next page");
  await sees(page, "51–62 of 62");
  await row(page, /secret-project/).waitFor();
  for (const [search, expected] of [["SECRET", "1 found"], ["team=re", "0 found"], [short(own), "1 found"], ["team=red", "1–50 of 61"], ["acme team=red", "0 found"], ["acme", "1 found"]]) {
    await find(page, search, expected);
  }
}

async function terminatesMany(page, parent, bystander) {
  await page.getByRole("searchbox").evaluate((box) => (box.value = "team=red")); // as if the search had not begun yet
  await press(page, "Terminate all");
  await sees(page.getByRole("dialog"), "Terminate 61 MicroVMs?");
  await press(page.getByRole("dialog"), "Cancel");

  await find(page, `parent:${short(parent)}`, "1–50 of 60");
  await page.getByRole("checkbox").nth(1).check();
  await page.getByRole("checkbox").nth(2).check();
  await press(page, "Terminate 2 selected");
  await confirm(page, "Terminate");
  await sees(page, "Terminated 2 MicroVMs.");

  await press(page, "Terminate all 58…");
  await sees(page.getByRole("dialog"), "Terminate 58 MicroVMs?");
  const { ids: [later] } = await ask(page, `microvms/${parent}/fork`, { count: 1, suspended: true });
  await confirm(page, "Terminate");
  await sees(page, "Terminated 58 MicroVMs.");
  await misses(page.getByRole("dialog"), "Terminate");
  assert.deepEqual((await ask(page, "live-ids")).ids, [later, bystander, parent]);
  await reaches(page, later, "SUSPENDED");
}
