/** A timer that is set for longer fires at once. */
const DELAY_MS_MAX = 2 ** 31 - 1;

export function startTimer(action: () => void, delayMs: number): ReturnType<typeof setTimeout> {
  return setTimeout(action, Math.min(delayMs, DELAY_MS_MAX));
}
