// The numbers in the followed URI's recent values. No I/O.

const SPAN_MS = 60_000;
const FIELDS_MAX = 256;
const DEPTH_MAX = 8;

/** The values of this much time become one point, which keeps their lowest and highest. */
const STEP_MS = 250;

export type Point = [atMs: number, lowest: number, highest: number, last: number];

export interface Plot {
  /** The paths of the numbers in the body. A body that is a number has the path `value`. */
  fields: string[];
  field: string;
  points: Point[];
  fromMs: number;
  toMs: number;
}

export class History {
  readonly #series = new Map<string, Point[]>();

  note(text: string, atMs: number): void {
    try {
      this.#walk(JSON.parse(text), [], atMs);
    } catch {
      // It is not JSON, and so has no numbers.
    }
  }

  /** Of the wanted field if there is one by that name, and else of the first. */
  plot(wanted: string, nowMs: number): Plot | undefined {
    const fields = [...this.#series.keys()];
    const field = this.#series.has(wanted) ? wanted : fields[0];
    if (field === undefined) return undefined;
    const points = this.#series.get(field) ?? [];
    const fromMs = Math.max(nowMs - SPAN_MS, Math.min(points[0]?.[0] ?? nowMs, nowMs - 5000));
    return { fields, field, points, fromMs, toMs: nowMs };
  }

  #walk(value: unknown, path: string[], atMs: number): void {
    if (typeof value === "number" && Number.isFinite(value)) {
      this.#add(path.join(".") || "value", value, atMs);
    } else if (typeof value === "object" && value !== null && path.length < DEPTH_MAX) {
      for (const [key, part] of Object.entries(value)) this.#walk(part, [...path, key], atMs);
    }
  }

  #add(field: string, value: number, atMs: number): void {
    if (!this.#series.has(field) && this.#series.size < FIELDS_MAX) this.#series.set(field, []);
    const points = this.#series.get(field) ?? [];
    const last = points.at(-1);
    if (last && atMs - last[0] < STEP_MS)
      last.splice(1, 3, Math.min(last[1], value), Math.max(last[2], value), value);
    else points.push([atMs, value, value, value]);
    while ((points[1]?.[0] ?? atMs) < atMs - SPAN_MS) points.shift();
  }
}
