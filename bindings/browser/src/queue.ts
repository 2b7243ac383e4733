/** What a place in the queue costs beyond its buffer. */
const ITEM_OVERHEAD_BYTES = 512;

/**
 * A page cannot hold its senders back, so a full queue sheds its oldest items and says so. It also
 * sheds those that have expired in it.
 */
export class Queue<Item> {
  readonly #bytesMax: number;
  readonly #describeLoss: (count: bigint) => Item;
  readonly #items: { item: Item; charge: number; expiresAtMs: number }[] = [];
  readonly #waiting: ((item: Item | undefined) => void)[] = [];
  #bytes = 0;
  #shed = 0n;
  #isEnded = false;

  constructor(bytesMax: number, describeLoss: (count: bigint) => Item) {
    this.#bytesMax = bytesMax;
    this.#describeLoss = describeLoss;
  }

  get isEnded(): boolean {
    return this.#isEnded;
  }

  get isAwaited(): boolean {
    return this.#waiting.length > 0;
  }

  push(item: Item, bytes: number, timeLeftMs = Infinity): void {
    if (this.#isEnded) return;
    const waiter = this.#waiting.shift();
    if (waiter) return waiter(timeLeftMs > 0 ? item : this.#describeLoss(1n));
    const expiresAtMs = performance.now() + timeLeftMs;
    this.#items.push({ item, charge: bytes + ITEM_OVERHEAD_BYTES, expiresAtMs });
    this.#bytes += bytes + ITEM_OVERHEAD_BYTES;
    while (this.#bytes > this.#bytesMax && this.#items.length > 1) {
      this.#shift();
      this.#shed++;
    }
  }

  next(): Promise<Item | undefined> {
    for (; this.#items[0] && this.#items[0].expiresAtMs <= performance.now(); this.#shed++)
      this.#shift();
    const shed = this.#shed;
    this.#shed = 0n;
    if (shed > 0n) return Promise.resolve(this.#describeLoss(shed));
    if (this.#items.length > 0 || this.#isEnded) return Promise.resolve(this.#shift());
    return new Promise((resolve) => this.#waiting.push(resolve));
  }

  end(): void {
    this.#isEnded = true;
    for (const waiter of this.#waiting.splice(0)) waiter(undefined);
  }

  #shift(): Item | undefined {
    const first = this.#items.shift();
    this.#bytes -= first?.charge ?? 0;
    return first?.item;
  }
}
