// Who is connected to the broker, from the last values of its presence. No I/O.

import type { BusMessage } from "fims-flow";
import { asName } from "./text.js";

export const PRESENCE_URI = "/_bus/clients";

export interface Client {
  name: string;
  pid: number;
  uid: number;
  sinceMs: number;
}

/** In the order of their names. */
export function clientsIn(ups: readonly BusMessage[], nowMs: number): Client[] {
  return ups.map((up) => {
    const { name, pid, uid } = up.json() as Client;
    return { name: asName(name), pid, uid, sinceMs: nowMs - (up.ageMs ?? 0) };
  });
}
