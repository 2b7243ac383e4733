import { Bus, workerTransport } from "fims-flow";
import type { Methods } from "../protocol.js";

/** Longer than any wait of the worker's own. */
const TIMEOUT_MS = 10_000;

const worker = new Bus(workerTransport(new Worker("worker.js", { type: "module" })));

/** Calls the worker. */
export async function ask<Name extends keyof Methods>(
  name: Name,
  argument: Methods[Name][0],
): Promise<Methods[Name][1]> {
  const answer = await worker.request(name, "", JSON.stringify(argument), TIMEOUT_MS);
  return answer.json() as Methods[Name][1];
}
