// Trace context, and its two usual notations. Both allow lower case only.

/** A message's place in a distributed trace. */
export interface Trace {
  /** 32 hex digits, the same throughout the trace. */
  traceId: string;
  /** 16 hex digits, for this step. */
  spanId: string;
  /** The step that caused it. */
  parentId?: string | undefined;
  sampled: boolean;
}

const B3_HEADERS = ["X-B3-TraceId", "X-B3-SpanId", "X-B3-Sampled", "X-B3-ParentSpanId"];

/** Reads a W3C `traceparent`. Its "parent id" is the span that sent it, and becomes `spanId`. */
export function fromTraceparent(text: string): Trace | undefined {
  const [version = "", traceId = "", spanId = "", flags = "", ...rest] = text.trim().split("-");
  if (!isHex(version, 2) || version === "ff" || (version === "00" && rest.length > 0))
    return undefined;
  if (!isId(traceId, 32) || !isId(spanId, 16) || !isHex(flags, 2)) return undefined;
  return { traceId, spanId, parentId: undefined, sampled: parseInt(flags, 16) % 2 === 1 };
}

/** As a W3C `traceparent`, which has no place for `parentId`. */
export function toTraceparent({ traceId, spanId, sampled }: Trace): string {
  return `00-${traceId}-${spanId}-${sampled ? "01" : "00"}`;
}

/** Reads Zipkin's single `b3` header. Debug counts as sampled, and no decision as not. */
export function fromB3(text: string): Trace | undefined {
  const parts = text.trim().split("-");
  return parts.length > B3_HEADERS.length ? undefined : fromB3Parts(parts);
}

/** As Zipkin's single `b3` header. */
export function toB3(trace: Trace): string {
  return Object.values(toB3Headers(trace)).join("-");
}

/** Reads Zipkin's `X-B3-…` headers, such as from a `Headers`. */
export function fromB3Headers(headers: {
  get(name: string): string | null | undefined;
}): Trace | undefined {
  const trace = fromB3Parts(B3_HEADERS.map((name) => headers.get(name)?.trim()));
  return trace && { ...trace, sampled: trace.sampled || headers.get("X-B3-Flags") === "1" };
}

/** As Zipkin's `X-B3-…` headers. */
export function toB3Headers({ traceId, spanId, parentId, sampled }: Trace): Record<string, string> {
  const values = [traceId.replace(/^0{16}/, ""), spanId, sampled ? "1" : "0", parentId];
  return Object.fromEntries(
    B3_HEADERS.flatMap((name, index) => (values[index] ? [[name, values[index]]] : [])),
  );
}

function fromB3Parts(parts: (string | undefined)[]): Trace | undefined {
  const [traceId = "", spanId = "", decision = "0", parentId] = parts;
  const sampled = ["1", "d", "true"].includes(decision);
  if (!sampled && !["0", "false"].includes(decision)) return undefined;
  if (!(isId(traceId, 32) || isId(traceId, 16)) || !isId(spanId, 16)) return undefined;
  if (parentId !== undefined && !isHex(parentId, 16)) return undefined;
  return {
    traceId: traceId.padStart(32, "0"),
    spanId,
    parentId: parentId && isId(parentId, 16) ? parentId : undefined,
    sampled,
  };
}

function isHex(text: string, digits: number): boolean {
  return text.length === digits && /^[0-9a-f]+$/.test(text);
}

function isId(text: string, digits: number): boolean {
  return isHex(text, digits) && /[^0]/.test(text);
}
