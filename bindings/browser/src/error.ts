import { Status } from "./generated/fims/flow/status.js";

/** What went wrong. Only `closed` ends a flow. */
export type FlowErrorKind =
  /** The peer responded with a status other than `Ok`. The message is its reason. */
  | "failed"
  /** No response came in time. The call may still be acted on. */
  | "timed-out"
  /** Too many calls are waiting already. Nothing was sent. */
  | "too-many-calls"
  /** The transport holds too much that has not left yet. Nothing was sent. */
  | "full"
  /** One buffer was skipped, or was not sent. */
  | "invalid"
  /** The sequence numbers show that `count` messages are missing here. */
  | "gap"
  /** A message was skipped, as its sequence number had been passed already. */
  | "repeat"
  /** The receive queue was full, and gave up `count` messages here. */
  | "overflow"
  /** The peer is out of reach, or has started afresh. Waiting calls fail with this. */
  | "unreachable"
  /** The transport has closed. Waiting calls fail with this. */
  | "closed";

/** Why no connection could be made. */
export type ConnectFailure =
  /** Nothing listens there, or it does not answer. */
  | "gateway-away"
  /** The broker cannot be reached, by the gateway or by the addon. */
  | "broker-away"
  /** `fims.node` is not installed, or cannot be loaded. */
  | "addon"
  /** The token is missing or wrong. */
  | "token"
  /** The gateway does not admit this page's origin, or this name for itself. */
  | "origin"
  /** The gateway has nothing at this path. */
  | "path"
  /** The gateway has as many peers as it allows. */
  | "too-many-peers"
  /** Something answers there, but the platform does not tell what it says. */
  | "unknown";

export class FlowError extends Error {
  override readonly name = "FlowError";
  /** For `failed`. It is `Status.TimedOut` for every time-out, whichever side noticed it. */
  readonly status: Status | undefined;
  /** For `gap` and `overflow`. */
  readonly count: bigint | undefined;
  /** For a connection that could not be made. */
  readonly reason: ConnectFailure | undefined;

  constructor(
    readonly kind: FlowErrorKind,
    message: string,
    details: { status?: Status; count?: bigint; reason?: ConnectFailure } = {},
  ) {
    super(message);
    this.status = details.status ?? (kind === "timed-out" ? Status.TimedOut : undefined);
    this.reason = details.reason;
    this.count = details.count;
  }
}

export function closed(): FlowError {
  return new FlowError("closed", "the transport has closed");
}
