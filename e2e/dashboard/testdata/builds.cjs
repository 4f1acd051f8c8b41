// Under dev, the page follows each edit: what is building, what failed and why, and what a launch gets.
const { assert, fs, markup, step, inProject, edit, drive, given, sees, misses, press, visit, show, row, short, launch, send, ranNoMarkup, request } = require("./kit.cjs");

const failed = "The latest build of agent failed.";
// The app exits with 3 if it has CRASH, and otherwise never.
const failingStep = (text) => `${text}ENV CRASH=${JSON.stringify(markup)}\nRUN ["/app"]\n`;

drive(async (open) => {
  const page = await open(given.Address);
  await showsABuildInProgress(page);
  await showsAFailureAndItsMending(page);
  await givesTheReasonWithNoBuild(page);
  await givesTheReasonWithNoLogs(page);
  const id = await keepsTheLogsOfARemovedSandbox(page);
  await showsTheLinesOfAnEarlierRun(page, id);
});

async function showsABuildInProgress(page) {
  const undo = await edit("app/Dockerfile", (text) => `${text}RUN ["/app"]\n`);
  await sees(page, "The latest build of agent is in progress. A launch gets the older version, 1.0.");
  await visit(page, "Sandboxes");
  await row(page, /agent.* 1\.0 Active 2\.0 In progress/).waitFor();
  await undo();
  await row(page, /agent.* 1\.0 Active 1\.0 Reused/).waitFor();
  await visit(page, "Builds");
  await row(page, /agent 2\.0 Cancelled An edit ended it/).waitFor();
}

async function showsAFailureAndItsMending(page) {
  await visit(page, "Overview");
  const undo = await edit("app/Dockerfile", failingStep);
  await sees(page, failed);
  await sees(page, "RUN failed with exit code 3");
  await press(page, "Launch MicroVM");
  await sees(page.getByRole("dialog"), `${failed} A launch gets the older version, 1.0.`);
  await page.getByRole("dialog").getByRole("link", { name: "See the build" }).click();
  await sees(page.getByRole("status", { name: "State" }), "Failed");
  await sees(page.getByRole("log"), "<b id=injected>");
  await ranNoMarkup(page);

  await page.getByRole("link", { name: "agent", exact: true }).click();
  await sees(page.getByRole("log"), "exit code 3");
  await undo();
  await row(page, /1\.0 Reused The files and settings are those of version 1\.0/).waitFor();
  await misses(page, failed);
  await sees(page.getByRole("log"), "No output");
  assert.equal(await page.locator("nav .count.bad").count(), 0);
}

async function givesTheReasonWithNoBuild(page) {
  await visit(page, "Overview");
  const undo = await edit("serverless.yml", (text) => `${text}    minimumMemory: lots\n`);
  await sees(page, "The latest edit is not in effect.");
  await sees(page.getByRole("alert"), /minimumMemory.*lots/);
  await undo();
  await misses(page, "The latest edit is not in effect.");

  await fs.rename(inProject("app/Dockerfile"), inProject("app/Renamed"));
  await sees(page.locator(".notice"), /no Dockerfile/);
  await fs.rename(inProject("app/Renamed"), inProject("app/Dockerfile"));
  await page.locator(".notice").waitFor({ state: "detached" });
}

async function givesTheReasonWithNoLogs(page) {
  await fs.cp(inProject("app"), inProject("quiet"), { recursive: true });
  await edit("quiet/Dockerfile", failingStep);
  const undo = await edit("serverless.yml", (text) => `${text}  quiet: { artifact: ./quiet, observability: { logs: { enabled: false } } }\n`);
  await sees(page, "The latest build of quiet failed. It has no version to launch.");
  await page.getByRole("link", { name: "See the build" }).click();
  await sees(page, "RUN failed with exit code 3");
  await sees(page.getByRole("log"), "Logs are not kept");
  await undo();
}

async function keepsTheLogsOfARemovedSandbox(page) {
  await visit(page, "Sandboxes");
  await misses(page, "quiet");
  const undo = await edit("serverless.yml", (text) => `${text}  brief: { artifact: ./app }\n`);
  await row(page, /brief.* 1\.0 Active/).waitFor();
  const removed = await launch(page, "brief");
  await request(page, removed, "/print?n=1&text=before+its+removal");
  await visit(page, "Sandboxes");
  await undo();
  await row(page, /brief/).waitFor({ state: "detached" });
  await show(page, `microvms/${removed}`);
  await send(page, "POST", "/print?n=1&text=after+its+removal");
  await sees(page.getByRole("log"), "before its removal");
  await sees(page.getByRole("log"), "after its removal");
  await visit(page, "Logs");
  await sees(page.getByRole("log"), "after its removal");

  await visit(page, "Overview");
  const id = await launch(page, "agent");
  await send(page, "POST", "/print?n=1&text=from+the+first+run");
  await sees(page.getByRole("log"), "from the first run");
  return id;
}

async function showsTheLinesOfAnEarlierRun(page, id) {
  await page.goto(await step("restart"));
  await sees(page, "No MicroVM is running");
  await visit(page, "Logs");
  await page.getByRole("log").getByRole("link", { name: short(id) }).first().click();
  await sees(page, "Only its lines are kept");
  await sees(page.getByRole("log"), "from the first run");
  await show(page, "microvms/00000000");
  await sees(page, "No MicroVM has this id or name");
  await show(page, `microvms/${short(id)}`);
  await sees(page.getByRole("log"), "from the first run");
}
