// Keeps the page up to date. The server holds each question until something changes, or for a moment.

import { get, hasCredential, Refusal } from "./api.js";
import { app, reached } from "./app.js";

const busiest = 300;
const longestRetry = 3000;
let wake = () => {};

// refresh cuts short any pause.
export const refresh = () => wake();

const pause = (millis) =>
  new Promise((resolve) => {
    wake = resolve;
    setTimeout(resolve, millis);
  });

// follow calls startAfresh when the viewer changes, so that nothing of the last one's stays on the page.
export async function follow(startAfresh) {
  document.addEventListener("visibilitychange", refresh);
  window.addEventListener("storage", refresh); // another tab has signed in or out
  for (let failures = 0; ; ) {
    try {
      const current = app.state && !app.lost;
      const state = await get("state", current ? { wait: 1 } : {});
      reached();
      const sameViewer = app.state?.viewer.key === state.viewer.key;
      Object.assign(app, { state, needs: "", rejected: false, lost: "" });
      failures = 0;
      if (!sameViewer) startAfresh();
      app.draw();
      app.view.load?.();
    } catch (error) {
      failures++;
      if (error instanceof Refusal && error.needs) {
        reached();
        app.view.close?.();
        Object.assign(app, { state: null, dialog: null, lost: "", needs: error.needs, rejected: hasCredential() });
      } else {
        app.lost = error.message;
      }
      app.draw();
    }
    await pause(document.hidden ? 15_000 : Math.min(busiest * 2 ** failures, longestRetry));
  }
}
