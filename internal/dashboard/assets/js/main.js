import { offerToken } from "./api.js";
import { app, route } from "./app.js";
import { patch } from "./dom.js";
import { onKey } from "./keyboard.js";
import { follow, refresh } from "./live.js";
import { gate } from "./parts/gate.js";
import { shell } from "./parts/shell.js";
import { viewOf } from "./views/index.js";

app.draw = () => {
  patch(document.getElementById("app"), [app.state ? shell() : gate()]);
  const firing = app.state?.alarms.filter((alarm) => alarm.state === "ALARM").length;
  document.title = `${firing ? `(${firing}) ` : ""}${app.state ? `${app.view.title} · ` : ""}sandpit`;
};

// The printed address has the token in its fragment. It is taken out of the address bar at once.
async function takeToken() {
  const token = location.hash.match(/^#token=(\w+)/)?.[1];
  if (token) {
    history.replaceState(null, "", location.pathname);
    await offerToken(token);
    refresh();
  }
}

function navigate() {
  app.view?.close?.();
  Object.assign(app, { view: viewOf(route()), notice: {}, dialog: null });
  app.draw();
  if (app.state) app.view.load?.();
}

window.addEventListener("hashchange", () => {
  takeToken();
  if (app.view?.stays?.(route())) return;
  navigate();
  window.scrollTo(0, 0);
  document.querySelector("h1")?.focus();
});
document.addEventListener("keydown", onKey);
await takeToken();
navigate();
follow(navigate);
