// Holds the WebSocket and tallies the traffic, so that a busy bus never slows the page. To the page
// it looks like a gateway with two methods of its own.

import { Builder } from "flatbuffers";

import * as schema from "../src/bus-schema.js";
import { Bus, connectWebSocket, Flow, FlowError, Status, workerTransport } from "../src/index.js";
import type { BusMessage, Delivery, Responder } from "../src/index.js";
import { clientsIn, PRESENCE_URI } from "./clients.js";
import { type Snapshot, Traffic } from "./traffic.js";

const RETRY_MS = 1000;
const CLIENTS_REFRESH_MS = 1000;

const traffic = new Traffic(Date.now());
const losses = { shed: 0, lastNotice: "" };
let token = "";
let bus: Bus | undefined;
let clients: Snapshot["clients"] = [];

async function listen(): Promise<void> {
  const url = new URL("bus", self.location.href.replace(/^http/, "ws")).href;
  const connected = new Bus(await connectWebSocket(url, { token }));
  try {
    // An older broker has no last values.
    await connected
      .subscribe([{ uri: "/", passive: true, lastValues: true }])
      .catch(() => connected.subscribe([{ uri: "/", passive: true }]));
    bus = connected;
    for await (const next of connected) {
      if (next.kind === "notice") {
        losses.shed += Number(next.shed);
        losses.lastNotice = next.text;
      } else {
        traffic.note(next, Date.now());
        next.reply?.();
      }
    }
  } finally {
    bus = undefined;
    connected.close();
  }
}

async function keepListening(): Promise<never> {
  for (;;) {
    // The page shows that there is no connection, and a browser tells no more than that.
    await listen().catch(() => undefined);
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}

/** Reading the whole list each time keeps it right through gaps and restarts of the broker. */
async function keepListingClients(): Promise<never> {
  for (;;) {
    try {
      clients = clientsIn((await bus?.lastValues([PRESENCE_URI])) ?? [], Date.now());
    } catch (error) {
      clients = (error as Error).message;
    }
    await new Promise((resolve) => setTimeout(resolve, CLIENTS_REFRESH_MS));
  }
}

async function answer({ method, uri, body }: BusMessage): Promise<schema.Body> {
  if (method === "monitor:token") {
    token = new TextDecoder().decode(body);
    return "";
  }
  if (method === "monitor:snapshot") {
    const [rows, detail] = [traffic.rows(Date.now()), traffic.detail(uri)];
    return JSON.stringify({
      isConnected: bus !== undefined,
      ...losses,
      rows,
      detail,
      clients,
    } satisfies Snapshot);
  }
  if (!bus) throw new FlowError("unreachable", "there is no connection to the gateway");
  return (await bus.request(method, uri, body)).body;
}

async function respond(delivery: Delivery, responder: Responder): Promise<void> {
  try {
    const body = await answer(schema.read(delivery) as BusMessage);
    responder.respond(schema.message(new Builder(), "set", "", body));
  } catch (error) {
    const { status = Status.Failed, message } = error as FlowError;
    responder.conclude(status, message);
  }
}

async function servePage(): Promise<void> {
  for await (const received of new Flow(workerTransport(self))) {
    if (received.form === "message" && received.responder)
      void respond(received, received.responder);
  }
}

void servePage();
void keepListening();
void keepListingClients();
