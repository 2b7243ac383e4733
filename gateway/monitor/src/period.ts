// Whether a URI is overdue, by the same rule as `fims uris`. No I/O.

/** Messages that come closer together than this are a burst, and count as one. */
const BURST_MS = 20;
const [INTERVALS_MIN, INTERVALS_MAX] = [3, 8];
const OVERDUE_PERIODS = 3;
const OVERDUE_MS_MIN = 1000;

export class Period {
  readonly #intervalsMs: number[] = [];
  #countedAtMs = -Infinity;

  /** No interval is measured across `gapAtMs`, when messages were last missed. */
  note(atMs: number, gapAtMs: number): void {
    if (atMs - this.#countedAtMs < BURST_MS) return;
    if (this.#countedAtMs > gapAtMs) this.#intervalsMs.push(atMs - this.#countedAtMs);
    if (this.#intervalsMs.length > INTERVALS_MAX) this.#intervalsMs.shift();
    this.#countedAtMs = atMs;
  }

  /** The second longest, so that one past silence is ignored and an uneven rhythm is allowed for. */
  get usualMs(): number | undefined {
    if (this.#intervalsMs.length < INTERVALS_MIN) return undefined;
    return [...this.#intervalsMs].sort((a, b) => b - a)[1];
  }

  isOverdue(silentMs: number): boolean {
    return silentMs > OVERDUE_MS_MIN && silentMs > OVERDUE_PERIODS * (this.usualMs ?? Infinity);
  }
}
