// What all parts of the page share.

import { Refusal, Unreachable } from "./api.js";

export const app = {
  // state is the server's latest, or null before the first.
  state: null,
  // needs is "token" or "key" while a credential is wanted, and rejected says that one was tried.
  needs: "",
  rejected: false,
  // lost says why the state is out of date, if it is.
  lost: "",
  // notice has the outcome of the latest action: its error, or the news of its success.
  notice: {},
  dialog: null,
  view: null,
  // Set by main.js.
  draw() {},
};

export function show(dialog) {
  app.dialog = dialog;
  app.draw();
}

// outages are the errors that say only that the server was not reached, each with its time.
const outages = new Map();
const outageShown = 5000;

// fail gives something an error to show, or with none clears it.
export function fail(holder, error, context = "") {
  holder.error = error ? context + error.message : "";
  if (error instanceof Unreachable) outages.set(holder, Date.now());
  else outages.delete(holder);
}

// reached takes those errors back. After a break too short to be noticed otherwise, it leaves time to read them.
export function reached() {
  for (const [holder, time] of outages) if (app.lost || Date.now() - time > outageShown) fail(holder, null);
}

const newsShown = 15_000;

export function announce(news) {
  const notice = (app.notice = { news });
  setTimeout(() => (notice.news = null), newsShown);
  app.draw();
}

export function complain(context, error) {
  fail((app.notice = {}), error, context);
  app.draw();
}

export const sandboxOf = (arn) => app.state.sandboxes.find((sandbox) => sandbox.arn === arn);

// nameOf also names a sandbox that has been removed.
export const nameOf = (arn) => sandboxOf(arn)?.name ?? arn.split(":").at(-1);

// since is by the server's clock, in milliseconds.
export const since = (time, until = app.state.now) => new Date(until) - new Date(time);

// link returns an address within the page, such as #/logs?image=….
export function link(path, query = {}) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value)).toString();
  return `#/${path}${given && "?"}${given}`;
}

export function route() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split("?");
  const [name, id] = path.split("/");
  return { name, id, query: Object.fromEntries(new URLSearchParams(query)) };
}

// remember puts a view's choices in the address, so that a reload or a link keeps them.
export function remember(query, id = route().id) {
  history.replaceState(null, "", link([route().name, id].filter(Boolean).join("/"), query));
}

// advance is remember for a choice that the Back button should undo.
export function advance(query) {
  history.pushState(null, "", location.hash);
  remember(query);
}

// resource holds the latest answer to a question. take, if it is given, makes the value of each answer.
export function resource(ask, take = (answer) => answer) {
  let asked = 0;
  let pending = null;
  let answeredAt = 0;
  async function load(turn) {
    const { answer, error } = await ask().then((answer) => ({ answer }), (error) => ({ error }));
    if (turn !== asked) return;
    [pending, answeredAt] = [null, Date.now()];
    fail(held, error);
    if (!error) held.value = take(answer);
    else if (error instanceof Refusal && error.status < 429) held.value = null; // it is gone, or was never there
    app.draw();
  }
  const held = {
    value: null,
    error: "",
    // reload is for a question that has changed.
    reload: () => (pending = load(++asked)),
    // load asks again, unless it is asking now, or was answered less than maxAge ago.
    load: (maxAge = 0) => pending ?? (Date.now() - answeredAt < maxAge ? null : held.reload()),
  };
  return held;
}
