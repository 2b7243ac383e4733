import type { Snapshot } from "../protocol.js";
import { time } from "../text.js";
import { drawChildren, show } from "./elements.js";

export function drawClients({ clients, state }: Snapshot): void {
  const known = state.name === "live" ? clients : "the bus is away";
  const all = typeof known === "string" ? [] : known;
  drawChildren(["clients", "client"], all, (row, { name, pid, uid, sinceMs }) => {
    const texts = [name, String(pid), String(uid), time(sinceMs)];
    Array.from(row.children).forEach((cell, index) => show(cell, texts[index] ?? ""));
  });
  show("clients-remark", typeof known === "string" ? `They are not known: ${known}.` : "");
}
