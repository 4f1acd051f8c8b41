import { stream } from "../api.js";

// mostBytes bounds an upload or a download, since the browser holds all of one.
export const mostBytes = 2 ** 30;

// download saves a reply under a name. Its type is never the guest's choice, so no browser shows it as a page.
export async function download(path, query, name, { signal, progress } = {}) {
  let size = 0;
  const counted = new TransformStream({
    transform(chunk, next) {
      size += chunk.length;
      progress?.(size);
      if (size > mostBytes) next.error();
      else next.enqueue(chunk);
    },
  });
  const body = (await stream(path, query, signal)).pipeThrough(counted);
  const blob = await new Response(body, { headers: { "Content-Type": "application/octet-stream" } }).blob().catch(() => {
    throw size > mostBytes ? tooLarge() : new Error("It broke off, and nothing was saved. Try again.");
  });
  const href = URL.createObjectURL(blob);
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export const tooLarge = () => new Error("The dashboard moves at most 1 GiB at a time. For more, use `sandpit cp` or `sandpit logs`.");
