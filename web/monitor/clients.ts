// Who is connected to the broker, from the last values of its presence. No I/O.

import type { BusMessage } from "../src/index.js";

export const PRESENCE_URI = "/_bus/clients";

export interface Client {
  name: string;
  pid: number;
  uid: number;
  sinceMs: number;
}

/** In the order of their names. */
export function clientsIn(ups: readonly BusMessage[], nowMs: number): Client[] {
  return ups.map(({ body, ageMs = 0 }) => {
    const { name, pid, uid } = JSON.parse(new TextDecoder().decode(body)) as Client;
    return { name, pid, uid, sinceMs: nowMs - ageMs };
  });
}
