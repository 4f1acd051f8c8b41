// A MicroVM's own page, on Debian: its terminal, files, charts, preview links, forks, saves and deadline.
const crypto = require("node:crypto");
const { assert, given, markup, sandpit, until, drive, sees, misses, press, show, row, region, chart, short, becomes, confirm, downloaded, launch, ranNoMarkup, ask } = require("./kit.cjs");

const openTab = (page, name) => page.getByRole("tab", { name }).click();
const screen = (page) => page.locator(".xterm-rows");
const sha256 = (data) => crypto.createHash("sha256").update(data).digest("hex");

async function enter(page, command, output) {
  await page.locator(".xterm").click();
  await page.keyboard.insertText(command);
  await page.keyboard.press("Enter");
  if (output) await sees(screen(page), output);
}

drive(async (open) => {
  const forgotten = await open(given.Address);
  const idle = await launch(forgotten, "agent", { Name: "idle", "Suspend when idle": "1" });
  await openTab(forgotten, "Terminal");
  await enter(forgotten, "kept=$((6*7)); echo opened$kept", "opened42");

  const page = await open(given.Address);
  const id = await launch(page, "agent", { Name: "ann", Labels: 'team=red user="Ann Lee"', "Terminate after": "0.5" });
  await sees(page, "user=Ann Lee");
  await runsAShell(page);
  await keepsAGuestsOutputHarmless(page);
  await chartsUse(page);
  await movesFiles(page);
  await managesPreviews(page);
  await extendsTheDeadline(page);
  await forksAndSaves(page, id);
  await endsTheShell(page, id);
  await letsAMicroVMGoIdle(forgotten, idle);
});

async function letsAMicroVMGoIdle(page, id) {
  await page.getByText("Type to resume it").waitFor({ timeout: 150_000 });
  await becomes(page, "Suspended");
  await page.setViewportSize({ width: 900, height: 600 });
  await press(page, "Extend");
  await sees(page.getByRole("dialog"), "It has no deadline while it is suspended");
  await confirm(page, "Extend");
  await sees(page, "Its time suspended has started again.");
  assert.equal((await ask(page, `microvms/${id}`)).state, "SUSPENDED", "a change of the window has resumed it");
  await enter(page, "echo woken$kept", "woken42");
}

async function runsAShell(page) {
  await openTab(page, "Terminal");
  await sees(page.getByRole("status", { name: "Connection" }), "Connected");
  await enter(page, "kept=$((6*7)); echo $(whoami) in $PWD é", "nobody in /tmp é");
  await page.keyboard.type("echo 1n/?$kept\n"); // none of these is a shortcut here
  await sees(screen(page), "1n/?42");

  const columns = async (word) => {
    await enter(page, `echo ${word}=$(stty size)`, new RegExp(`^${word}=\\d+ \\d+`));
    return Number([...(await screen(page).innerText()).matchAll(new RegExp(`${word}=\\d+.(\\d+)`, "g"))].at(-1)[1]);
  };
  const wide = await columns("wide");
  await page.setViewportSize({ width: 900, height: 800 });
  let tries = 0;
  await until("the guest learns the new size", async () => (await columns(`narrow${tries++}`)) < wide);
  await page.setViewportSize({ width: 1280, height: 800 });

  await enter(page, "stty raw -echo; echo paste$kept; head -c 500000 | wc -c; stty sane", "paste42");
  await page.keyboard.insertText("p".repeat(500_000));
  await sees(screen(page), /^\s*500000\s*$/);

  await enter(page, "yes flood");
  await sees(screen(page), /^flood\s*$/);
  await page.keyboard.press("Control+c");
  await enter(page, "echo stopped$kept", "stopped42");
  await page.keyboard.press("Control+]");
  assert.equal(await page.evaluate(() => document.activeElement.role), "tab");
}

async function keepsAGuestsOutputHarmless(page) {
  const title = await page.title();
  const escapes = String.raw`\e]0;taken\a\e]8;;http://elsewhere.test/\aa-$kept-link\e]8;;\a\n`;
  await enter(page, `clear; printf "${escapes}"; echo '${markup}'`, /^<img src=x/);
  page.on("dialog", () => assert.fail("a guest's link opened a prompt"));
  await screen(page).getByText("a-42-link").click({ force: true });
  assert.equal(page.context().pages().length, 1);
  assert.equal(await page.title(), title);
  await ranNoMarkup(page);
}

async function chartsUse(page) {
  await enter(page, `python3 -c 'kept = b"x" * (200 << 20); print("busy" + "!", flush=True); any(False for _ in iter(int, 1))'`, "busy!");
  await openTab(page, "Overview");
  await sees(chart(page, "Memory in use"), /Latest 2\d\d MiB/);
  await sees(chart(page, "CPU"), /Latest [1-9][\d.]*%/);
  await openTab(page, "Terminal");
  await page.keyboard.press("Control+c");
}

async function movesFiles(page) {
  const named = '<img src=x onerror="window.ran=1">.html';
  await enter(page, `mkdir work && cd work && echo '${markup}' > '${named}' && ln -s /etc settings && echo made$kept`, "made42");
  await openTab(page, "Files");
  const files = region(page, "Files");
  await files.getByRole("button", { name: "work/" }).click();
  await files.getByRole("button", { name: named, exact: true }).click();
  await sees(page.getByRole("dialog"), markup);
  await ranNoMarkup(page);
  assert.equal((await downloaded(page, page.getByRole("dialog").getByRole("button", { name: "Download" }))).data.toString(), `${markup}\n`);

  const name = "résumé #1 & 100%.bin";
  const upload = (buffer) => files.locator("input[type=file]").setInputFiles({ name, mimeType: "text/html", buffer });
  await upload(Buffer.alloc(0));
  await row(files, `${name} 0 B`).waitFor();
  const buffer = crypto.randomBytes(3 << 20);
  await upload(buffer);
  await confirm(page, "Replace");
  await row(files, `${name} 3 MiB`).waitFor();
  assert.match(await sandpit("exec", "ann", "--", "sha256sum", `/tmp/work/${name}`), new RegExp(`^${sha256(buffer)}`));
  const back = await downloaded(page, files.getByRole("button", { name: `Download ${name}` }));
  assert.equal(sha256(back.data), sha256(buffer));

  await press(files, "Parent directory");
  const archive = await downloaded(page, files.getByRole("button", { name: "Download work" }));
  assert.equal(archive.name, "work.tar");
  assert.ok(archive.data.includes(buffer));
  await files.getByRole("button", { name: "work/" }).click();
  await files.getByRole("button", { name: "settings" }).click();
  await files.getByLabel("Filter by name").fill("passwd");
  await row(files, /^passwd/).waitFor();

  await files.getByLabel("Directory", { exact: true }).fill("/proc");
  await page.keyboard.press("Enter");
  await row(files, /^self/).waitFor();
  await upload(buffer);
  await sees(page.getByRole("alert"), /Could not upload .*\/proc\//);
  await files.getByLabel("Directory", { exact: true }).fill("/nowhere");
  await page.keyboard.press("Enter");
  await sees(page.getByRole("alert"), "/nowhere");
  await files.getByLabel("Directory", { exact: true }).fill("/etc/passwd");
  await page.keyboard.press("Enter");
  await sees(page.getByRole("dialog"), "nobody:");
  await page.keyboard.press("Escape");

  await page.goBack(); // which keeps the shell, as later steps find
  await row(files, /^passwd/).waitFor();
}

async function managesPreviews(page) {
  await openTab(page, "Overview");
  await press(page, "New link");
  await confirm(page, "Create");
  const link = region(page, "Preview links").getByRole("link");
  const visitor = await page.context().newPage();
  const address = `${await link.getAttribute("href")}state`;
  assert.equal((await visitor.goto(address)).status(), 200);
  await press(page, "Revoke");
  await link.waitFor({ state: "detached" });
  assert.equal((await visitor.goto(address)).status(), 404);
  await visitor.close();
}

async function extendsTheDeadline(page) {
  await press(page, "Extend");
  await page.getByRole("spinbutton", { name: "From now" }).fill("0.1");
  await sees(page.getByRole("dialog"), "sooner than its present deadline");
  await confirm(page, "Extend", { "From now": "9" });
  await sees(page.getByRole("dialog"), "“From now” must be from 1 second to 8 hours.");
  await confirm(page, "Extend", { "From now": "5" });
  await sees(page, /^ ?of 5h/);
}

async function forksAndSaves(page, id) {
  await openTab(page, "Terminal");
  await enter(page, "echo $$ >/tmp/shell; sh -c 'echo $$ >/tmp/job; echo job$0; exec sleep 1000' $kept", "job42");
  await openTab(page, "Overview");
  await press(page, "Fork");
  await confirm(page, "Fork", { Name: "twin" });
  await sees(region(page, "Family"), "twin");
  await press(page, "Save");
  await confirm(page, "Save", { "Image name": "checkpoint" });
  await sees(page.getByRole("alert"), "Saved as checkpoint 1.0");
  await press(page, "Suspend");
  await becomes(page, "Suspended");
  await openTab(page, "Terminal");
  await sees(page.getByRole("status", { name: "Connection" }), "Paused");
  await press(page, "Resume");
  await becomes(page, "Running");
  const runsIn = async (vm) => (await sandpit("exec", vm, "--", "sh", "-c", "for p in $(cat /tmp/shell /tmp/job); do if [ -d /proc/$p ]; then echo $p; fi; done")) !== "";
  for (const copy of ["twin", await sandpit("run", "--image", "checkpoint")]) await until(`${copy} has no shell`, async () => !(await runsIn(copy)));
  assert.ok(await runsIn("ann"));
  await page.locator(".xterm").click();
  await page.keyboard.press("Control+c");
  await enter(page, "echo survived$kept", "survived42");

  await show(page, "microvms/twin");
  await sees(page.getByRole("list", { name: "Timeline" }), `Forked from ${short(id)}`);
  await sees(region(page, "Family"), "1 fork");
  await until("the shell of a page that was left has ended", async () => !(await runsIn("ann")));
  assert.match(await sandpit("exec", "twin", "--", "ls", "/tmp/work"), /settings/);
}

async function endsTheShell(page, id) {
  await show(page, `microvms/${id}?tab=terminal`);
  await sees(page.getByRole("status", { name: "Connection" }), "Connected");
  await enter(page, "exit 5");
  await sees(page, "The shell exited with code 5.");
  await page.getByLabel("User").selectOption("root");
  await misses(page, "The shell exited");
  await sees(page.getByRole("status", { name: "Connection" }), "Connected");
  await enter(page, "echo I am $(whoami)", "I am root");
  await ask(page, `microvms/${id}/terminate`, {});
  await sees(region(page, "Terminal"), /The MicroVM .* terminated|The shell exited/);
}
