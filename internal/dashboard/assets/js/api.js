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

// Refusal is the server's answer.
export class Refusal extends Error {
  constructor(status, { message, needs }) {
    super(message);
    Object.assign(this, { status, needs });
  }
}

export class Unreachable extends Error {
  message = "The server cannot be reached.";
}

function unreachable() {
  throw new Unreachable();
}

// address leaves out what is empty, and repeats a name for each item of a list.
function address(path, query = {}) {
  const pairs = Object.entries(query).flatMap(([name, values]) => [values].flat().map((value) => [name, value]));
  return `api/${path}?${new URLSearchParams(pairs.filter(([, value]) => value))}`;
}

const authorization = (bearer = credential()) => `Bearer ${encodeURIComponent(bearer)}`;

async function send(url, options, bearer) {
  const response = await fetch(url, { ...options, headers: { Authorization: authorization(bearer) } }).catch(unreachable);
  if (!response.ok) throw new Refusal(response.status, await response.json().catch(unreachable));
  return response;
}

const call = async (...request) => (await send(...request)).json().catch(unreachable);

// offerToken keeps a credential that works from being replaced by one that does not, as another site's link could try.
export async function offerToken(token) {
  if (!hasCredential() || (await call("api/state", {}, token).catch(() => false))) setCredential(token);
}

export const get = (path, query, millis = timeout) => call(address(path, query), { signal: AbortSignal.timeout(millis) });
export const post = (path, body = {}) => call(`api/${path}`, { method: "POST", body: JSON.stringify(body) });

// put uses XMLHttpRequest, since fetch does not tell how much it has sent.
export function put(path, query, body, { signal, progress }) {
  return new Promise((resolve, reject) => {
    const request = Object.assign(new XMLHttpRequest(), { responseType: "json" });
    request.open("PUT", address(path, query));
    request.setRequestHeader("Authorization", authorization());
    request.upload.onprogress = ({ loaded }) => progress(loaded);
    request.onloadend = () => {
      if (request.status === 200) resolve();
      else reject(request.response ? new Refusal(request.status, request.response) : new Unreachable());
    };
    signal.throwIfAborted();
    signal.onabort = () => request.abort();
    request.send(body);
  });
}

// stream returns a reply's body, unread.
export const stream = async (path, query, signal) => (await send(address(path, query), { signal })).body;

// connect opens a WebSocket. Its list of protocols is the only header that a page can set.
export function connect(path, query, protocol) {
  const url = new URL(address(path, query), location.href);
  url.protocol = url.protocol.replace("http", "ws");
  return Object.assign(new WebSocket(url, [protocol, `bearer.${encodeURIComponent(credential())}`]), { binaryType: "arraybuffer" });
}
