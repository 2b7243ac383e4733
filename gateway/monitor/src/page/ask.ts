import { Bus, workerTransport } from "fims-flow";
import type { Methods } from "../protocol.js";

/** Longer than any wait of the worker's own. */
const TIMEOUT_MS = 10_000;

const thread = new Worker("worker.js", { type: "module" });
const worker = new Bus(workerTransport(thread));

// A browser may freeze a page that was left, for its Back button. That would stay on the bus, and lag.
addEventListener("pagehide", () => thread.terminate());
addEventListener("pageshow", ({ persisted }) => {
  if (persisted) location.reload();
});

/** Calls the worker. */
export async function ask<Name extends keyof Methods>(
  name: Name,
  argument: Methods[Name][0],
): Promise<Methods[Name][1]> {
  const answer = await worker.request(name, "", JSON.stringify(argument), TIMEOUT_MS);
  return answer.json() as Methods[Name][1];
}
