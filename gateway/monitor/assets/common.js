// Written by scripts/generate.

// ../../bindings/browser/src/error.ts
var FlowError = class extends Error {
  constructor(kind, message2, details = {}) {
    super(message2);
    this.kind = kind;
    this.status = details.status ?? (kind === "timed-out" ? 5 /* TimedOut */ : void 0);
    this.reason = details.reason;
    this.count = details.count;
  }
  kind;
  name = "FlowError";
  /** For `failed`. It is `Status.TimedOut` for every time-out, whichever side noticed it. */
  status;
  /** For `gap` and `overflow`. */
  count;
  /** For a connection that could not be made. */
  reason;
};
function closed() {
  return new FlowError("closed", "the transport has closed");
}

// ../../bindings/browser/src/body.ts
var utf8 = new TextDecoder("utf-8", { fatal: true });
function encode(body) {
  if (typeof body === "string") return new TextEncoder().encode(body);
  const kind = kindOf(body);
  if (kind === "ArrayBuffer") return new Uint8Array(body);
  if (kind === "Uint8Array" || kind === "DataView") {
    const { buffer, byteOffset, byteLength } = body;
    return new Uint8Array(buffer, byteOffset, byteLength);
  }
  try {
    return new TextEncoder().encode(JSON.stringify(body, refuseLosses));
  } catch (error) {
    throw new FlowError("invalid", `the body cannot be sent as JSON: ${error.message}`);
  }
}
function withReaders(message2) {
  const read3 = (form, parse) => {
    try {
      return parse(utf8.decode(message2.body));
    } catch {
      throw new FlowError("invalid", `the body for ${JSON.stringify(message2.uri)} is not ${form}`);
    }
  };
  return Object.defineProperties(message2, {
    text: { value: () => read3("UTF-8", String) },
    json: { value: () => read3("JSON", JSON.parse) }
  });
}
function refuseLosses(key, value) {
  const kind = kindOf(ArrayBuffer.isView(this[key]) ? this[key] : value);
  if (typeof value === "number" && !Number.isFinite(value)) throw new Error(`it holds ${value}`);
  const isLeftOut = value === void 0 && !Array.isArray(this);
  if (isLeftOut || ["Object", "Array", "String", "Number", "Boolean", "Null"].includes(kind))
    return value;
  throw new Error(`it holds a value of the type ${kind}`);
}
function kindOf(value) {
  return Object.prototype.toString.call(value).slice("[object ".length, -1);
}

// ../../bindings/browser/src/generated/fims/bus/bus.ts
import * as flatbuffers7 from "./flatbuffers.js";

// ../../bindings/browser/src/generated/fims/bus/message.ts
import * as flatbuffers from "./flatbuffers.js";
var Message = class _Message {
  bb = null;
  bb_pos = 0;
  __init(i, bb) {
    this.bb_pos = i;
    this.bb = bb;
    return this;
  }
  static getRootAsMessage(bb, obj) {
    return (obj || new _Message()).__init(bb.readInt32(bb.position()) + bb.position(), bb);
  }
  static getSizePrefixedRootAsMessage(bb, obj) {
    bb.setPosition(bb.position() + flatbuffers.SIZE_PREFIX_LENGTH);
    return (obj || new _Message()).__init(bb.readInt32(bb.position()) + bb.position(), bb);
  }
  method(optionalEncoding) {
    const offset = this.bb.__offset(this.bb_pos, 4);
    return offset ? this.bb.__string(this.bb_pos + offset, optionalEncoding) : null;
  }
  uri(optionalEncoding) {
    const offset = this.bb.__offset(this.bb_pos, 6);
    return offset ? this.bb.__string(this.bb_pos + offset, optionalEncoding) : null;
  }
  body(index) {
    const offset = this.bb.__offset(this.bb_pos, 8);
    return offset ? this.bb.readUint8(this.bb.__vector(this.bb_pos + offset) + index) : 0;
  }
  bodyLength() {
    const offset = this.bb.__offset(this.bb_pos, 8);
    return offset ? this.bb.__vector_len(this.bb_pos + offset) : 0;
  }
  bodyArray() {
    const offset = this.bb.__offset(this.bb_pos, 8);
    return offset ? new Uint8Array(this.bb.bytes().buffer, this.bb.bytes().byteOffset + this.bb.__vector(this.bb_pos + offset), this.bb.__vector_len(this.bb_pos + offset)) : null;
  }
  processName(optionalEncoding) {
    const offset = this.bb.__offset(this.bb_pos, 10);
    return offset ? this.bb.__string(this.bb_pos + offset, optionalEncoding) : null;
  }
  username(optionalEncoding) {
    const offset = this.bb.__offset(this.bb_pos, 12);
    return offset ? this.bb.__string(this.bb_pos + offset, optionalEncoding) : null;
  }
  /**
   * In a call to the gateway, its time-out: 0 means 5 s, and 60 s is the most. From the gateway, the
   * time left until the message must not be acted on: 0 means that it never expires.
   */
  timeoutMs() {
    const offset = this.bb.__offset(this.bb_pos, 14);
    return offset ? this.bb.readUint32(this.bb_pos + offset) : 0;
  }
  /**
   * Only on a last value: how long the broker had kept it.
   */
  ageMs() {
    const offset = this.bb.__offset(this.bb_pos, 16);
    return offset ? this.bb.readUint64(this.bb_pos + offset) : null;
  }
  /**
   * Only from the gateway, for a URI that is not UTF-8: its exact bytes.
   */
  uriBytes(index) {
    const offset = this.bb.__offset(this.bb_pos, 18);
    return offset ? this.bb.readUint8(this.bb.__vector(this.bb_pos + offset) + index) : 0;
  }
  uriBytesLength() {
    const offset = this.bb.__offset(this.bb_pos, 18);
    return offset ? this.bb.__vector_len(this.bb_pos + offset) : 0;
  }
  uriBytesArray() {
    const offset = this.bb.__offset(this.bb_pos, 18);
    return offset ? new Uint8Array(this.bb.bytes().buffer, this.bb.bytes().byteOffset + this.bb.__vector(this.bb_pos + offset), this.bb.__vector_len(this.bb_pos + offset)) : null;
  }
  static startMessage(builder) {
    builder.startObject(8);
  }
  static addMethod(builder, methodOffset) {
    builder.addFieldOffset(0, methodOffset, 0);
  }
  static addUri(builder, uriOffset) {
    builder.addFieldOffset(1, uriOffset, 0);
  }
  static addBody(builder, bodyOffset) {
    builder.addFieldOffset(2, bodyOffset, 0);
  }
  static createBodyVector(builder, data) {
    builder.startVector(1, data.length, 1);
    for (let i = data.length - 1; i >= 0; i--) {
      builder.addInt8(data[i]);
    }
    return builder.endVector();
  }
  static startBodyVector(builder, numElems) {
    builder.startVector(1, numElems, 1);
  }
  static addProcessName(builder, processNameOffset) {
    builder.addFieldOffset(3, processNameOffset, 0);
  }
  static addUsername(builder, usernameOffset) {
    builder.addFieldOffset(4, usernameOffset, 0);
  }
  static addTimeoutMs(builder, timeoutMs) {
    builder.addFieldInt32(5, timeoutMs, 0);
  }
  static addAgeMs(builder, ageMs) {
    builder.addFieldInt64(6, ageMs, null);
  }
  static addUriBytes(builder, uriBytesOffset) {
    builder.addFieldOffset(7, uriBytesOffset, 0);
  }
  static createUriBytesVector(builder, data) {
    builder.startVector(1, data.length, 1);
    for (let i = data.length - 1; i >= 0; i--) {
      builder.addInt8(data[i]);
    }
    return builder.endVector();
  }
  static startUriBytesVector(builder, numElems) {
    builder.startVector(1, numElems, 1);
  }
  static endMessage(builder) {
    const offset = builder.endObject();
    return offset;
  }
  static createMessage(builder, methodOffset, uriOffset, bodyOffset, processNameOffset, usernameOffset, timeoutMs, ageMs, uriBytesOffset) {
    _Message.startMessage(builder);
    _Message.addMethod(builder, methodOffset);
    _Message.addUri(builder, uriOffset);
    _Message.addBody(builder, bodyOffset);
    _Message.addProcessName(builder, processNameOffset);
    _Message.addUsername(builder, usernameOffset);
    _Message.addTimeoutMs(builder, timeoutMs);
    if (ageMs !== null)
      _Message.addAgeMs(builder, ageMs);
    _Message.addUriBytes(builder, uriBytesOffset);
    return _Message.endMessage(builder);
  }
};

// ../../bindings/browser/src/generated/fims/bus/subscription.ts
import * as flatbuffers2 from "./flatbuffers.js";
var Subscription = class _Subscription {
  bb = null;
  bb_pos = 0;
  __init(i, bb) {
    this.bb_pos = i;
    this.bb = bb;
    return this;
  }
  static getRootAsSubscription(bb, obj) {
    return (obj || new _Subscription()).__init(bb.readInt32(bb.position()) + bb.position(), bb);
  }
  static getSizePrefixedRootAsSubscription(bb, obj) {
    bb.setPosition(bb.position() + flatbuffers2.SIZE_PREFIX_LENGTH);
    return (obj || new _Subscription()).__init(bb.readInt32(bb.position()) + bb.position(), bb);
  }
  uri(optionalEncoding) {
    const offset = this.bb.__offset(this.bb_pos, 4);
    return offset ? this.bb.__string(this.bb_pos + offset, optionalEncoding) : null;
  }
  pubOnly() {
    const offset = this.bb.__offset(this.bb_pos, 6);
    return offset ? !!this.bb.readInt8(this.bb_pos + offset) : false;
  }
  /**
   * It does not count as a responder.
   */
  passive() {
    const offset = this.bb.__offset(this.bb_pos, 8);
    return offset ? !!this.bb.readInt8(this.bb_pos + offset) : false;
  }
  /**
   * The last values come ahead of the live messages.
   */
  lastValues() {
    const offset = this.bb.__offset(this.bb_pos, 10);
    return offset ? !!this.bb.readInt8(this.bb_pos + offset) : false;
  }
  group(optionalEncoding) {
    const offset = this.bb.__offset(this.bb_pos, 12);
    return offset ? this.bb.__string(this.bb_pos + offset, optionalEncoding) : null;
  }
  static startSubscription(builder) {
    builder.startObject(5);
  }
  static addUri(builder, uriOffset) {
    builder.addFieldOffset(0, uriOffset, 0);
  }
  static addPubOnly(builder, pubOnly) {
    builder.addFieldInt8(1, +pubOnly, 0);
  }
  static addPassive(builder, passive) {
    builder.addFieldInt8(2, +passive, 0);
  }
  static addLastValues(builder, lastValues) {
    builder.addFieldInt8(3, +lastValues, 0);
  }
  static addGroup(builder, groupOffset) {
    builder.addFieldOffset(4, groupOffset, 0);
  }
  static endSubscription(builder) {
    const offset = builder.endObject();
    return offset;
  }
  static createSubscription(builder, uriOffset, pubOnly, passive, lastValues, groupOffset) {
    _Subscription.startSubscription(builder);
    _Subscription.addUri(builder, uriOffset);
    _Subscription.addPubOnly(builder, pubOnly);
    _Subscription.addPassive(builder, passive);
    _Subscription.addLastValues(builder, lastValues);
    _Subscription.addGroup(builder, groupOffset);
    return _Subscription.endSubscription(builder);
  }
};

// ../../bindings/browser/src/generated/fims/bus/find-responder.ts
import * as flatbuffers3 from "./flatbuffers.js";
var FindResponder = class _FindResponder {
  bb = null;
  bb_pos = 0;
  __init(i, bb) {
    this.bb_pos = i;
    this.bb = bb;
    return this;
  }
  static getRootAsFindResponder(bb, obj) {
    return (obj || new _FindResponder()).__init(bb.readInt32(bb.position()) + bb.position(), bb);
  }
  static getSizePrefixedRootAsFindResponder(bb, obj) {
    bb.setPosition(bb.position() + flatbuffers3.SIZE_PREFIX_LENGTH);
    return (obj || new _FindResponder()).__init(bb.readInt32(bb.position()) + bb.position(), bb);
  }
  uri(optionalEncoding) {
    const offset = this.bb.__offset(this.bb_pos, 4);
    return offset ? this.bb.__string(this.bb_pos + offset, optionalEncoding) : null;
  }
  static startFindResponder(builder) {
    builder.startObject(1);
  }
  static addUri(builder, uriOffset) {
    builder.addFieldOffset(0, uriOffset, 0);
  }
  static endFindResponder(builder) {
    const offset = builder.endObject();
    return offset;
  }
  static createFindResponder(builder, uriOffset) {
    _FindResponder.startFindResponder(builder);
    _FindResponder.addUri(builder, uriOffset);
    return _FindResponder.endFindResponder(builder);
  }
};

// ../../bindings/browser/src/generated/fims/bus/heartbeat.ts
import * as flatbuffers4 from "./flatbuffers.js";
var Heartbeat = class _Heartbeat {
  bb = null;
  bb_pos = 0;
  __init(i, bb) {
    this.bb_pos = i;
    this.bb = bb;
    return this;
  }
  static getRootAsHeartbeat(bb, obj) {
    return (obj || new _Heartbeat()).__init(bb.readInt32(bb.position()) + bb.position(), bb);
  }
  static getSizePrefixedRootAsHeartbeat(bb, obj) {
    bb.setPosition(bb.position() + flatbuffers4.SIZE_PREFIX_LENGTH);
    return (obj || new _Heartbeat()).__init(bb.readInt32(bb.position()) + bb.position(), bb);
  }
  /**
   * Whether the broker answers.
   */
  hasBroker() {
    const offset = this.bb.__offset(this.bb_pos, 4);
    return offset ? !!this.bb.readInt8(this.bb_pos + offset) : false;
  }
  static startHeartbeat(builder) {
    builder.startObject(1);
  }
  static addHasBroker(builder, hasBroker) {
    builder.addFieldInt8(0, +hasBroker, 0);
  }
  static endHeartbeat(builder) {
    const offset = builder.endObject();
    return offset;
  }
  static createHeartbeat(builder, hasBroker) {
    _Heartbeat.startHeartbeat(builder);
    _Heartbeat.addHasBroker(builder, hasBroker);
    return _Heartbeat.endHeartbeat(builder);
  }
};

// ../../bindings/browser/src/generated/fims/bus/request-all.ts
import * as flatbuffers5 from "./flatbuffers.js";
var RequestAll = class _RequestAll {
  bb = null;
  bb_pos = 0;
  __init(i, bb) {
    this.bb_pos = i;
    this.bb = bb;
    return this;
  }
  static getRootAsRequestAll(bb, obj) {
    return (obj || new _RequestAll()).__init(bb.readInt32(bb.position()) + bb.position(), bb);
  }
  static getSizePrefixedRootAsRequestAll(bb, obj) {
    bb.setPosition(bb.position() + flatbuffers5.SIZE_PREFIX_LENGTH);
    return (obj || new _RequestAll()).__init(bb.readInt32(bb.position()) + bb.position(), bb);
  }
  request(obj) {
    const offset = this.bb.__offset(this.bb_pos, 4);
    return offset ? (obj || new Message()).__init(this.bb.__indirect(this.bb_pos + offset), this.bb) : null;
  }
  /**
   * Or until this many have come, unless it is 0.
   */
  count() {
    const offset = this.bb.__offset(this.bb_pos, 6);
    return offset ? this.bb.readUint32(this.bb_pos + offset) : 0;
  }
  static startRequestAll(builder) {
    builder.startObject(2);
  }
  static addRequest(builder, requestOffset) {
    builder.addFieldOffset(0, requestOffset, 0);
  }
  static addCount(builder, count) {
    builder.addFieldInt32(1, count, 0);
  }
  static endRequestAll(builder) {
    const offset = builder.endObject();
    return offset;
  }
  static createRequestAll(builder, requestOffset, count) {
    _RequestAll.startRequestAll(builder);
    _RequestAll.addRequest(builder, requestOffset);
    _RequestAll.addCount(builder, count);
    return _RequestAll.endRequestAll(builder);
  }
};

// ../../bindings/browser/src/generated/fims/bus/subscribe.ts
import * as flatbuffers6 from "./flatbuffers.js";
var Subscribe = class _Subscribe {
  bb = null;
  bb_pos = 0;
  __init(i, bb) {
    this.bb_pos = i;
    this.bb = bb;
    return this;
  }
  static getRootAsSubscribe(bb, obj) {
    return (obj || new _Subscribe()).__init(bb.readInt32(bb.position()) + bb.position(), bb);
  }
  static getSizePrefixedRootAsSubscribe(bb, obj) {
    bb.setPosition(bb.position() + flatbuffers6.SIZE_PREFIX_LENGTH);
    return (obj || new _Subscribe()).__init(bb.readInt32(bb.position()) + bb.position(), bb);
  }
  subscriptions(index, obj) {
    const offset = this.bb.__offset(this.bb_pos, 4);
    return offset ? (obj || new Subscription()).__init(this.bb.__indirect(this.bb.__vector(this.bb_pos + offset) + index * 4), this.bb) : null;
  }
  subscriptionsLength() {
    const offset = this.bb.__offset(this.bb_pos, 4);
    return offset ? this.bb.__vector_len(this.bb_pos + offset) : 0;
  }
  static startSubscribe(builder) {
    builder.startObject(1);
  }
  static addSubscriptions(builder, subscriptionsOffset) {
    builder.addFieldOffset(0, subscriptionsOffset, 0);
  }
  static createSubscriptionsVector(builder, data) {
    builder.startVector(4, data.length, 4);
    for (let i = data.length - 1; i >= 0; i--) {
      builder.addOffset(data[i]);
    }
    return builder.endVector();
  }
  static startSubscriptionsVector(builder, numElems) {
    builder.startVector(4, numElems, 4);
  }
  static endSubscribe(builder) {
    const offset = builder.endObject();
    return offset;
  }
  static createSubscribe(builder, subscriptionsOffset) {
    _Subscribe.startSubscribe(builder);
    _Subscribe.addSubscriptions(builder, subscriptionsOffset);
    return _Subscribe.endSubscribe(builder);
  }
};

// ../../bindings/browser/src/generated/fims/bus/bus.ts
var Bus = class _Bus {
  bb = null;
  bb_pos = 0;
  __init(i, bb) {
    this.bb_pos = i;
    this.bb = bb;
    return this;
  }
  static getRootAsBus(bb, obj) {
    return (obj || new _Bus()).__init(bb.readInt32(bb.position()) + bb.position(), bb);
  }
  static getSizePrefixedRootAsBus(bb, obj) {
    bb.setPosition(bb.position() + flatbuffers7.SIZE_PREFIX_LENGTH);
    return (obj || new _Bus()).__init(bb.readInt32(bb.position()) + bb.position(), bb);
  }
  static bufferHasIdentifier(bb) {
    return bb.__has_identifier("FBUS");
  }
  contentType() {
    const offset = this.bb.__offset(this.bb_pos, 4);
    return offset ? this.bb.readUint8(this.bb_pos + offset) : 0 /* NONE */;
  }
  content(obj) {
    const offset = this.bb.__offset(this.bb_pos, 6);
    return offset ? this.bb.__union(obj, this.bb_pos + offset) : null;
  }
  static startBus(builder) {
    builder.startObject(2);
  }
  static addContentType(builder, contentType) {
    builder.addFieldInt8(0, contentType, 0 /* NONE */);
  }
  static addContent(builder, contentOffset) {
    builder.addFieldOffset(1, contentOffset, 0);
  }
  static endBus(builder) {
    const offset = builder.endObject();
    return offset;
  }
  static finishBusBuffer(builder, offset) {
    builder.finish(offset, "FBUS");
  }
  static finishSizePrefixedBusBuffer(builder, offset) {
    builder.finish(offset, "FBUS", true);
  }
  static createBus(builder, contentType, contentOffset) {
    _Bus.startBus(builder);
    _Bus.addContentType(builder, contentType);
    _Bus.addContent(builder, contentOffset);
    return _Bus.endBus(builder);
  }
};

// ../../bindings/browser/src/queue.ts
var ITEM_OVERHEAD_BYTES = 512;
var Queue = class {
  #bytesMax;
  #describeLoss;
  #items = [];
  #waiting = [];
  #bytes = 0;
  #shed = 0n;
  #isEnded = false;
  constructor(bytesMax, describeLoss) {
    this.#bytesMax = bytesMax;
    this.#describeLoss = describeLoss;
  }
  get isEnded() {
    return this.#isEnded;
  }
  get isAwaited() {
    return this.#waiting.length > 0;
  }
  push(item, bytes, timeLeftMs2 = Infinity) {
    if (this.#isEnded) return;
    const waiter = this.#waiting.shift();
    if (waiter) return waiter(timeLeftMs2 > 0 ? item : this.#describeLoss(1n));
    const expiresAtMs = performance.now() + timeLeftMs2;
    this.#items.push({ item, charge: bytes + ITEM_OVERHEAD_BYTES, expiresAtMs });
    this.#bytes += bytes + ITEM_OVERHEAD_BYTES;
    while (this.#bytes > this.#bytesMax && this.#items.length > 1) {
      this.#shift();
      this.#shed++;
    }
  }
  next() {
    for (; this.#items[0] && this.#items[0].expiresAtMs <= performance.now(); this.#shed++)
      this.#shift();
    const shed = this.#shed;
    this.#shed = 0n;
    if (shed > 0n) return Promise.resolve(this.#describeLoss(shed));
    if (this.#items.length > 0 || this.#isEnded) return Promise.resolve(this.#shift());
    return new Promise((resolve) => this.#waiting.push(resolve));
  }
  end() {
    this.#isEnded = true;
    for (const waiter of this.#waiting.splice(0)) waiter(void 0);
  }
  #shift() {
    const first = this.#items.shift();
    this.#bytes -= first?.charge ?? 0;
    return first?.item;
  }
};

// ../../bindings/browser/src/table.ts
var utf82 = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });
function damaged(why) {
  return new FlowError("invalid", `a buffer was refused: ${why}`);
}
function identifierOf(buffer) {
  return buffer.length < 8 ? void 0 : String.fromCharCode(...buffer.subarray(4, 8));
}
var Table = class _Table {
  /** Exactly the buffer, which may be part of a larger one. */
  #view;
  #start;
  #vtable;
  #vtableBytes;
  /** The root of a buffer, which may lie at any address. */
  static root(buffer) {
    const view = new DataView(buffer.buffer, buffer.byteOffset, buffer.length);
    return new _Table(view, follow(view, 0));
  }
  constructor(view, start) {
    this.#view = view;
    this.#start = start;
    this.#vtable = start - view.getInt32(within(view, start, 4), true);
    this.#vtableBytes = view.getUint16(within(view, this.#vtable, 2), true);
    within(view, this.#vtable, this.#vtableBytes);
  }
  /** A scalar or a struct of this size. */
  fixed(field, bytes) {
    const [view, place] = [this.#view, this.#place(field)];
    if (place === void 0) return void 0;
    return new DataView(view.buffer, view.byteOffset + within(view, place, bytes), bytes);
  }
  table(field) {
    const start = this.#target(field);
    return start === void 0 ? void 0 : new _Table(this.#view, start);
  }
  /** A vector of tables, which is empty if it is absent. */
  tables(field) {
    const [view, start] = [this.#view, this.#target(field)];
    if (start === void 0) return [];
    const length = view.getUint32(within(view, start, 4), true);
    const first = within(view, start + 4, 4 * length);
    return Array.from({ length }, (_, index) => new _Table(view, follow(view, first + 4 * index)));
  }
  /** A `[ubyte]`, as a view into the buffer. */
  bytes(field) {
    const [view, start] = [this.#view, this.#target(field)];
    if (start === void 0) return void 0;
    const length = view.getUint32(within(view, start, 4), true);
    return new Uint8Array(view.buffer, view.byteOffset + within(view, start + 4, length), length);
  }
  string(field) {
    const bytes = this.bytes(field);
    try {
      return bytes && utf82.decode(bytes);
    } catch {
      throw damaged("a string is not UTF-8");
    }
  }
  #place(field) {
    const slot = 4 + 2 * field;
    const offset = slot + 2 <= this.#vtableBytes ? this.#view.getUint16(this.#vtable + slot, true) : 0;
    return offset === 0 ? void 0 : this.#start + offset;
  }
  #target(field) {
    const place = this.#place(field);
    return place === void 0 ? void 0 : follow(this.#view, place);
  }
};
function follow(view, place) {
  return place + view.getUint32(within(view, place, 4), true);
}
function within(view, start, bytes) {
  if (start < 0 || start + bytes > view.byteLength) throw damaged("an offset leads out of it");
  return start;
}

// ../../bindings/browser/src/bus-schema.ts
var IDENTIFIER = "FBUS";
var QUEUE_BYTES = 32 << 20;
var REASONS = ["other", "shed", "refused", "skipped", "broker-away", "broker-back"];
function notice(reason, text, shed = 0n) {
  return { kind: "notice", reason, text, shed };
}
function arrivalQueue() {
  return new Queue(
    QUEUE_BYTES,
    (count) => notice("shed", `${count} messages were shed here, or had expired`, count)
  );
}
function timeLeftMs(delivery) {
  const leftMs = contentOf(delivery)[1]?.fixed(5, 4)?.getUint32(0, true) ?? 0;
  return leftMs === 0 ? Infinity : leftMs;
}
function read(delivery) {
  const [type, content] = contentOf(delivery);
  if (content && type === 9 /* Heartbeat */)
    return { kind: "heartbeat", hasBroker: Boolean(content.fixed(0, 1)?.getUint8(0)) };
  if (content && type === 3 /* Notice */) {
    const shed = content.fixed(1, 8)?.getBigUint64(0, true) ?? 0n;
    const reason = shed > 0n ? "shed" : REASONS[content.fixed(2, 1)?.getUint8(0) ?? 0];
    return notice(reason ?? "other", content.string(0) ?? "", shed);
  }
  if (!content || type !== 1 /* Message */)
    throw new FlowError("invalid", "expected a Message or a Notice");
  return readMessage(content);
}
function readCollected(delivery) {
  const [type, content] = contentOf(delivery);
  if (!content || type !== 8 /* Collected */)
    throw new FlowError("invalid", "the response is no Collected");
  return {
    messages: content.tables(0).map(readMessage),
    more: Boolean(content.fixed(1, 1)?.getUint8(0)),
    dropped: content.fixed(2, 8)?.getBigUint64(0, true) ?? 0n
  };
}
function message(builder, method, uri, body, timeoutMs = 0) {
  return outgoing(builder, 1 /* Message */, addMessage(builder, method, uri, body, timeoutMs));
}
function requestAll(builder, [method, uri, body], timeoutMs, count) {
  const request = addMessage(builder, method, uri, body, timeoutMs);
  const content = RequestAll.createRequestAll(builder, request, count);
  return outgoing(builder, 7 /* RequestAll */, content);
}
function heartbeat(builder) {
  return outgoing(builder, 9 /* Heartbeat */, Heartbeat.createHeartbeat(builder, false));
}
function findResponder(builder, uri) {
  const content = FindResponder.createFindResponder(builder, addString(builder, uri));
  return outgoing(builder, 6 /* FindResponder */, content);
}
function withList(builder, type, list) {
  const entries = list.map((entry) => {
    const options = typeof entry === "string" ? { uri: entry } : entry;
    const { pubOnly = false, passive = false, lastValues = false, group } = options;
    const uri = addString(builder, options.uri);
    const name = group === void 0 ? 0 : addString(builder, group);
    return Subscription.createSubscription(builder, uri, pubOnly, passive, lastValues, name);
  });
  const vector = Subscribe.createSubscriptionsVector(builder, entries);
  return outgoing(builder, type, Subscribe.createSubscribe(builder, vector));
}
function contentOf({ identifier, message: message2 }) {
  const bus = identifier === IDENTIFIER ? Table.root(message2) : void 0;
  return [bus?.fixed(0, 1)?.getUint8(0), bus?.table(1)];
}
function readMessage(content) {
  const ageMs = content.fixed(6, 8)?.getBigUint64(0, true);
  const uriBytes = content.bytes(7);
  return withReaders({
    kind: "message",
    method: content.string(0) ?? "",
    uri: content.string(1) ?? "",
    body: content.bytes(2) ?? new Uint8Array(),
    processName: content.string(3) ?? "",
    username: content.string(4) ?? "",
    ...ageMs === void 0 ? {} : { ageMs: Number(ageMs) },
    ...uriBytes && { uriBytes }
  });
}
function addMessage(builder, method, uri, body, timeoutMs) {
  const bytes = builder.createByteVector(encode(body));
  const strings = [addString(builder, method), addString(builder, uri)];
  return Message.createMessage(builder, ...strings, bytes, 0, 0, timeoutMs, null, 0);
}
function addString(builder, text) {
  return builder.createString(text instanceof Uint8Array ? text : checkedText(text));
}
function checkedText(text) {
  if (typeof text === "string") return text;
  throw new FlowError("invalid", `a method, URI or group must be a string, not ${typeof text}`);
}
function outgoing(builder, type, content) {
  return { builder, root: Bus.createBus(builder, type, content), identifier: IDENTIFIER };
}

// ../../bindings/browser/src/flow.ts
import { Builder } from "./flatbuffers.js";

// ../../bindings/browser/src/generated/fims/flow/btransport-hdr.ts
import * as flatbuffers8 from "./flatbuffers.js";

// ../../bindings/browser/src/generated/fims/flow/id.ts
var Id = class {
  bb = null;
  bb_pos = 0;
  __init(i, bb) {
    this.bb_pos = i;
    this.bb = bb;
    return this;
  }
  low() {
    return this.bb.readUint64(this.bb_pos);
  }
  high() {
    return this.bb.readUint64(this.bb_pos + 8);
  }
  static sizeOf() {
    return 16;
  }
  static createId(builder, low, high) {
    builder.prep(8, 16);
    builder.writeInt64(BigInt(high ?? 0));
    builder.writeInt64(BigInt(low ?? 0));
    return builder.offset();
  }
};

// ../../bindings/browser/src/generated/fims/flow/response.ts
var Response = class {
  bb = null;
  bb_pos = 0;
  __init(i, bb) {
    this.bb_pos = i;
    this.bb = bb;
    return this;
  }
  key(obj) {
    return (obj || new Id()).__init(this.bb_pos, this.bb);
  }
  status() {
    return this.bb.readUint16(this.bb_pos + 16);
  }
  static sizeOf() {
    return 24;
  }
  static createResponse(builder, key_low, key_high, status) {
    builder.prep(8, 24);
    builder.pad(6);
    builder.writeInt16(status);
    builder.prep(8, 16);
    builder.writeInt64(BigInt(key_high ?? 0));
    builder.writeInt64(BigInt(key_low ?? 0));
    return builder.offset();
  }
};

// ../../bindings/browser/src/generated/fims/flow/seq.ts
var Seq = class {
  bb = null;
  bb_pos = 0;
  __init(i, bb) {
    this.bb_pos = i;
    this.bb = bb;
    return this;
  }
  /**
   * Counts from 0 within its stream.
   */
  number() {
    return this.bb.readUint64(this.bb_pos);
  }
  /**
   * When the application handed the message over, in nanoseconds since 1970.
   */
  queuedNs() {
    return this.bb.readUint64(this.bb_pos + 8);
  }
  /**
   * When the transport took it.
   */
  sentNs() {
    return this.bb.readUint64(this.bb_pos + 16);
  }
  stream() {
    return this.bb.readUint32(this.bb_pos + 24);
  }
  static sizeOf() {
    return 32;
  }
  static createSeq(builder, number, queuedNs, sentNs, stream) {
    builder.prep(8, 32);
    builder.pad(4);
    builder.writeInt32(stream);
    builder.writeInt64(BigInt(sentNs ?? 0));
    builder.writeInt64(BigInt(queuedNs ?? 0));
    builder.writeInt64(BigInt(number ?? 0));
    return builder.offset();
  }
};

// ../../bindings/browser/src/generated/fims/flow/trace.ts
var Trace = class {
  bb = null;
  bb_pos = 0;
  __init(i, bb) {
    this.bb_pos = i;
    this.bb = bb;
    return this;
  }
  traceId(obj) {
    return (obj || new Id()).__init(this.bb_pos, this.bb);
  }
  spanId() {
    return this.bb.readUint64(this.bb_pos + 16);
  }
  /**
   * 0 for none.
   */
  parentId() {
    return this.bb.readUint64(this.bb_pos + 24);
  }
  sampled() {
    return !!this.bb.readInt8(this.bb_pos + 32);
  }
  static sizeOf() {
    return 40;
  }
  static createTrace(builder, traceId_low, traceId_high, spanId, parentId, sampled) {
    builder.prep(8, 40);
    builder.pad(7);
    builder.writeInt8(Number(Boolean(sampled)));
    builder.writeInt64(BigInt(parentId ?? 0));
    builder.writeInt64(BigInt(spanId ?? 0));
    builder.prep(8, 16);
    builder.writeInt64(BigInt(traceId_high ?? 0));
    builder.writeInt64(BigInt(traceId_low ?? 0));
    return builder.offset();
  }
};

// ../../bindings/browser/src/generated/fims/flow/btransport-hdr.ts
var BTransportHdr = class _BTransportHdr {
  bb = null;
  bb_pos = 0;
  __init(i, bb) {
    this.bb_pos = i;
    this.bb = bb;
    return this;
  }
  static getRootAsBTransportHdr(bb, obj) {
    return (obj || new _BTransportHdr()).__init(bb.readInt32(bb.position()) + bb.position(), bb);
  }
  static getSizePrefixedRootAsBTransportHdr(bb, obj) {
    bb.setPosition(bb.position() + flatbuffers8.SIZE_PREFIX_LENGTH);
    return (obj || new _BTransportHdr()).__init(bb.readInt32(bb.position()) + bb.position(), bb);
  }
  /**
   * The key that the response is to carry.
   */
  responseRequested(obj) {
    const offset = this.bb.__offset(this.bb_pos, 4);
    return offset ? (obj || new Id()).__init(this.bb_pos + offset, this.bb) : null;
  }
  response(obj) {
    const offset = this.bb.__offset(this.bb_pos, 6);
    return offset ? (obj || new Response()).__init(this.bb_pos + offset, this.bb) : null;
  }
  seq(obj) {
    const offset = this.bb.__offset(this.bb_pos, 8);
    return offset ? (obj || new Seq()).__init(this.bb_pos + offset, this.bb) : null;
  }
  trace(obj) {
    const offset = this.bb.__offset(this.bb_pos, 10);
    return offset ? (obj || new Trace()).__init(this.bb_pos + offset, this.bb) : null;
  }
  reason(optionalEncoding) {
    const offset = this.bb.__offset(this.bb_pos, 12);
    return offset ? this.bb.__string(this.bb_pos + offset, optionalEncoding) : null;
  }
  /**
   * The messages of this stream below this number have been answered, or were responses. A receiver
   * that has not heard the stream before does not count them as missing.
   */
  settled() {
    const offset = this.bb.__offset(this.bb_pos, 14);
    return offset ? this.bb.readUint64(this.bb_pos + offset) : BigInt("0");
  }
  static startBTransportHdr(builder) {
    builder.startObject(6);
  }
  static addResponseRequested(builder, responseRequestedOffset) {
    builder.addFieldStruct(0, responseRequestedOffset, 0);
  }
  static addResponse(builder, responseOffset) {
    builder.addFieldStruct(1, responseOffset, 0);
  }
  static addSeq(builder, seqOffset) {
    builder.addFieldStruct(2, seqOffset, 0);
  }
  static addTrace(builder, traceOffset) {
    builder.addFieldStruct(3, traceOffset, 0);
  }
  static addReason(builder, reasonOffset) {
    builder.addFieldOffset(4, reasonOffset, 0);
  }
  static addSettled(builder, settled) {
    builder.addFieldInt64(5, settled, BigInt("0"));
  }
  static endBTransportHdr(builder) {
    const offset = builder.endObject();
    return offset;
  }
};

// ../../bindings/browser/src/generated/fims/flow/envelope.ts
import * as flatbuffers9 from "./flatbuffers.js";
var Envelope = class _Envelope {
  bb = null;
  bb_pos = 0;
  __init(i, bb) {
    this.bb_pos = i;
    this.bb = bb;
    return this;
  }
  static getRootAsEnvelope(bb, obj) {
    return (obj || new _Envelope()).__init(bb.readInt32(bb.position()) + bb.position(), bb);
  }
  static getSizePrefixedRootAsEnvelope(bb, obj) {
    bb.setPosition(bb.position() + flatbuffers9.SIZE_PREFIX_LENGTH);
    return (obj || new _Envelope()).__init(bb.readInt32(bb.position()) + bb.position(), bb);
  }
  static bufferHasIdentifier(bb) {
    return bb.__has_identifier("BTMF");
  }
  header(obj) {
    const offset = this.bb.__offset(this.bb_pos, 4);
    return offset ? (obj || new BTransportHdr()).__init(this.bb.__indirect(this.bb_pos + offset), this.bb) : null;
  }
  /**
   * A whole FlatBuffer, with its own file identifier.
   */
  message(index) {
    const offset = this.bb.__offset(this.bb_pos, 6);
    return offset ? this.bb.readUint8(this.bb.__vector(this.bb_pos + offset) + index) : 0;
  }
  messageLength() {
    const offset = this.bb.__offset(this.bb_pos, 6);
    return offset ? this.bb.__vector_len(this.bb_pos + offset) : 0;
  }
  messageArray() {
    const offset = this.bb.__offset(this.bb_pos, 6);
    return offset ? new Uint8Array(this.bb.bytes().buffer, this.bb.bytes().byteOffset + this.bb.__vector(this.bb_pos + offset), this.bb.__vector_len(this.bb_pos + offset)) : null;
  }
  static startEnvelope(builder) {
    builder.startObject(2);
  }
  static addHeader(builder, headerOffset) {
    builder.addFieldOffset(0, headerOffset, 0);
  }
  static addMessage(builder, messageOffset) {
    builder.addFieldOffset(1, messageOffset, 0);
  }
  static createMessageVector(builder, data) {
    builder.startVector(1, data.length, 1);
    for (let i = data.length - 1; i >= 0; i--) {
      builder.addInt8(data[i]);
    }
    return builder.endVector();
  }
  static startMessageVector(builder, numElems) {
    builder.startVector(1, numElems, 1);
  }
  static endEnvelope(builder) {
    const offset = builder.endObject();
    return offset;
  }
  static finishEnvelopeBuffer(builder, offset) {
    builder.finish(offset, "BTMF");
  }
  static finishSizePrefixedEnvelopeBuffer(builder, offset) {
    builder.finish(offset, "BTMF", true);
  }
  static createEnvelope(builder, headerOffset, messageOffset) {
    _Envelope.startEnvelope(builder);
    _Envelope.addHeader(builder, headerOffset);
    _Envelope.addMessage(builder, messageOffset);
    return _Envelope.endEnvelope(builder);
  }
};

// ../../bindings/browser/src/envelope.ts
var IDENTIFIER2 = "BTMF";
var MESSAGE_ALIGNMENT = 16;
function read2(buffer) {
  const identifier = requireIdentifier(buffer);
  if (identifier !== IDENTIFIER2) return { form: "raw", identifier };
  const envelope = Table.root(buffer);
  const header = envelope.table(0);
  const message2 = envelope.bytes(1) ?? buffer.subarray(0, 0);
  const settled = header?.fixed(5, 8)?.getBigUint64(0, true) ?? 0n;
  return { form: "message", header: header ? readHeader(header) : {}, message: message2, settled };
}
function requireIdentifier(buffer) {
  const identifier = identifierOf(buffer);
  if (identifier !== void 0) return identifier;
  throw new FlowError("invalid", "a buffer was refused: it is too short to have a file identifier");
}
function nest(builder, root, identifier) {
  if (!/^[ -~]{4}$/.test(identifier)) {
    throw new FlowError("invalid", "a file identifier is four ASCII characters");
  }
  builder.prep(MESSAGE_ALIGNMENT, 8);
  for (let index = 3; index >= 0; index--) builder.addInt8(identifier.charCodeAt(index));
  builder.addOffset(root);
  builder.addInt32(builder.offset());
  return builder.offset();
}
function finish(builder, header, message2, settled = 0n) {
  const { responseRequested, response, seq, trace } = header;
  const reason = response?.reason ? builder.createString(response.reason) : 0;
  BTransportHdr.startBTransportHdr(builder);
  if (settled > 0n) BTransportHdr.addSettled(builder, settled);
  BTransportHdr.addReason(builder, reason);
  if (trace) {
    const [low, high] = halves(fromHex(trace.traceId, 32));
    const [span, parent] = [fromHex(trace.spanId, 16), fromHex(trace.parentId ?? "0", 16)];
    const part = Trace.createTrace(builder, low, high, span, parent, trace.sampled);
    BTransportHdr.addTrace(builder, part);
  }
  if (seq) {
    const part = Seq.createSeq(builder, seq.number, seq.queuedNs, seq.sentNs, seq.stream);
    BTransportHdr.addSeq(builder, part);
  }
  if (response) {
    const part = Response.createResponse(builder, ...halves(response.key), response.status);
    BTransportHdr.addResponse(builder, part);
  }
  if (responseRequested !== void 0) {
    BTransportHdr.addResponseRequested(builder, Id.createId(builder, ...halves(responseRequested)));
  }
  const table = BTransportHdr.endBTransportHdr(builder);
  Envelope.finishEnvelopeBuffer(builder, Envelope.createEnvelope(builder, table, message2));
  return builder.asUint8Array().slice();
}
function readHeader(table) {
  const requested = table.fixed(0, Id.sizeOf());
  const response = table.fixed(1, Response.sizeOf());
  const seq = table.fixed(2, Seq.sizeOf());
  const trace = table.fixed(3, Trace.sizeOf());
  const reason = table.string(4) ?? "";
  const parentId = trace?.getBigUint64(24, true);
  return {
    responseRequested: requested && id(requested),
    response: response && { key: id(response), status: response.getUint16(16, true), reason },
    seq: seq && {
      number: seq.getBigUint64(0, true),
      queuedNs: seq.getBigUint64(8, true),
      sentNs: seq.getBigUint64(16, true),
      stream: seq.getUint32(24, true)
    },
    trace: trace && {
      traceId: toHex(id(trace), 32),
      spanId: toHex(trace.getBigUint64(16, true), 16),
      parentId: parentId ? toHex(parentId, 16) : void 0,
      sampled: trace.getUint8(32) !== 0
    }
  };
}
function id(struct) {
  return struct.getBigUint64(0, true) | struct.getBigUint64(8, true) << 64n;
}
function halves(value) {
  return [BigInt.asUintN(64, value), value >> 64n];
}
function toHex(value, digits) {
  return value.toString(16).padStart(digits, "0");
}
function fromHex(text, digits) {
  if (text.length <= digits && /^[0-9a-f]+$/.test(text)) return BigInt(`0x${text}`);
  throw new FlowError("invalid", `a trace's id is up to ${digits} hex digits in lower case`);
}

// ../../bindings/browser/src/timer.ts
var DELAY_MS_MAX = 2 ** 31 - 1;
function startTimer(action, delayMs) {
  return setTimeout(action, Math.min(delayMs, DELAY_MS_MAX));
}

// ../../bindings/browser/src/flow.ts
var STREAMS_MAX = 16;
var Flow = class {
  #transport;
  #callsMax;
  #calls = /* @__PURE__ */ new Map();
  #queue;
  #stream = Number(random(32));
  #nextNumber = 0n;
  /** A peer that starts afresh has missed nothing below this number. */
  #settled = 0n;
  /** The number that is due in each stream, the latest stream last. */
  #due = /* @__PURE__ */ new Map();
  constructor(transport, { calls = 1024, queueBytes = 32 << 20 } = {}) {
    this.#transport = transport;
    this.#callsMax = calls;
    this.#queue = new Queue(
      queueBytes,
      (count) => notice2(new FlowError("overflow", `${count} messages were shed here`, { count }))
    );
    transport.listen({
      buffer: (buffer) => this.#take(buffer),
      error: (error) => this.#tell(error),
      closed: () => this.close()
    });
  }
  /** Sends a message that wants no response. */
  send(message2) {
    this.#sendMessage(message2, {});
  }
  /** Sends a copy of a finished FlatBuffer. It must have a file identifier of its own. */
  sendRaw(buffer) {
    if (requireIdentifier(buffer) === IDENTIFIER2) {
      throw new FlowError("invalid", "a raw buffer cannot have the envelope's file identifier");
    }
    this.#passDown(new Uint8Array(buffer));
  }
  /** Sends a message at once, and awaits its response. A late one is discarded. */
  call(message2, timeoutMs) {
    return new Promise((resolve, reject) => {
      if (this.#calls.size >= this.#callsMax) {
        message2.builder.clear();
        throw new FlowError("too-many-calls", "too many calls are waiting");
      }
      const [key, number] = [random(128), this.#nextNumber];
      const settle = (outcome) => {
        const isResponse = !(outcome instanceof Error) || outcome.kind === "failed";
        if (isResponse && number >= this.#settled) this.#settled = number + 1n;
        clearTimeout(timer);
        this.#calls.delete(key);
        if (outcome instanceof Error) reject(outcome);
        else resolve(outcome);
      };
      const timeOut = () => settle(new FlowError("timed-out", "timed out"));
      const timer = startTimer(timeOut, timeoutMs);
      this.#calls.set(key, settle);
      try {
        this.#sendMessage(message2, { responseRequested: key });
      } catch (error) {
        settle(error);
      }
    });
  }
  /** It gives `undefined` when the transport has closed and all that came has been received. */
  receive() {
    return this.#queue.next();
  }
  async *[Symbol.asyncIterator]() {
    for (let next; next = await this.receive(); ) yield next;
  }
  /** Closes the transport, and fails every waiting call. */
  close() {
    if (this.#queue.isEnded) return;
    this.#queue.end();
    this.#failCalls(closed());
    this.#transport.close();
  }
  #sendMessage({ builder, root, identifier, trace }, header) {
    const queuedNs = nowNs();
    try {
      const message2 = nest(builder, root, identifier);
      this.#sendEnvelope(builder, { ...header, trace: trace ?? header.trace }, message2, queuedNs);
    } finally {
      builder.clear();
    }
  }
  #sendEnvelope(builder, header, message2, queuedNs) {
    const seq = { stream: this.#stream, number: this.#nextNumber++, queuedNs, sentNs: nowNs() };
    try {
      this.#passDown(finish(builder, { ...header, seq }, message2, this.#settled));
    } catch (error) {
      this.#nextNumber--;
      throw error;
    }
    if (header.response && this.#settled === seq.number) this.#settled++;
  }
  #passDown(buffer) {
    if (this.#queue.isEnded) throw closed();
    this.#transport.send(buffer);
  }
  #take(buffer) {
    let form;
    try {
      form = read2(buffer);
      if (form.form === "raw") return this.#queue.push({ ...form, buffer }, buffer.length);
      if (form.header.seq) this.#follow(form.header.seq, form.settled);
    } catch (error) {
      return this.#tell(error);
    }
    const { header, message: message2 } = form;
    const delivery = { header, message: message2, identifier: identifierOf(message2) };
    if (header.response) {
      const { key, status, reason } = header.response;
      this.#calls.get(key)?.(
        status === 0 /* Ok */ ? delivery : new FlowError("failed", reason, { status })
      );
    } else {
      const key = header.responseRequested;
      const responder = key === void 0 ? void 0 : this.#responder(key, header.trace);
      this.#queue.push({ form: "message", ...delivery, responder }, buffer.length);
    }
  }
  #responder(key, ofRequest) {
    const header = (status, reason) => ({
      response: { key, status, reason },
      trace: ofRequest && {
        ...ofRequest,
        spanId: toHex(random(64) || 1n, 16),
        parentId: ofRequest.spanId
      }
    });
    return {
      respond: (message2) => this.#sendMessage(message2, header(0 /* Ok */, "")),
      conclude: (status, reason = "") => this.#sendEnvelope(new Builder(256), header(status, reason), 0, nowNs())
    };
  }
  #follow({ stream, number }, settled) {
    const count = number - (this.#due.get(stream) ?? (settled < number ? settled : number));
    if (count < 0n) throw new FlowError("repeat", `message ${number} came again, and was skipped`);
    this.#due.delete(stream);
    this.#due.set(stream, number + 1n);
    for (const [oldest] of this.#due) {
      if (this.#due.size <= STREAMS_MAX) break;
      this.#due.delete(oldest);
    }
    if (count > 0n)
      this.#tell(new FlowError("gap", `${count} messages are missing here`, { count }));
  }
  #tell(error) {
    if (error.kind === "unreachable") this.#failCalls(error);
    this.#queue.push(notice2(error), 0);
  }
  #failCalls(error) {
    for (const settle of this.#calls.values()) settle(error);
  }
};
function notice2(error) {
  return { form: "notice", error };
}
function random(bits) {
  const words = crypto.getRandomValues(new Uint32Array(bits / 32));
  return words.reduce((all, word) => all << 32n | BigInt(word), 0n);
}
function nowNs() {
  return BigInt(Date.now()) * 1000000n;
}

// ../../bindings/browser/src/transports/transport.ts
var HELD_BYTES_MAX = 16 << 20;
function full() {
  return new FlowError("full", "the transport holds too much that has not left yet");
}
var Arrivals = class {
  #listener;
  #early = [];
  #earlyBytes = 0;
  listen(listener) {
    this.#listener = listener;
    for (const event of this.#early.splice(0)) event(listener);
  }
  error(error) {
    this.#pass(0, (listener) => listener.error(error));
  }
  closed() {
    if (this.#listener) this.#listener.closed();
    else this.#early.push((listener) => listener.closed());
  }
  /** Passes on whatever a socket or a port gave, if it is a buffer. */
  data(data) {
    if (Object.prototype.toString.call(data) === "[object ArrayBuffer]") {
      const buffer = new Uint8Array(data);
      this.#pass(buffer.length, (listener) => listener.buffer(buffer));
    } else {
      this.error(new FlowError("invalid", "a message that is no buffer was skipped"));
    }
  }
  #pass(bytes, event) {
    if (this.#listener) return event(this.#listener);
    if (this.#earlyBytes > HELD_BYTES_MAX) return;
    this.#earlyBytes += bytes + 512;
    const loss = (listener) => listener.error(new FlowError("overflow", "messages were shed before anything listened"));
    this.#early.push(this.#earlyBytes > HELD_BYTES_MAX ? loss : event);
  }
};
function transferable(buffer) {
  return (buffer.length === buffer.buffer.byteLength ? buffer : new Uint8Array(buffer)).buffer;
}

// ../../bindings/browser/src/transports/port.ts
var GOODBYE = "fims: closed";
function workerTransport(worker) {
  return postingTransport(worker, () => void 0);
}
function postingTransport(target, release) {
  const arrivals = new Arrivals();
  const handle = (event) => {
    const { data } = event;
    if (event.type === "error" && "message" in event) return;
    if (data === GOODBYE || !event.type.startsWith("message")) arrivals.closed();
    else arrivals.data(data);
  };
  const events = ["message", "messageerror", "close", "error"];
  for (const type of events) target.addEventListener(type, handle);
  return {
    send(buffer) {
      const memory = transferable(buffer);
      target.postMessage(memory, { transfer: [memory] });
    },
    listen: (listener) => arrivals.listen(listener),
    close() {
      for (const type of events) target.removeEventListener(type, handle);
      target.postMessage(GOODBYE, { transfer: [] });
      release();
    }
  };
}

// ../../bindings/browser/src/gateway-route.ts
import { Builder as Builder3 } from "./flatbuffers.js";

// ../../bindings/browser/src/session.ts
import { Builder as Builder2 } from "./flatbuffers.js";

// ../../bindings/browser/src/transit.ts
var Transit = class {
  #quickestMs = Infinity;
  #quickestBeforeMs = Infinity;
  delayMs(sentNs) {
    const tookMs = performance.now() - Number(sentNs / 1000000n);
    this.#quickestMs = Math.min(this.#quickestMs, tookMs);
    return tookMs - Math.min(this.#quickestMs, this.#quickestBeforeMs);
  }
  /** A period in which nothing came goes on. */
  endPeriod() {
    if (this.#quickestMs !== Infinity)
      [this.#quickestBeforeMs, this.#quickestMs] = [this.#quickestMs, Infinity];
  }
};

// ../../bindings/browser/src/session.ts
var CALL_TIMEOUT_MS = 1e4;
var RETRY_MS_FIRST = 50;
var RETRY_MS_MAX = 1e3;
var TICK_MS = 1e3;
var SILENT_TICKS_UNTIL_AWAY = 4;
var SILENT_TICKS_UNTIL_CLOSED = 30;
var GatewaySession = class {
  state = "live";
  /** What a new connection subscribes to. */
  subscriptions = [];
  /** Makes the next connection, if there is to be one. */
  reopen;
  arrivals = arrivalQueue();
  #flow;
  #ticker;
  #silentTicks = 0;
  /** It needs the heartbeats. */
  #transit;
  #endPause;
  constructor(transport) {
    this.#flow = new Flow(transport);
    void this.#run();
  }
  send(message2) {
    try {
      this.#usableFlow(message2).send(message2);
    } catch (error) {
      throw this.#explained(error);
    }
  }
  async call(message2, timeoutMs = CALL_TIMEOUT_MS) {
    try {
      return await this.#usableFlow(message2).call(message2, timeoutMs);
    } catch (error) {
      throw this.#explained(error);
    }
  }
  /** Asks for heartbeats, and takes the gateway for away when they stop. */
  watch() {
    [this.#ticker, this.#silentTicks] = [setInterval(() => this.#tick(), TICK_MS), 0];
    this.#transit = new Transit();
    this.#flow.call(heartbeat(new Builder2()), Infinity).catch(() => void 0);
  }
  close() {
    this.state = "closed";
    this.#endPause?.();
    this.#flow.close();
  }
  get #isClosed() {
    return this.state === "closed";
  }
  /** What was sent to a gateway that does not answer could be carried out at any later time. */
  #usableFlow({ builder }) {
    if (this.state !== "gateway-away") return this.#flow;
    builder.clear();
    throw new FlowError("unreachable", "the gateway is away, so nothing was sent");
  }
  #explained(error) {
    if (error.kind !== "closed" || this.#isClosed || !this.reopen) return error;
    return new FlowError("unreachable", "the connection to the gateway was lost");
  }
  async #run() {
    do {
      for await (const received of this.#flow) this.#take(received);
      clearInterval(this.#ticker);
      this.#enter("gateway-away", "the connection to the gateway has been lost");
    } while (await this.#reconnect());
    this.state = "closed";
    this.arrivals.end();
  }
  /** Tells of each new cause of failure once. It gives false if there is to be no connection. */
  async #reconnect() {
    let told = "";
    for (let delayMs = RETRY_MS_FIRST; this.reopen && !this.#isClosed; delayMs *= 2) {
      await this.#pause(Math.min(delayMs, RETRY_MS_MAX));
      try {
        await this.#resume(this.reopen);
        return true;
      } catch (error) {
        this.#flow.close();
        const { message: message2 } = error;
        if (message2 !== told) this.#tell(notice("gateway-away", told = message2));
      }
    }
    return false;
  }
  async #resume(reopen) {
    if (this.state !== "closed") this.#flow = new Flow(await reopen());
    if (this.#isClosed) throw closed();
    const list = withList(new Builder2(), 2 /* Subscribe */, this.subscriptions);
    await this.#flow.call(list, CALL_TIMEOUT_MS);
    this.#enter("live", "the gateway is back, and what was sent meanwhile was missed");
    this.watch();
  }
  #pause(delayMs) {
    return new Promise((resolve) => {
      const timer = setTimeout(resolve, delayMs);
      this.#endPause = () => {
        clearTimeout(timer);
        resolve();
      };
    });
  }
  #tick() {
    this.#transit?.endPeriod();
    this.#silentTicks++;
    if (this.#silentTicks >= SILENT_TICKS_UNTIL_CLOSED) this.#flow.close();
    else if (this.#silentTicks >= SILENT_TICKS_UNTIL_AWAY)
      this.#enter("gateway-away", "the gateway does not answer");
  }
  /** Each change is told by a notice. */
  #enter(state, text) {
    if (this.state === state || this.#isClosed) return;
    const back = this.state === "gateway-away" ? "gateway-back" : "broker-back";
    this.state = state;
    this.#tell(notice(state === "live" ? back : state, text));
  }
  #tell(notice3) {
    if (!this.#isClosed) this.arrivals.push(notice3, notice3.text.length);
  }
  #take(received) {
    this.#silentTicks = 0;
    if (this.state === "gateway-away") this.#enter("live", "the gateway answers again");
    try {
      if (received.form === "notice") throw received.error;
      if (received.form === "raw") throw new FlowError("invalid", "a raw buffer was skipped");
      const [content, { seq }] = [read(received), received.header];
      const delayMs = (seq && this.#transit?.delayMs(seq.sentNs)) ?? 0;
      if (content.kind === "message") {
        if (received.responder) content.reply = this.#replier(received.responder);
        this.arrivals.push(content, received.message.length, timeLeftMs(received) - delayMs);
      } else if (content.kind === "heartbeat") {
        if (content.hasBroker) this.#enter("live", "the broker answers again");
        else this.#enter("broker-away", "the broker does not answer");
      } else if (content.reason === "broker-away") this.#enter("broker-away", content.text);
      else if (content.reason === "broker-back") this.#enter("live", content.text);
      else this.#tell(content);
    } catch (error) {
      const { kind, message: message2, count = 0n } = error;
      const reason = count > 0n ? "shed" : kind === "unreachable" ? "other" : "skipped";
      this.arrivals.push(notice(reason, message2, kind === "invalid" ? 1n : count), 0);
    }
  }
  #replier(responder) {
    return (body) => {
      try {
        if (body === void 0) responder.conclude(4 /* NoResponders */);
        else responder.respond(message(new Builder2(), "set", "", body));
      } catch (error) {
        if (this.#explained(error) === error) throw error;
        this.#tell(notice("refused", "a reply was not sent, as its connection had gone"));
      }
    };
  }
};

// ../../bindings/browser/src/gateway-route.ts
var GRACE_MS = 500;
var LOOK_INTERVAL_MS = 50;
var GatewayRoute = class {
  #session;
  #builder = new Builder3();
  /** The gateway serves one reading of last values at a time. */
  #lastReading = Promise.resolve();
  constructor(session) {
    this.#session = session;
  }
  get state() {
    return this.#session.state;
  }
  async subscribe(list) {
    await this.#callWithList(2 /* Subscribe */, list);
    this.#session.subscriptions = [...list];
  }
  lastValues(list) {
    const read3 = async () => {
      const pages = [];
      do {
        const asked = pages.length === 0 ? list : [];
        pages.push(readCollected(await this.#callWithList(4 /* ReadLastValues */, asked)));
      } while (pages.at(-1)?.more);
      return pages.flatMap((page) => page.messages);
    };
    const reading = this.#lastReading.then(read3);
    this.#lastReading = Promise.allSettled([reading]).then(() => void 0);
    return reading;
  }
  async dropLastValues(list) {
    const response = await this.#callWithList(5 /* DropLastValues */, list);
    return Number(readCollected(response).dropped);
  }
  async waitForResponder(uri, timeoutMs) {
    const deadline = performance.now() + timeoutMs;
    for (; ; ) {
      try {
        const limit = Math.min(deadline - performance.now() + GRACE_MS, CALL_TIMEOUT_MS);
        await this.#session.call(findResponder(this.#builder, uri), limit);
        return;
      } catch (error) {
        const { status, message: message2 } = error;
        const isAway = this.state === "gateway-away" || this.state === "broker-away";
        if (status !== 4 /* NoResponders */ && !isAway) throw error;
        const leftMs = deadline - performance.now();
        if (!(leftMs > 0)) throw new FlowError("failed", message2, { status: 5 /* TimedOut */ });
        await new Promise((resolve) => setTimeout(resolve, Math.min(leftMs, LOOK_INTERVAL_MS)));
      }
    }
  }
  send(message2) {
    this.#session.send(message(this.#builder, ...message2));
  }
  async request(message2, timeoutMs) {
    const request = message(this.#builder, ...message2, timeoutMs);
    const reply = read(await this.#session.call(request, timeoutMs + GRACE_MS));
    if (reply.kind === "message") return reply;
    throw new FlowError("invalid", "the response is no Message");
  }
  async requestAll(message2, timeoutMs, count) {
    const request = requestAll(this.#builder, message2, timeoutMs, count);
    return readCollected(await this.#session.call(request, timeoutMs + GRACE_MS)).messages;
  }
  receive() {
    return this.#session.arrivals.next();
  }
  close() {
    this.#session.close();
  }
  #callWithList(type, list) {
    return this.#session.call(withList(this.#builder, type, list));
  }
};

// ../../bindings/browser/src/link.ts
function readLink(text) {
  const [, rest, token] = /^(?:http|ws)(s?:\/\/\S*?)(?:\/|\/bus)?#token=(\S*)$/.exec(text.trim()) ?? [];
  if (rest === void 0 || token === void 0) return void 0;
  const decoded = new URLSearchParams(`=${token.replace(/[+&]/g, encodeURIComponent)}`).get("");
  return { url: `ws${rest}/bus`, token: decoded ?? "" };
}

// ../../bindings/browser/src/route.ts
var local = {};

// ../../bindings/browser/src/transports/diagnosis.ts
async function diagnose(socketUrl, token, signal) {
  const url = socketUrl.replace(/^ws/i, "http");
  const headers = token && /^[!-~]+$/.test(token) ? { authorization: `Bearer ${token}` } : {};
  try {
    return await interpret(await fetch(url, { headers, signal, redirect: "manual" }), token);
  } catch (error) {
    const opaque = await fetch(url, { mode: "no-cors", signal }).catch(() => void 0);
    if (opaque?.type === "opaque")
      return ["unknown", "it was turned away; check the path, the token and --allow-origin"];
    const { cause } = error;
    return [
      "gateway-away",
      `the gateway cannot be reached${cause?.code ? ` (${cause.code})` : ""}`
    ];
  }
}
async function interpret(response, token) {
  const { status } = response;
  const reader = response.body?.getReader();
  const text = new TextDecoder().decode((await reader?.read())?.value);
  await reader?.cancel();
  if (status === 401) {
    const cure = text.includes("use the link") ? "give Bus.connect the link from the gateway's latest start, or start that with --token-file for a token that lasts" : "give the contents of its --token-file as the option `token`";
    return ["token", `${token ? "the token is wrong" : "the gateway wants a token"}; ${cure}`];
  }
  if (status === 403)
    return ["origin", "the gateway does not admit this origin; see its --allow-origin"];
  if (status === 404 || status === 200)
    return ["path", "there is no WebSocket at this path; the gateway's is /bus"];
  if (status === 503 && text.includes("--max-peers"))
    return ["too-many-peers", "the gateway has too many peers"];
  if (status === 503 && text.includes("broker"))
    return ["broker-away", "the gateway cannot reach the broker"];
  if (status >= 502) return ["gateway-away", `a proxy answers with the status ${status}`];
  return ["unknown", `it was turned away, and a plain request gets the status ${status}`];
}

// ../../bindings/browser/src/transports/websocket.ts
var OPEN = 1;
var CONNECT_TIMEOUT_MS = 5e3;
var platform = {};
function webSocketTransport(socket) {
  const arrivals = new Arrivals();
  socket.binaryType = "arraybuffer";
  socket.addEventListener("message", ({ data }) => arrivals.data(data));
  socket.addEventListener("close", () => arrivals.closed());
  socket.addEventListener("error", () => arrivals.closed());
  if (socket.readyState > OPEN) arrivals.closed();
  return {
    send(buffer) {
      if (socket.readyState !== OPEN) throw closed();
      if (socket.bufferedAmount > HELD_BYTES_MAX) throw full();
      socket.send(buffer);
    },
    listen: (listener) => arrivals.listen(listener),
    close: () => socket.close()
  };
}
function connectWebSocket(url, options = {}) {
  return new Promise((resolve, reject) => {
    const { token, timeoutMs = CONNECT_TIMEOUT_MS } = options;
    const hex2 = Array.from(
      new TextEncoder().encode(token),
      (byte) => byte.toString(16).padStart(2, "0")
    );
    const protocols = hex2.length > 0 ? ["fims.flow.1", `fims.token.${hex2.join("")}`] : [];
    const Chosen = options.WebSocket ?? platform.WebSocket ?? WebSocket;
    const socket = new Chosen(url, protocols);
    const [transport, patience] = [webSocketTransport(socket), new AbortController()];
    let isOpen = false;
    const timer = startTimer(() => {
      const text = `cannot connect to ${url}: there was no answer in ${timeoutMs} ms`;
      reject(new FlowError("timed-out", text, { reason: "gateway-away" }));
      patience.abort();
      socket.close();
    }, timeoutMs);
    socket.addEventListener("open", () => {
      isOpen = true;
      clearTimeout(timer);
      resolve(transport);
    });
    socket.addEventListener("close", () => {
      if (isOpen) return;
      void diagnose(url, token, patience.signal).then(([reason, why]) => {
        clearTimeout(timer);
        reject(new FlowError("unreachable", `cannot connect to ${url}: ${why}`, { reason }));
      });
    });
  });
}

// ../../bindings/browser/src/bus.ts
var TIMEOUT_MS_MAX = 6e4;
var Bus2 = class _Bus {
  #route;
  /** Over one transport to a gateway, with which it ends. Only `connect` has a route to give. */
  constructor(way) {
    this.#route = "listen" in way ? new GatewayRoute(new GatewaySession(way)) : way;
  }
  static async connect(to, options = {}) {
    if (typeof to !== "string") {
      if (local.connect) return new _Bus(await local.connect(to));
      throw new FlowError("invalid", "a page needs the URL of a gateway");
    }
    const [link, given] = [readLink(to), options.token?.trim()];
    const token = given ? readLink(given)?.token ?? given : link?.token;
    const open = () => connectWebSocket(link?.url ?? to, { ...options, token });
    const session = new GatewaySession(await open());
    if (options.reconnect !== false) session.reopen = open;
    session.watch();
    return new _Bus(new GatewayRoute(session));
  }
  /** While it is `gateway-away`, every call fails at once with the kind `unreachable`. */
  get state() {
    return this.#route.state;
  }
  /** Replaces all subscriptions, and resolves when the new ones are live. */
  async subscribe(list) {
    await this.#route.subscribe(checked(list));
  }
  /** Reads once the last values that the broker keeps there, in the order of their URIs. */
  async lastValues(list) {
    return this.#route.lastValues(checked(list));
  }
  /** Has the broker drop the last values there, and gives their number. They must be writable. */
  async dropLastValues(list) {
    return this.#route.dropLastValues(checked(list));
  }
  /** Resolves once a request to the URI would have a responder, or rejects with the status `TimedOut`. */
  waitForResponder(uri, timeoutMs = Infinity) {
    return this.#route.waitForResponder(uri, timeoutMs);
  }
  /** Sends a message that wants no reply. If it is refused, a notice says so. */
  send(method, uri, body = "") {
    this.#route.send([method, uri, body]);
  }
  /**
   * Sends a request, which expires with its time-out, and awaits the reply for up to a minute. An
   * error's `status` says why none came.
   */
  request(method, uri, body = "", timeoutMs = 5e3) {
    return this.#route.request([method, uri, body], timeLimit(timeoutMs));
  }
  /** Sends a request, and gives every reply until the time-out or, if there is one, the count. */
  async requestAll(method, uri, body = "", { timeoutMs = 5e3, count } = {}) {
    if (count !== void 0 && !(Number.isInteger(count) && count > 0 && count < 2 ** 32))
      throw new FlowError("invalid", `${count} is no count of replies`);
    return this.#route.requestAll([method, uri, body], timeLimit(timeoutMs), count ?? 0);
  }
  /** It gives `undefined` when the bus has closed and all that came has been received. */
  receive() {
    return this.#route.receive();
  }
  async *[Symbol.asyncIterator]() {
    for (let next; next = await this.receive(); ) yield next;
  }
  close() {
    this.#route.close();
  }
};
function checked(list) {
  if (typeof list === "string") throw new FlowError("invalid", "expected an array of URIs");
  return list;
}
function timeLimit(timeoutMs) {
  return Math.min(Math.max(1, Math.ceil(timeoutMs) || 0), TIMEOUT_MS_MAX);
}

// src/text.ts
var HIDDEN = /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu;
var DOUBTFUL_SPACE = /[^\P{Zs} ]|(?<=^|\/) | (?=$|\/)/gu;
var RIGHT_TO_LEFT = String.raw`[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\u{10800}-\u{10fff}\u{1e800}-\u{1efff}]`;
var RIGHT_TO_LEFT_RUN = new RegExp(
  String.raw`(${RIGHT_TO_LEFT}(?:(?:[^/".·\t\n]|\. )*${RIGHT_TO_LEFT})?(?:[ _-]?[\p{M}\p{N}]+)*)`,
  "u"
);
var utf83 = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });
var hex = (value) => value.toString(16).padStart(2, "0");
var escaped = (character) => `\\u{${hex(character.codePointAt(0) ?? 0)}}`;
function asName(name) {
  if (typeof name === "string")
    return asLine(name.replaceAll("\\", "\\\\")).replace(DOUBTFUL_SPACE, escaped);
  try {
    return asName(utf83.decode(name));
  } catch {
    const ascii = Array.from(
      name,
      (byte) => String.fromCharCode(byte < 128 ? byte : 57344 + byte)
    );
    return asName(ascii.join("")).replace(
      /\p{Co}/gu,
      (byte) => `\\x${hex(byte.charCodeAt(0) - 57344)}`
    );
  }
}
function asBrokersName(name) {
  const letters = { t: 9, n: 10, r: 13 };
  const bytes = Array.from(
    name.matchAll(/\\x(\w\w)|\\(.)|./g),
    ([whole, digits, letter = ""]) => digits ? parseInt(digits, 16) : letters[letter] ?? whole.charCodeAt(whole.length - 1)
  );
  return asName(Uint8Array.from(bytes));
}
function shownUri(uri) {
  const segments = asName(uri).split("/").filter(Boolean);
  return segments[0] === "_reply" ? "/_reply" : `/${segments.join("/")}`;
}
function asLine(text) {
  return text.replace(HIDDEN, escaped);
}
function asText(body, isCut = false) {
  if (body.length === 0) return { text: "", form: "empty" };
  if (String.fromCharCode(...body.subarray(0, 4)) === "\xF5FIM")
    return { text: "", form: "sealed" };
  try {
    const decoder = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });
    const text = decoder.decode(body, { stream: isCut });
    if (!/[^\P{Cc}\t\r\n]/u.test(text)) return { text: text.replace(/[^\t\r\n]+/g, asLine) };
  } catch {
  }
  return { text: Array.from(body, hex).join(" "), form: "hex" };
}
function byDirection(text) {
  return text.split(RIGHT_TO_LEFT_RUN);
}
function isolated(text) {
  return byDirection(text).map((part, index) => index % 2 === 1 ? `\u2067${part}\u2069` : part).join("");
}
function indented(text) {
  try {
    JSON.parse(text);
  } catch {
    return text;
  }
  let depth = 0;
  const newline = (step) => `
${"  ".repeat(Math.min(depth += step, 20))}`;
  return text.replace(/"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") return token + newline(1);
    if (token === "}" || token === "]") return newline(-1) + token;
    if (token === ",") return token + newline(0);
    return token === ":" ? ": " : token.trim();
  });
}
function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}
function rate(perSecond) {
  return perSecond.toLocaleString("en", { maximumFractionDigits: perSecond < 10 ? 1 : 0 });
}
function figures(numbers) {
  for (let digits = 6; ; digits++) {
    const rounded = numbers.map(
      (number) => Math.abs(number) < 10 ** digits ? Number(number.toPrecision(digits)) : Math.round(number)
    );
    if (new Set(rounded).size === new Set(numbers).size) return rounded.map(String);
  }
}
function duration(ms) {
  if (ms < 1e3) return `${Math.round(ms)} ms`;
  if (ms < 1e5) return `${(ms / 1e3).toFixed(ms < 1e4 ? 1 : 0)} s`;
  return ms < 6e6 ? `${Math.floor(ms / 6e4)} min` : `${Math.floor(ms / 36e5)} h`;
}
function size(bytes) {
  if (bytes < 1024) return `${bytes} B`;
  return bytes < 1 << 20 ? `${(bytes / 1024).toFixed(1)} KiB` : `${(bytes / 2 ** 20).toFixed(1)} MiB`;
}
function listed(...facts) {
  return facts.filter(Boolean).join(" \xB7 ");
}
function time(ms) {
  const date = new Date(ms);
  const isToday = date.toDateString() === (/* @__PURE__ */ new Date()).toDateString();
  return isToday ? date.toLocaleTimeString() : date.toLocaleString();
}

export {
  FlowError,
  read,
  message,
  Flow,
  readLink,
  Bus2 as Bus,
  workerTransport,
  asName,
  asBrokersName,
  shownUri,
  asLine,
  asText,
  byDirection,
  isolated,
  indented,
  counted,
  rate,
  figures,
  duration,
  size,
  listed,
  time
};
