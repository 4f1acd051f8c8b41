const rounded = (n) => (n < 10 ? Math.round(n * 10) / 10 : Math.round(n));

export function bytes(n) {
  if (n == null) return "–";
  const power = Math.min(Math.floor(Math.log2(n || 1) / 10), 4);
  return `${rounded(n / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export const millis = (n) => (n < 1000 ? `${rounded(n)} ms` : `${rounded(n / 1000)} s`);

export const count = (n) => n.toLocaleString("en", { notation: n < 10_000 ? "standard" : "compact" });

export const exact = (n) => n.toLocaleString("en");

export const plural = (n, noun) => `${exact(n)} ${noun}${n === 1 ? "" : "s"}`;

// span gives the two largest units, such as "3m 20s".
export function span(milliseconds) {
  const s = Math.max(0, Math.floor(milliseconds / 1000));
  const parts = [[Math.floor(s / 86400), "d"], [Math.floor(s / 3600) % 24, "h"], [Math.floor(s / 60) % 60, "m"], [s % 60, "s"]];
  const first = parts.findIndex(([n]) => n > 0);
  return first < 0 ? "0s" : parts.slice(first, first + 2).filter(([n]) => n > 0).map((part) => part.join("")).join(" ");
}

const two = (n) => String(n).padStart(2, "0");

// clock is in the browser's zone, and has the date unless that is today's.
export function clock(time, precision = "seconds") {
  const d = new Date(time);
  const day = d.toDateString() === new Date().toDateString() ? "" : `${d.toLocaleDateString("en", { month: "short", day: "numeric" })} `;
  const seconds = `:${two(d.getSeconds())}`;
  const rest = { minutes: "", seconds, millis: `${seconds}.${String(d.getMilliseconds()).padStart(3, "0")}` }[precision];
  return `${day}${two(d.getHours())}:${two(d.getMinutes())}${rest}`;
}

// localTime is the value of a datetime-local field, and is empty for what is no time.
export function localTime(time) {
  const d = new Date(time);
  return isNaN(d) ? "" : new Date(d - d.getTimezoneOffset() * 60_000).toISOString().slice(0, 19);
}

// shortID is as `sandpit dev` prints it, and as commands take it.
export const shortID = (id) => id.replace("microvm-", "").slice(0, 8);
