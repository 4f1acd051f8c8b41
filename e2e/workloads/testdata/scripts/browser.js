// Opens URL in Chromium, and then takes one command from each connection to PORT.
// It speaks the DevTools protocol over a pipe, as Playwright and Puppeteer do.
const { spawn } = require("node:child_process");
const { createHash } = require("node:crypto");
const net = require("node:net");

const [url, port] = process.argv.slice(2);
const flags = [
  "--headless", "--remote-debugging-pipe", "--user-data-dir=/tmp/profile", "--no-first-run", "--disable-gpu",
  "--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic",
  "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", // it would still look up its maker's hosts
  "--no-sandbox", // it runs as root
];
const chromium = spawn("chromium", flags, { stdio: ["ignore", "inherit", "inherit", "pipe", "pipe"] });
chromium.on("exit", (code, signal) => {
  throw new Error(`Chromium ended with ${signal ?? code}`);
});

const waiting = new Map(); // by a call's id, or an event's name
const receive = (key) => new Promise((resolve) => waiting.set(key, resolve));
let unread = "";
chromium.stdio[4].setEncoding("utf8").on("data", (text) => {
  const messages = (unread + text).split("\0");
  unread = messages.pop();
  for (const message of messages.map((json) => JSON.parse(json))) waiting.get(message.id ?? message.method)?.(message);
});

let lastID = 0;
let sessionId;
async function call(method, params) {
  chromium.stdio[3].write(JSON.stringify({ id: ++lastID, sessionId, method, params }) + "\0");
  const { result, error } = await receive(lastID);
  if (error) throw new Error(`${method}: ${error.message}`);
  return result;
}

const commands = {
  async click() {
    for (const type of ["mousePressed", "mouseReleased"]) {
      await call("Input.dispatchMouseEvent", { type, x: 50, y: 50, button: "left", clickCount: 1 });
    }
    return "clicked";
  },
  async evaluate(expression) {
    const { result } = await call("Runtime.evaluate", { expression, awaitPromise: true });
    return result.value ?? result.description;
  },
  async screenshot() {
    const { data } = await call("Page.captureScreenshot");
    return createHash("sha256").update(data).digest("hex");
  },
};

async function main() {
  const { targetId } = await call("Target.createTarget", { url: "about:blank" });
  ({ sessionId } = await call("Target.attachToTarget", { targetId, flatten: true }));
  await call("Page.enable");
  await Promise.all([receive("Page.loadEventFired"), call("Page.navigate", { url })]);

  const server = net.createServer((connection) => {
    connection.once("data", async (line) => {
      const [name, argument] = line.toString().trim().split(" ");
      connection.end(`${await commands[name](argument)}\n`);
    });
  });
  server.listen(port, "127.0.0.1");
}

main();
