export type { Body } from "./body.js";
export { Bus, type BusOptions } from "./bus.js";
export type { BusMessage, BusNotice, BusSubscription, NoticeReason } from "./bus-schema.js";
export type { BusState, LocalOptions } from "./route.js";
export type { Header, Response, Seq } from "./envelope.js";
export { type ConnectFailure, FlowError, type FlowErrorKind } from "./error.js";
export {
  Flow,
  type Delivery,
  type Limits,
  type Outgoing,
  type Received,
  type Responder,
} from "./flow.js";
export { Status } from "./generated/fims/flow/status.js";
export {
  fromB3,
  fromB3Headers,
  fromTraceparent,
  toB3,
  toB3Headers,
  toTraceparent,
  type Trace,
} from "./trace.js";
export { portTransport, workerTransport } from "./transports/port.js";
export type { Listener, Transport } from "./transports/transport.js";
export {
  type ConnectOptions,
  connectWebSocket,
  webSocketTransport,
} from "./transports/websocket.js";
export { receivePort, windowTransport } from "./transports/window.js";
