import { closeSync, openSync, readSync } from "node:fs";

// The kernel's generator is reseeded in each MicroVM. Math.random() and
// node:crypto keep their state in this process, and so in the snapshot.
function randomHex(size) {
  const bytes = Buffer.alloc(size);
  const device = openSync("/dev/urandom", "r");
  try {
    readSync(device, bytes);
  } finally {
    closeSync(device);
  }
  return bytes.toString("hex");
}

// Made at start-up, before the snapshot: every MicroVM has the same one.
export const snapshotId = randomHex(8);

// Made in the run hook, after the restore: each MicroVM has its own.
export function newIdentity({ microvmId, runHookPayload = "" }) {
  return { microvmId, payload: runHookPayload, nonce: randomHex(16) };
}
