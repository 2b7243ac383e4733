/**
 * How long a message has been on its way, as in the socket of a program that was busy. It is how much
 * longer it took than the quickest of this period and the last, so the sender's clock may be set to
 * anything, and a step of that clock is soon forgotten.
 */
export class Transit {
  #quickestMs = Infinity;
  #quickestBeforeMs = Infinity;

  delayMs(sentNs: bigint): number {
    const tookMs = performance.now() - Number(sentNs / 1_000_000n);
    this.#quickestMs = Math.min(this.#quickestMs, tookMs);
    return tookMs - Math.min(this.#quickestMs, this.#quickestBeforeMs);
  }

  /** A period in which nothing came goes on. */
  endPeriod(): void {
    if (this.#quickestMs !== Infinity)
      [this.#quickestBeforeMs, this.#quickestMs] = [this.#quickestMs, Infinity];
  }
}
