// What the worker asks of the gateway by plain requests, none of which the gateway logs.

import { FlowError, Status } from "fims-flow";
import type { ClientStats } from "./clients.js";

/** Longer than the gateway waits for the broker. */
const TIMEOUT_MS = 5000;

/** Beside the worker's own script, so that a proxy may serve the gateway under any path. */
export const BUS_URL = new URL("bus", self.location.href.replace(/^http/, "ws")).href;

/** Which of the two is away, if any. */
export async function absence(): Promise<"broker-away" | "gateway-away" | undefined> {
  const { status, text } = await get("health");
  if (status < 500) return undefined;
  return status === 503 && text.includes("broker") ? "broker-away" : "gateway-away";
}

export async function counters(token: string): Promise<ClientStats[]> {
  const { status, text } = await get("stats", { authorization: `Bearer ${token}` });
  if (status === 200) return (JSON.parse(text) as { clients: ClientStats[] }).clients;
  // What a proxy says is a whole page.
  const why = text.startsWith("the ") ? text.trim() : `the request got the status ${status}`;
  throw new FlowError("failed", why, { status: status < 500 ? Status.Forbidden : Status.Failed });
}

async function get(path: string, headers = {}): Promise<{ status: number; text: string }> {
  try {
    const response = await fetch(path, { headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
    return { status: response.status, text: await response.text() };
  } catch {
    return { status: 504, text: "the gateway does not answer" };
  }
}
