// The numbers in the followed URI's recent values. No I/O.

import { asName } from "./text.js";

const SPAN_MS = 60_000;

/** The values of this much time become one point, which keeps their lowest and highest. */
const STEP_MS = 250;

/** So many fields have a past before they are chosen. Any other has one from then on. */
const RECORDED_MAX = 256;

/** Keys may change with every message. Beyond this many, only the latest's are offered. */
const FIELDS_MAX = 100_000;

/** It also bounds the depth. */
const PATH_CHARACTERS_MAX = 200;

/** A body that is a number has this path, as if it were `{"value": 1}`. */
const WHOLE_BODY = "value";

const OFFERED_MAX = 200;

/** A number, or why there is none. */
export type Reading = number | "null" | "not a number" | "not known";

/** By path, where the whole body has the empty one. */
type Readings = Map<string, Reading | "an object">;

/** After a point with no `last` the curve has a gap. One with no number at all has no `range`. */
export interface Point {
  atMs: number;
  range: [lowest: number, highest: number] | undefined;
  last: number | undefined;
}

export interface Curve {
  field: string;
  points: Point[];
  /** Programs publish different fields under one URI, so one that is left out has not ended. */
  latest: Reading | "not in the last message";
}

export interface Plot {
  curves: Curve[];
  /** The first of the other fields that match the search, and how many more do. */
  offered: string[];
  notOffered: number;
  fromMs: number;
  toMs: number;
}

export class History {
  /** The paths that have held a number. */
  readonly #fields = new Set<string>();
  readonly #series = new Map<string, Point[]>();
  #readings: Readings = new Map();
  #atMs = 0;

  note(text: string, atMs: number): void {
    [this.#readings, this.#atMs] = [readingsIn(text), atMs];
    if (this.#fields.size > FIELDS_MAX) this.#fields.clear();
    for (const [field, reading] of this.#readings) {
      if (typeof reading !== "number") continue;
      this.#fields.add(field);
      if (this.#series.size < RECORDED_MAX && !this.#series.has(field)) this.#series.set(field, []);
    }
    this.#extendAll();
  }

  noteOutage(atMs: number): void {
    [this.#readings, this.#atMs] = [new Map([["", "not known"]]), atMs];
    this.#extendAll();
  }

  /** Of those wanted fields that there are, or else of the first. */
  plot(wanted: readonly string[], search: string, nowMs: number): Plot | undefined {
    const [first] = this.#fields;
    if (first === undefined) return undefined;
    const chosen = wanted.filter((field) => this.#fields.has(field));
    if (chosen.length === 0) chosen.push(first);
    for (const field of [...this.#series.keys()].slice(RECORDED_MAX))
      if (!chosen.includes(field)) this.#series.delete(field);
    const curves = chosen.map((field): Curve => {
      const points = this.#series.get(field) ?? this.#extend(field, []);
      this.#series.set(field, points);
      prune(points, nowMs);
      return { field, points, latest: this.#reading(field) ?? "not in the last message" };
    });
    const [offered, part] = [[] as string[], search.trim().toLowerCase()];
    let notOffered = 0;
    for (const field of this.#fields) {
      if (chosen.includes(field) || !field.toLowerCase().includes(part)) continue;
      if (offered.length < OFFERED_MAX) offered.push(field);
      else notOffered++;
    }
    const firstMs = Math.min(nowMs - 5000, ...curves.map(({ points }) => points[0]?.atMs ?? nowMs));
    return { curves, offered, notOffered, fromMs: Math.max(nowMs - SPAN_MS, firstMs), toMs: nowMs };
  }

  /** A field also ends when what held it has turned into something else. */
  #reading(field: string): Reading | undefined {
    for (let path = field; ; path = path.slice(0, Math.max(0, path.lastIndexOf(".")))) {
      const reading = this.#readings.get(path);
      if (reading === "an object") return path === field ? "not a number" : undefined;
      if (typeof reading === "number" && path !== field) return "not a number";
      if (reading !== undefined || path === "") return reading;
    }
  }

  #extendAll(): void {
    for (const [field, points] of this.#series) prune(this.#extend(field, points), this.#atMs);
  }

  #extend(field: string, points: Point[]): Point[] {
    const reading = this.#reading(field);
    if (reading === undefined) return points;
    let point = points.at(-1);
    if (!point || this.#atMs - point.atMs >= STEP_MS)
      points.push((point = { atMs: this.#atMs, range: undefined, last: undefined }));
    point.last = typeof reading === "number" ? reading : undefined;
    if (point.last !== undefined) {
      const [lowest, highest] = point.range ?? [Infinity, -Infinity];
      point.range = [Math.min(lowest, point.last), Math.max(highest, point.last)];
    }
    return points;
  }
}

/** One older point stays, for the value that held when the span began. */
function prune(points: Point[], nowMs: number): void {
  while ((points[1]?.atMs ?? nowMs) < nowMs - SPAN_MS) points.shift();
  const [first] = points;
  if (first && first.atMs < nowMs - SPAN_MS - STEP_MS)
    first.range = first.last === undefined ? undefined : [first.last, first.last];
}

function readingsIn(text: string): Readings {
  const readings: Readings = new Map();
  const walk = (value: unknown, path: string): void => {
    if (path.length > PATH_CHARACTERS_MAX) return;
    if (typeof value === "object" && value !== null) {
      readings.set(path, "an object");
      for (const [key, part] of Object.entries(value)) {
        const name = asName(key).replaceAll(".", "\\u{2e}") || '""';
        walk(part, path ? `${path}.${name}` : name);
      }
    } else if (Number.isFinite(value)) readings.set(path, value as number);
    else readings.set(path, value === null ? "null" : "not a number");
  };
  try {
    const body: unknown = JSON.parse(text);
    walk(typeof body === "number" ? { [WHOLE_BODY]: body } : body, "");
  } catch {
    readings.set("", "not a number");
  }
  return readings;
}
