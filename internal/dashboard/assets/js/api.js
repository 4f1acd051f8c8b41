// The credential is kept for this origin alone, port included, and goes out only in a header.
// A cookie would also reach guests' endpoints, which are on the same site.

const storageKey = "sandpit.credential";
const timeout = 10_000;
let unstored = "";

function credential() {
  try {
    return localStorage.getItem(storageKey) ?? unstored;
  } catch {
    return unstored;
  }
}

export function setCredential(value) {
  try {
    localStorage.setItem(storageKey, value);
  } catch {
    unstored = value; // storage is turned off, so it lasts until the page is closed
  }
}

export const hasCredential = () => credential() !== "";

// Refusal is the server's answer. Any other error means that it was not reached.
export class Refusal extends Error {
  constructor({ message, needs }) {
    super(message);
    this.needs = needs;
  }
}

async function call(path, options, bearer = credential()) {
  let response, body;
  try {
    response = await fetch(`api/${path}`, { ...options, headers: { Authorization: `Bearer ${encodeURIComponent(bearer)}` } });
    body = await response.json();
  } catch {
    throw new Error("The server cannot be reached.");
  }
  if (!response.ok) throw new Refusal(body);
  return body;
}

// offerToken keeps a credential that works from being replaced by one that does not, as another site's link could try.
export async function offerToken(token) {
  if (!hasCredential() || (await call("state", {}, token).catch(() => false))) setCredential(token);
}

export const get = (path, query = {}) => call(`${path}?${new URLSearchParams(query)}`, { signal: AbortSignal.timeout(timeout) });
export const post = (path, body = {}) => call(path, { method: "POST", body: JSON.stringify(body) });
