import { connect } from "../api.js";
import { app } from "../app.js";
import { h } from "../dom.js";
import { hasEnded } from "./actions.js";
import { select } from "./forms.js";
import { card, prose } from "./widgets.js";

const protocol = "sandpit-terminal";
// The server takes so many frames of input before it has acknowledged one.
const frameBytes = 32 << 10;
const framesAhead = 4;
const refused = "The terminal could not connect. If there is a proxy in front of the server, it must pass WebSockets on.";
const hint = "The shell ends when you leave this MicroVM's page. Ctrl+Shift+V pastes, and Ctrl+] moves the focus out.";
const users = [["", "App's user"], ["root", "root"]];
const theme = { background: "#131416", foreground: "#e7e6e3", cursor: "#d9a04a", selectionBackground: "#3d4d69" };

// terminalPanel runs a shell in a MicroVM, until it is closed.
export function terminalPanel(id) {
  let terminal = null;
  let screen = null;
  let socket = null;
  let root = "";
  let status = { tone: "off", title: "Not connected" };
  let closed = false;
  let unsent = new Uint8Array();
  let unacknowledged = 0;

  function report(tone, title, reason) {
    status = { tone, title, reason };
    app.draw();
  }

  function send(data) {
    if (socket?.readyState === WebSocket.OPEN) socket.send(data);
  }

  function type(bytes) {
    const all = new Uint8Array(unsent.length + bytes.length);
    all.set(unsent);
    all.set(bytes, unsent.length);
    unsent = all;
    sendKeys();
  }

  function sendKeys() {
    for (; unsent.length > 0 && unacknowledged < framesAhead && socket?.readyState === WebSocket.OPEN; unacknowledged++) {
      socket.send(unsent.subarray(0, frameBytes));
      unsent = unsent.subarray(frameBytes);
    }
  }

  const sendSize = ({ cols, rows }) => send(JSON.stringify({ type: "resize", columns: cols, rows }));

  // The library is large, so it is fetched only for a terminal.
  async function create() {
    const [{ Terminal }, { FitAddon }] = await Promise.all([import("../../xterm/xterm.mjs"), import("../../xterm/addon-fit.mjs")]);
    const made = new Terminal({
      theme, fontSize: 13, scrollback: 5000, minimumContrastRatio: 4.5,
      fontFamily: getComputedStyle(screen).getPropertyValue("--mono"),
      linkHandler: { activate() {} }, // a guest's links stay text
    });
    const fit = new FitAddon();
    made.loadAddon(fit);
    made.open(screen);
    fit.fit();
    new ResizeObserver(() => screen.checkVisibility() && fit.fit()).observe(screen);
    made.onData((text) => type(new TextEncoder().encode(text)));
    made.onBinary((text) => type(Uint8Array.from(text, (byte) => byte.charCodeAt(0))));
    made.onResize(sendSize);
    let leaving = false;
    made.attachCustomKeyEventHandler(({ type, ctrlKey, key }) => {
      // The focus moves only as the key comes up, or xterm.js would take it for still held.
      if (leaving && type === "keyup") document.querySelector("[role=tab][aria-selected=true]").focus();
      leaving = type !== "keyup" && ctrlKey && key === "]";
      return !(ctrlKey && (key === "]" || (key === "c" && made.hasSelection())));
    });
    return made;
  }

  async function open() {
    if (status.tone === "warn" && !socket) return; // the library is on its way
    hangUp();
    report("warn", "Connecting…");
    terminal ??= await create().catch(() => null);
    if (closed) return terminal?.dispose();
    if (!terminal) return report("bad", "Not connected", "The terminal could not be loaded. Reload the page.");
    [unsent, unacknowledged] = [new Uint8Array(), 0];
    terminal.reset();
    terminal.focus();
    socket = connect(`microvms/${id}/terminal`, { columns: terminal.cols, rows: terminal.rows, root }, protocol);
    socket.onmessage = receive;
    socket.onclose = () => end(status.tone === "good" ? "The connection was lost, and the shell with it." : refused);
  }

  function receive({ data, target }) {
    // The server waits for these answers, so a flood of output cannot outrun the page.
    if (typeof data !== "string") return terminal.write(new Uint8Array(data), () => target === socket && send('{"type":"ack"}'));
    const message = JSON.parse(data);
    if (message.type === "ended") return end(message.reason);
    if (message.type === "ack") unacknowledged--;
    sendKeys();
    if (message.type !== "opened") return;
    sendSize(terminal);
    report("good", "Connected");
  }

  function hangUp() {
    if (socket) Object.assign(socket, { onmessage: null, onclose: null }).close();
    socket = null;
  }

  function end(reason) {
    hangUp();
    report("off", "Ended", reason);
  }

  function chooseUser(user) {
    root = user;
    open();
  }

  function render(vm) {
    const suspended = vm.state.startsWith("SUSPEND");
    const paused = socket && suspended;
    const advice = !vm.autoResumes ? "Resume it to go on" : socket ? "Type to resume it" : "A new shell resumes it";
    const note = suspended ? `The MicroVM is suspended. ${advice}.` : (status.reason ?? (hasEnded(vm) ? "The MicroVM has ended." : hint));
    return card("Terminal",
      [
        h("span.badge", { class: paused ? "calm" : status.tone, role: "status", "aria-label": "Connection" }, paused ? "Paused" : status.title),
        !hasEnded(vm) && [select({ "aria-label": "User" }, users, root, chooseUser), h("button", { onclick: open }, "New shell")],
      ],
      h("div.screen", h("div", { foreign: true, drawn: (element) => (screen = element) })),
      h("p.footnote.guest", { role: "status" }, prose(note)));
  }

  // shown starts the first shell, unless that would wake the MicroVM.
  function shown(vm) {
    if (terminal) terminal.focus();
    else if (vm.state === "RUNNING" || vm.state === "PENDING") open();
  }

  function close() {
    closed = true;
    hangUp();
    terminal?.dispose();
    terminal = null;
  }

  return { render, shown, close };
}
