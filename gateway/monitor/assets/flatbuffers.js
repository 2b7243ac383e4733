// Written by scripts/generate.

// src/builder.ts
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
  addFieldInt64(field, value) {
    this.prep(8, 0);
    this.writeInt64(value);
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
export {
  Builder,
  SIZE_PREFIX_LENGTH
};
