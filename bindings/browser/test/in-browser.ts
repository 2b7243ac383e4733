// Runs in the test page, in its iframes and in its workers.

import * as fims from "../src/index.js";
import { bridge, readSetpoint, setpoint, suite } from "./suite.js";

const { Flow, portTransport, receivePort, windowTransport, workerTransport } = fims;

/** The same server under another name is another origin. */
const otherOrigin = location.origin.replace("127.0.0.1", "localhost");

function frame(query) {
  const iframe = document.body.appendChild(document.createElement("iframe"));
  iframe.src = `${otherOrigin}/?${new URLSearchParams({ parent: location.origin, ...query })}`;
  return iframe;
}

// The far end of each is bridged to a port, which leads back to the test.
const pairs = {
  async "an iframe"() {
    const peer = frame({ role: "bridge" }).contentWindow;
    return [
      windowTransport(peer, otherOrigin),
      portTransport(await receivePort(peer, otherOrigin)),
    ];
  },
  async "a MessagePort"() {
    const { port1, port2 } = new MessageChannel();
    return [portTransport(port1), portTransport(port2)];
  },
  async "a Worker"() {
    const [worker, { port1, port2 }] = [new Worker("in-browser.js"), new MessageChannel()];
    worker.postMessage("port", [port2]);
    return [workerTransport(worker), portTransport(port1)];
  },
  async "a WebSocket"() {
    const url = `ws://${location.host}/${crypto.randomUUID()}`;
    return [await fims.connectWebSocket(url), await fims.connectWebSocket(url)];
  },
};

async function double(flow) {
  for await (const call of flow)
    call.responder?.respond(setpoint(location.hostname, 2 * readSetpoint(call).kw()));
}

const query = new URLSearchParams(location.search);
if (typeof window === "undefined") {
  self.addEventListener(
    "message",
    ({ ports }) => bridge(workerTransport(self), portTransport(ports[0])),
    { once: true },
  );
} else if (query.get("role") === "bridge") {
  const { port1, port2 } = new MessageChannel();
  bridge(windowTransport(parent, query.get("parent")), portTransport(port1));
  parent.postMessage("port", query.get("parent"), [port2]);
} else if (query.get("role") === "double") {
  double(new Flow(windowTransport(parent, query.get("parent"))));
} else {
  Object.assign(window, { fims, suite, pairs, frame, otherOrigin, setpoint, readSetpoint });
}
