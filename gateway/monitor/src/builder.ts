// Stands in for the `flatbuffers` package in the monitor's scripts, which are committed and must
// hold no code but this project's. It has only what the flow layer and the bus schema use.

export const SIZE_PREFIX_LENGTH = 4;

/** A FlatBuffer is built from its end, and an offset counts from there. */
export class Builder {
  #bytes = new Uint8Array(256);
  #used = 0;
  #alignment = 4;
  #tableStart = 0;
  #fields: number[] = [];
  #vectorLength = 0;

  clear(): void {
    this.#used = 0;
    this.#alignment = 4;
  }

  offset(): number {
    return this.#used;
  }

  asUint8Array(): Uint8Array {
    return this.#bytes.subarray(this.#bytes.length - this.#used);
  }

  /** Pads so that this is the alignment once `following` more bytes have been written. */
  prep(alignment: number, following: number): void {
    this.#alignment = Math.max(this.#alignment, alignment);
    this.pad(-(this.#used + following) & (alignment - 1));
  }

  pad(bytes: number): void {
    this.#write(new Uint8Array(bytes));
  }

  writeInt8(value: number): void {
    this.#write(Uint8Array.of(value));
  }

  writeInt16(value: number): void {
    this.#write(Uint8Array.of(value, value >> 8));
  }

  writeInt32(value: number): void {
    this.writeInt16(value >> 16);
    this.writeInt16(value);
  }

  writeInt64(value: bigint): void {
    this.writeInt32(Number(BigInt.asIntN(32, value >> 32n)));
    this.writeInt32(Number(BigInt.asIntN(32, value)));
  }

  addInt8(value: number): void {
    this.writeInt8(value);
  }

  addInt32(value: number): void {
    this.prep(4, 0);
    this.writeInt32(value);
  }

  addOffset(target: number): void {
    this.prep(4, 0);
    this.writeInt32(this.#used + 4 - target);
  }

  startVector(elementBytes: number, length: number): void {
    this.#vectorLength = length;
    this.prep(4, elementBytes * length);
  }

  endVector(): number {
    this.writeInt32(this.#vectorLength);
    return this.#used;
  }

  createByteVector(bytes: Uint8Array, zerosAfter = 0): number {
    this.prep(4, bytes.length + zerosAfter);
    this.pad(zerosAfter);
    this.#write(bytes);
    this.writeInt32(bytes.length);
    return this.#used;
  }

  createString(text: string): number {
    return this.createByteVector(new TextEncoder().encode(text), 1);
  }

  startObject(fields: number): void {
    this.#fields = new Array<number>(fields).fill(0);
    this.#tableStart = this.#used;
  }

  addFieldStruct(field: number): void {
    this.#fields[field] = this.#used;
  }

  addFieldInt8(field: number, value: number): void {
    this.addInt8(value);
    this.addFieldStruct(field);
  }

  addFieldInt32(field: number, value: number): void {
    this.addInt32(value);
    this.addFieldStruct(field);
  }

  addFieldInt64(field: number, value: bigint): void {
    this.prep(8, 0);
    this.writeInt64(value);
    this.addFieldStruct(field);
  }

  addFieldOffset(field: number, target: number): void {
    if (target === 0) return;
    this.addOffset(target);
    this.addFieldStruct(field);
  }

  /** Each table has a vtable of its own, just before it. */
  endObject(): number {
    const vtableBytes = 4 + 2 * this.#fields.length;
    this.addInt32(vtableBytes);
    const table = this.#used;
    for (const place of this.#fields.reverse()) this.writeInt16(place && table - place);
    this.writeInt16(table - this.#tableStart);
    this.writeInt16(vtableBytes);
    return table;
  }

  finish(root: number, identifier: string): void {
    this.prep(this.#alignment, 8);
    this.#write(new TextEncoder().encode(identifier));
    this.addOffset(root);
  }

  #write(bytes: Uint8Array): void {
    if (this.#used + bytes.length > this.#bytes.length) {
      const larger = new Uint8Array(2 * (this.#used + bytes.length));
      larger.set(this.asUint8Array(), larger.length - this.#used);
      this.#bytes = larger;
    }
    this.#used += bytes.length;
    this.#bytes.set(bytes, this.#bytes.length - this.#used);
  }
}
