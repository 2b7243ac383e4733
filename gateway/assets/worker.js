// Written by scripts/generate from web/monitor.

// monitor/builder.ts
var SIZE_PREFIX_LENGTH = 4;
var Builder = class {
  #bytes = new Uint8Array(256);
  #used = 0;
  #alignment = 4;
  #tableStart = 0;
  #fields = [];
  #vectorLength = 0;
  clear() {
    this.#used = 0;
    this.#alignment = 4;
  }
  offset() {
    return this.#used;
  }
  asUint8Array() {
    return this.#bytes.subarray(this.#bytes.length - this.#used);
  }
  /** Pads so that this is the alignment once `following` more bytes have been written. */
  prep(alignment, following) {
    this.#alignment = Math.max(this.#alignment, alignment);
    this.pad(-(this.#used + following) & alignment - 1);
  }
  pad(bytes) {
    this.#write(new Uint8Array(bytes));
  }
  writeInt8(value) {
    this.#write(Uint8Array.of(value));
  }
  writeInt16(value) {
    this.#write(Uint8Array.of(value, value >> 8));
  }
  writeInt32(value) {
    this.writeInt16(value >> 16);
    this.writeInt16(value);
  }
  writeInt64(value) {
    this.writeInt32(Number(BigInt.asIntN(32, value >> 32n)));
    this.writeInt32(Number(BigInt.asIntN(32, value)));
  }
  addInt8(value) {
    this.writeInt8(value);
  }
  addInt32(value) {
    this.prep(4, 0);
    this.writeInt32(value);
  }
  addOffset(target) {
    this.prep(4, 0);
    this.writeInt32(this.#used + 4 - target);
  }
  startVector(elementBytes, length) {
    this.#vectorLength = length;
    this.prep(4, elementBytes * length);
  }
  endVector() {
    this.writeInt32(this.#vectorLength);
    return this.#used;
  }
  createByteVector(bytes, zerosAfter = 0) {
    this.prep(4, bytes.length + zerosAfter);
    this.pad(zerosAfter);
    this.#write(bytes);
    this.writeInt32(bytes.length);
    return this.#used;
  }
  createString(text) {
    return this.createByteVector(new TextEncoder().encode(text), 1);
  }
  startObject(fields) {
    this.#fields = new Array(fields).fill(0);
    this.#tableStart = this.#used;
  }
  addFieldStruct(field) {
    this.#fields[field] = this.#used;
  }
  addFieldInt8(field, value) {
    this.addInt8(value);
    this.addFieldStruct(field);
  }
  addFieldInt32(field, value) {
    this.addInt32(value);
    this.addFieldStruct(field);
  }
  addFieldOffset(field, target) {
    if (target === 0) return;
    this.addOffset(target);
    this.addFieldStruct(field);
  }
  /** Each table has a vtable of its own, just before it. */
  endObject() {
    const vtableBytes = 4 + 2 * this.#fields.length;
    this.addInt32(vtableBytes);
    const table = this.#used;
    for (const place of this.#fields.reverse()) this.writeInt16(place && table - place);
    this.writeInt16(table - this.#tableStart);
    this.writeInt16(vtableBytes);
    return table;
  }
  finish(root, identifier) {
    this.prep(this.#alignment, 8);
    this.#write(new TextEncoder().encode(identifier));
    this.addOffset(root);
  }
  #write(bytes) {
    if (this.#used + bytes.length > this.#bytes.length) {
      const larger = new Uint8Array(2 * (this.#used + bytes.length));
      larger.set(this.asUint8Array(), larger.length - this.#used);
      this.#bytes = larger;
    }
    this.#used += bytes.length;
    this.#bytes.set(bytes, this.#bytes.length - this.#used);
  }
};

// src/error.ts
var FlowError = class extends Error {
  constructor(kind, message2, details = {}) {
    super(message2);
    this.kind = kind;
    this.status = details.status;
    this.count = details.count;
  }
  kind;
  name = "FlowError";
  /** For `failed`. */
  status;
  /** For `gap` and `overflow`. */
  count;
};
function closed() {
  return new FlowError("closed", "the transport has closed");
}

// src/generated/fims/bus/message.ts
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
    bb.setPosition(bb.position() + SIZE_PREFIX_LENGTH);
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
   * Only in a call to the gateway: how long it waits for the reply. 0 means 5 s, and 60 s is the most.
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
  static startMessage(builder) {
    builder.startObject(7);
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
  static endMessage(builder) {
    const offset = builder.endObject();
    return offset;
  }
  static createMessage(builder, methodOffset, uriOffset, bodyOffset, processNameOffset, usernameOffset, timeoutMs, ageMs) {
    _Message.startMessage(builder);
    _Message.addMethod(builder, methodOffset);
    _Message.addUri(builder, uriOffset);
    _Message.addBody(builder, bodyOffset);
    _Message.addProcessName(builder, processNameOffset);
    _Message.addUsername(builder, usernameOffset);
    _Message.addTimeoutMs(builder, timeoutMs);
    if (ageMs !== null)
      _Message.addAgeMs(builder, ageMs);
    return _Message.endMessage(builder);
  }
};

// src/generated/fims/bus/subscription.ts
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
    bb.setPosition(bb.position() + SIZE_PREFIX_LENGTH);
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

// src/generated/fims/bus/find-responder.ts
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
    bb.setPosition(bb.position() + SIZE_PREFIX_LENGTH);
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

// src/generated/fims/bus/request-all.ts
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
    bb.setPosition(bb.position() + SIZE_PREFIX_LENGTH);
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

// src/generated/fims/bus/subscribe.ts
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
    bb.setPosition(bb.position() + SIZE_PREFIX_LENGTH);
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

// src/generated/fims/bus/bus.ts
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
    bb.setPosition(bb.position() + SIZE_PREFIX_LENGTH);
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

// src/table.ts
var utf8 = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });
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
      return bytes && utf8.decode(bytes);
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

// src/bus-schema.ts
var IDENTIFIER = "FBUS";
function read(delivery) {
  const [type, content] = contentOf(delivery);
  if (content && type === 3 /* Notice */) {
    return {
      kind: "notice",
      text: content.string(0) ?? "",
      shed: content.fixed(1, 8)?.getBigUint64(0, true) ?? 0n
    };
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
  return outgoing(
    builder,
    7 /* RequestAll */,
    RequestAll.createRequestAll(builder, request, count)
  );
}
function findResponder(builder, uri) {
  const content = FindResponder.createFindResponder(builder, builder.createString(uri));
  return outgoing(builder, 6 /* FindResponder */, content);
}
function withList(builder, type, list) {
  const entries = list.map((entry) => {
    const options = typeof entry === "string" ? { uri: entry } : entry;
    const { pubOnly = false, passive = false, lastValues = false, group } = options;
    const uri = builder.createString(options.uri);
    const name = group === void 0 ? 0 : builder.createString(group);
    return Subscription.createSubscription(builder, uri, pubOnly, passive, lastValues, name);
  });
  const vector = Subscribe.createSubscriptionsVector(builder, entries);
  return outgoing(builder, type, Subscribe.createSubscribe(builder, vector));
}
function contentOf({ identifier, message: message2 }) {
  const bus2 = identifier === IDENTIFIER ? Table.root(message2) : void 0;
  return [bus2?.fixed(0, 1)?.getUint8(0), bus2?.table(1)];
}
function readMessage(content) {
  const ageMs = content.fixed(6, 8)?.getBigUint64(0, true);
  return {
    kind: "message",
    method: content.string(0) ?? "",
    uri: content.string(1) ?? "",
    body: content.bytes(2) ?? new Uint8Array(),
    processName: content.string(3) ?? "",
    username: content.string(4) ?? "",
    ...ageMs === void 0 ? {} : { ageMs: Number(ageMs) }
  };
}
function addMessage(builder, method, uri, body, timeoutMs) {
  const bytes = builder.createByteVector(
    typeof body === "string" ? new TextEncoder().encode(body) : body
  );
  const strings = [builder.createString(method), builder.createString(uri)];
  return Message.createMessage(builder, ...strings, bytes, 0, 0, timeoutMs, null);
}
function outgoing(builder, type, content) {
  return { builder, root: Bus.createBus(builder, type, content), identifier: IDENTIFIER };
}

// src/generated/fims/flow/id.ts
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

// src/generated/fims/flow/response.ts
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

// src/generated/fims/flow/seq.ts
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

// src/generated/fims/flow/trace.ts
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

// src/generated/fims/flow/btransport-hdr.ts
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
    bb.setPosition(bb.position() + SIZE_PREFIX_LENGTH);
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

// src/generated/fims/flow/envelope.ts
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
    bb.setPosition(bb.position() + SIZE_PREFIX_LENGTH);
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

// src/envelope.ts
var IDENTIFIER2 = "BTMF";
var MESSAGE_ALIGNMENT = 16;
function read2(buffer) {
  const identifier = requireIdentifier(buffer);
  if (identifier !== IDENTIFIER2) return { form: "raw", identifier };
  const envelope = Table.root(buffer);
  const header = envelope.table(0);
  const message2 = envelope.bytes(1) ?? buffer.subarray(0, 0);
  return { form: "message", header: header ? readHeader(header) : {}, message: message2 };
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
function finish(builder, header, message2) {
  const { responseRequested, response, seq, trace } = header;
  const reason = response?.reason ? builder.createString(response.reason) : 0;
  BTransportHdr.startBTransportHdr(builder);
  BTransportHdr.addReason(builder, reason);
  if (trace) {
    const [low, high] = halves(fromHex(trace.traceId, 32));
    const [span, parent] = [fromHex(trace.spanId, 16), fromHex(trace.parentId ?? "0", 16)];
    BTransportHdr.addTrace(
      builder,
      Trace.createTrace(builder, low, high, span, parent, trace.sampled)
    );
  }
  if (seq) {
    BTransportHdr.addSeq(
      builder,
      Seq.createSeq(builder, seq.number, seq.queuedNs, seq.sentNs, seq.stream)
    );
  }
  if (response) {
    BTransportHdr.addResponse(
      builder,
      Response.createResponse(builder, ...halves(response.key), response.status)
    );
  }
  if (responseRequested !== void 0) {
    BTransportHdr.addResponseRequested(builder, Id.createId(builder, ...halves(responseRequested)));
  }
  const envelope = Envelope.createEnvelope(
    builder,
    BTransportHdr.endBTransportHdr(builder),
    message2
  );
  Envelope.finishEnvelopeBuffer(builder, envelope);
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

// src/queue.ts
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
  push(item, bytes) {
    if (this.#isEnded) return;
    const waiter = this.#waiting.shift();
    if (waiter) return waiter(item);
    this.#items.push({ item, charge: bytes + ITEM_OVERHEAD_BYTES });
    this.#bytes += bytes + ITEM_OVERHEAD_BYTES;
    while (this.#bytes > this.#bytesMax && this.#items.length > 1) {
      this.#shift();
      this.#shed++;
    }
  }
  next() {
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

// src/flow.ts
var STREAMS_MAX = 16;
var TIMEOUT_MS_MAX = 2 ** 31 - 1;
var Flow = class {
  #transport;
  #callsMax;
  #calls = /* @__PURE__ */ new Map();
  #queue;
  #stream = Number(random(32));
  #nextNumber = 0n;
  /** The number that is due in each stream, the latest stream last. */
  #due = /* @__PURE__ */ new Map();
  constructor(transport, { calls = 1024, queueBytes = 32 << 20 } = {}) {
    this.#transport = transport;
    this.#callsMax = calls;
    this.#queue = new Queue(
      queueBytes,
      (count) => notice(new FlowError("overflow", `${count} messages were shed here`, { count }))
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
      const key = random(128);
      const settle = (outcome) => {
        clearTimeout(timer);
        this.#calls.delete(key);
        if (outcome instanceof Error) reject(outcome);
        else resolve(outcome);
      };
      const timeOut = () => settle(new FlowError("timed-out", "timed out"));
      const timer = setTimeout(timeOut, Math.min(timeoutMs, TIMEOUT_MS_MAX));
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
      this.#passDown(finish(builder, { ...header, seq }, message2));
    } catch (error) {
      this.#nextNumber--;
      throw error;
    }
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
      if (form.header.seq) this.#follow(form.header.seq);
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
  #follow({ stream, number }) {
    const count = number - (this.#due.get(stream) ?? 0n);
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
    this.#queue.push(notice(error), 0);
  }
  #failCalls(error) {
    for (const settle of this.#calls.values()) settle(error);
  }
};
function notice(error) {
  return { form: "notice", error };
}
function random(bits) {
  const words = crypto.getRandomValues(new Uint32Array(bits / 32));
  return words.reduce((all, word) => all << 32n | BigInt(word), 0n);
}
function nowNs() {
  return BigInt(Date.now()) * 1000000n;
}

// src/bus.ts
var GRACE_MS = 1e4;
var TIMEOUT_MS_MAX2 = 6e4;
var LOOK_INTERVAL_MS = 50;
var Bus2 = class {
  #flow;
  #builder = new Builder();
  /** The gateway serves one reading of last values at a time. */
  #lastReading = Promise.resolve();
  constructor(transport) {
    this.#flow = new Flow(transport);
  }
  /** Replaces all subscriptions, and resolves when the new ones are live. */
  async subscribe(list) {
    const response = await this.#callWithList(2 /* Subscribe */, list);
    const isNew = (one) => typeof one !== "string" && (one.lastValues === true || one.group !== void 0);
    if (list.some(isNew) && response.message.length === 0) {
      await this.subscribe([]);
      const text = "this gateway has no last values and no groups, so nothing is subscribed to";
      throw new FlowError("failed", text, { status: 2 /* BadRequest */ });
    }
  }
  /** Reads once the last values that the broker keeps there, in the order of their URIs. */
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
    this.#lastReading = reading.then(
      () => void 0,
      () => void 0
    );
    return reading;
  }
  /** Has the broker drop the last values there, and gives their number. They must be writable. */
  async dropLastValues(list) {
    const response = await this.#callWithList(5 /* DropLastValues */, list);
    return Number(readCollected(response).dropped);
  }
  /** Resolves once a request to the URI would have a responder, or rejects with the status `TimedOut`. */
  async waitForResponder(uri, timeoutMs = Infinity) {
    const deadline = performance.now() + timeoutMs;
    for (; ; ) {
      try {
        await this.#flow.call(findResponder(this.#builder, uri), GRACE_MS);
        return;
      } catch (error) {
        const { status, message: message2 } = error;
        if (status !== 4 /* NoResponders */) throw error;
        const leftMs = deadline - performance.now();
        if (!(leftMs > 0)) throw new FlowError("failed", message2, { status: 5 /* TimedOut */ });
        await new Promise((resolve) => setTimeout(resolve, Math.min(leftMs, LOOK_INTERVAL_MS)));
      }
    }
  }
  /** Sends a message that wants no reply. If the gateway refuses it, a notice says so. */
  send(method, uri, body = "") {
    this.#flow.send(message(this.#builder, method, uri, body));
  }
  /** Sends a request, and awaits the reply for up to a minute. An error's `status` says why none came. */
  async request(method, uri, body = "", timeoutMs = 5e3) {
    const limit = timeLimit(timeoutMs);
    const request = message(this.#builder, method, uri, body, limit);
    const reply = read(await this.#flow.call(request, limit + GRACE_MS));
    if (reply.kind === "message") return reply;
    throw new FlowError("invalid", "the response is no Message");
  }
  /** Sends a request, and gives every reply until the time-out or, if there is one, the count. */
  async requestAll(method, uri, body = "", { timeoutMs = 5e3, count } = {}) {
    if (count !== void 0 && !(Number.isInteger(count) && count > 0 && count < 2 ** 32))
      throw new FlowError("invalid", `${count} is no count of replies`);
    const limit = timeLimit(timeoutMs);
    const request = requestAll(this.#builder, [method, uri, body], limit, count ?? 0);
    return readCollected(await this.#flow.call(request, limit + GRACE_MS)).messages;
  }
  /** It gives `undefined` when the connection has closed and all that came has been received. */
  async receive() {
    const received = await this.#flow.receive();
    try {
      return received && this.#interpret(received);
    } catch (error) {
      const { kind, message: message2, count = 0n } = error;
      return { kind: "notice", text: message2, shed: kind === "invalid" ? 1n : count };
    }
  }
  async *[Symbol.asyncIterator]() {
    for (let next; next = await this.receive(); ) yield next;
  }
  close() {
    this.#flow.close();
  }
  #callWithList(type, list) {
    return this.#flow.call(withList(this.#builder, type, list), GRACE_MS);
  }
  #interpret(received) {
    if (received.form === "notice") throw received.error;
    if (received.form === "raw") throw new FlowError("invalid", "a raw buffer was skipped");
    const [content, { responder }] = [read(received), received];
    if (content.kind === "notice" || !responder) return content;
    const reply = (body) => {
      if (body === void 0) responder.conclude(4 /* NoResponders */);
      else responder.respond(message(this.#builder, "set", "", body));
    };
    return { ...content, reply };
  }
};
function timeLimit(timeoutMs) {
  return Math.min(Math.max(1, Math.ceil(timeoutMs)), TIMEOUT_MS_MAX2);
}

// src/transports/transport.ts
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
  buffer(buffer) {
    this.#pass(buffer.length, (listener) => listener.buffer(buffer));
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
      this.buffer(new Uint8Array(data));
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

// src/transports/port.ts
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

// src/transports/websocket.ts
var OPEN = 1;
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
    const token2 = Array.from(
      new TextEncoder().encode(options.token),
      (byte) => byte.toString(16).padStart(2, "0")
    );
    const protocols = token2.length > 0 ? ["fims.flow.1", `fims.token.${token2.join("")}`] : [];
    const socket = new (options.WebSocket ?? WebSocket)(url, protocols);
    const transport = webSocketTransport(socket);
    socket.addEventListener("open", () => resolve(transport));
    socket.addEventListener(
      "close",
      () => reject(new FlowError("unreachable", `cannot connect to ${url}`))
    );
  });
}

// monitor/clients.ts
var PRESENCE_URI = "/_bus/clients";
function clientsIn(ups, nowMs) {
  return ups.map(({ body, ageMs = 0 }) => {
    const { name, pid, uid } = JSON.parse(new TextDecoder().decode(body));
    return { name, pid, uid, sinceMs: nowMs - ageMs };
  });
}

// monitor/traffic.ts
var URIS_MAX = 2e3;
var KEPT_BYTES = 32 << 10;
var PREVIEW_BYTES = 160;
var RATE_WINDOW_MS = 1500;
var Traffic = class {
  #entries = /* @__PURE__ */ new Map();
  #lastLookMs;
  constructor(nowMs) {
    this.#lastLookMs = nowMs;
  }
  note(message2, nowMs) {
    const segments = message2.uri.split("/").filter(Boolean);
    const uri = segments[0] === "_reply" ? "/_reply" : `/${segments.join("/")}`;
    const { body } = message2;
    const last = body.length > KEPT_BYTES ? { ...message2, body: body.slice(0, KEPT_BYTES) } : message2;
    const before = this.#entries.get(uri) ?? { count: 0, countAtLastLook: 0, perSecond: void 0 };
    this.#entries.delete(uri);
    this.#entries.set(uri, {
      ...before,
      last,
      bytes: body.length,
      // A last value was sent earlier, and adds nothing to the rate.
      seenAtMs: nowMs - (message2.ageMs ?? 0),
      count: before.count + (message2.ageMs === void 0 ? 1 : 0)
    });
    for (const [oldest] of this.#entries) {
      if (this.#entries.size <= URIS_MAX) break;
      this.#entries.delete(oldest);
    }
  }
  rows(nowMs) {
    const elapsedMs = Math.max(1, nowMs - this.#lastLookMs);
    const weight = 1 - Math.exp(-elapsedMs / RATE_WINDOW_MS);
    this.#lastLookMs = nowMs;
    return Array.from(this.#entries, ([uri, entry]) => {
      const lately = 1e3 * (entry.count - entry.countAtLastLook) / elapsedMs;
      const usual = entry.perSecond ?? (entry.count > 2 ? lately : 0);
      entry.perSecond = usual + weight * (lately - usual);
      entry.countAtLastLook = entry.count;
      const preview = asText(entry.last.body.subarray(0, PREVIEW_BYTES));
      return { uri, perSecond: entry.perSecond, method: entry.last.method, preview };
    });
  }
  detail(uri) {
    const entry = this.#entries.get(uri);
    if (!entry) return void 0;
    const { last, count, bytes, seenAtMs } = entry;
    const from = last.username ? `${last.processName} (${last.username})` : last.processName;
    const value = asText(last.body) + (bytes > last.body.length ? "\u2026" : "");
    return { method: last.method, from, count, bytes, seenAtMs, value };
  }
};
function asText(body) {
  if (String.fromCharCode(...body.subarray(0, 4)) === "\xF5FIM") return "(sealed)";
  try {
    const text = new TextDecoder("utf-8", { fatal: true }).decode(body, { stream: true });
    if (!/[^\P{Cc}\t\r\n]/u.test(text)) return text;
  } catch {
  }
  return Array.from(body, (byte) => byte.toString(16).padStart(2, "0")).join(" ");
}

// monitor/worker.ts
var RETRY_MS = 1e3;
var CLIENTS_REFRESH_MS = 1e3;
var traffic = new Traffic(Date.now());
var losses = { shed: 0, lastNotice: "" };
var token = "";
var bus;
var clients = [];
async function listen() {
  const url = new URL("bus", self.location.href.replace(/^http/, "ws")).href;
  const connected = new Bus2(await connectWebSocket(url, { token }));
  try {
    await connected.subscribe([{ uri: "/", passive: true, lastValues: true }]).catch(() => connected.subscribe([{ uri: "/", passive: true }]));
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
    bus = void 0;
    connected.close();
  }
}
async function keepListening() {
  for (; ; ) {
    await listen().catch(() => void 0);
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}
async function keepListingClients() {
  for (; ; ) {
    try {
      clients = clientsIn(await bus?.lastValues([PRESENCE_URI]) ?? [], Date.now());
    } catch (error) {
      clients = error.message;
    }
    await new Promise((resolve) => setTimeout(resolve, CLIENTS_REFRESH_MS));
  }
}
async function answer({ method, uri, body }) {
  if (method === "monitor:token") {
    token = new TextDecoder().decode(body);
    return "";
  }
  if (method === "monitor:snapshot") {
    const [rows, detail] = [traffic.rows(Date.now()), traffic.detail(uri)];
    return JSON.stringify({
      isConnected: bus !== void 0,
      ...losses,
      rows,
      detail,
      clients
    });
  }
  if (!bus) throw new FlowError("unreachable", "there is no connection to the gateway");
  return (await bus.request(method, uri, body)).body;
}
async function respond(delivery, responder) {
  try {
    const body = await answer(read(delivery));
    responder.respond(message(new Builder(), "set", "", body));
  } catch (error) {
    const { status = 1 /* Failed */, message: message2 } = error;
    responder.conclude(status, message2);
  }
}
async function servePage() {
  for await (const received of new Flow(workerTransport(self))) {
    if (received.form === "message" && received.responder)
      void respond(received, received.responder);
  }
}
void servePage();
void keepListening();
void keepListingClients();
