import type { Status } from "./generated/fims/flow/status.js";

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

export class FlowError extends Error {
  override readonly name = "FlowError";
  /** For `failed`. */
  readonly status: Status | undefined;
  /** For `gap` and `overflow`. */
  readonly count: bigint | undefined;

  constructor(
    readonly kind: FlowErrorKind,
    message: string,
    details: { status?: Status; count?: bigint } = {},
  ) {
    super(message);
    this.status = details.status;
    this.count = details.count;
  }
}

export function closed(): FlowError {
  return new FlowError("closed", "the transport has closed");
}
