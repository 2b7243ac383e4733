// Bytes, names and figures as text that cannot mislead. No I/O.

/** Characters that are not seen, or that change how others are seen, such as U+202E. */
const HIDDEN = /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu;

/** Spaces that could be taken for a plain one or, at the edge of a segment, for none. */
const DOUBTFUL_SPACE = /[^\P{Zs} ]|(?<=^|\/) | (?=$|\/)/gu;

const RIGHT_TO_LEFT = String.raw`[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\u{10800}-\u{10fff}\u{1e800}-\u{1efff}]`;

/** Right-to-left text, up to the end of its segment, key, string or sentence. */
const RIGHT_TO_LEFT_RUN = new RegExp(
  String.raw`(${RIGHT_TO_LEFT}(?:(?:[^/".·\t\n]|\. )*${RIGHT_TO_LEFT})?(?:[ _-]?[\p{M}\p{N}]+)*)`,
  "u",
);

const utf8 = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

const hex = (value: number): string => value.toString(16).padStart(2, "0");
const escaped = (character: string): string => `\\u{${hex(character.codePointAt(0) ?? 0)}}`;

/** A body as it is shown. `form` is there when the text is not the body's own. */
export interface Shown {
  text: string;
  form?: "hex" | "sealed" | "empty";
}

/** Escapes all that would make two different names look the same. */
export function asName(name: string | Uint8Array): string {
  if (typeof name === "string")
    return asLine(name.replaceAll("\\", "\\\\")).replace(DOUBTFUL_SPACE, escaped);
  try {
    return asName(utf8.decode(name));
  } catch {
    // A private character stands for each byte beyond ASCII until the rest has been escaped.
    const ascii = Array.from(name, (byte) =>
      String.fromCharCode(byte < 0x80 ? byte : 0xe000 + byte),
    );
    return asName(ascii.join("")).replace(
      /\p{Co}/gu,
      (byte) => `\\x${hex(byte.charCodeAt(0) - 0xe000)}`,
    );
  }
}

/** For a name that the broker has escaped, as in `\n` or `\xff`. */
export function asBrokersName(name: string): string {
  const letters: Record<string, number> = { t: 9, n: 10, r: 13 };
  const bytes = Array.from(name.matchAll(/\\x(\w\w)|\\(.)|./g), ([whole, digits, letter = ""]) =>
    digits ? parseInt(digits, 16) : (letters[letter] ?? whole.charCodeAt(whole.length - 1)),
  );
  return asName(Uint8Array.from(bytes));
}

export function shownUri(uri: string | Uint8Array): string {
  const segments = asName(uri).split("/").filter(Boolean);
  // Every reply has a URI of its own.
  return segments[0] === "_reply" ? "/_reply" : `/${segments.join("/")}`;
}

export function asLine(text: string): string {
  return text.replace(HIDDEN, escaped);
}

/** Text as it is, and anything else in hex. `isCut` allows for half a character at the end. */
export function asText(body: Uint8Array, isCut = false): Shown {
  if (body.length === 0) return { text: "", form: "empty" };
  if (String.fromCharCode(...body.subarray(0, 4)) === "\xf5FIM")
    return { text: "", form: "sealed" };
  try {
    const decoder = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });
    const text = decoder.decode(body, { stream: isCut });
    if (!/[^\P{Cc}\t\r\n]/u.test(text)) return { text: text.replace(/[^\t\r\n]+/g, asLine) };
  } catch {
    // It is not text.
  }
  return { text: Array.from(body, hex).join(" "), form: "hex" };
}

/** Every second part reads from right to left. Unless isolated, two of those would swap places. */
export function byDirection(text: string): string[] {
  return text.split(RIGHT_TO_LEFT_RUN);
}

/** Isolates those parts by characters, for a place that can hold no element. */
export function isolated(text: string): string {
  return byDirection(text)
    .map((part, index) => (index % 2 === 1 ? `\u2067${part}\u2069` : part))
    .join("");
}

/** Lays JSON out on lines without parsing its numbers, which would round the long ones. */
export function indented(text: string): string {
  try {
    JSON.parse(text);
  } catch {
    return text;
  }
  let depth = 0;
  const newline = (step: number): string => `\n${"  ".repeat(Math.min((depth += step), 20))}`;
  return text.replace(/"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") return token + newline(1);
    if (token === "}" || token === "]") return newline(-1) + token;
    if (token === ",") return token + newline(0);
    return token === ":" ? ": " : token.trim();
  });
}

export function counted(count: number, noun: string): string {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

export function rate(perSecond: number): string {
  return perSecond.toLocaleString("en", { maximumFractionDigits: perSecond < 10 ? 1 : 0 });
}

/** With as many digits as tell the numbers apart, and six at least. */
export function figures(numbers: readonly number[]): string[] {
  for (let digits = 6; ; digits++) {
    const rounded = numbers.map((number) =>
      Math.abs(number) < 10 ** digits ? Number(number.toPrecision(digits)) : Math.round(number),
    );
    if (new Set(rounded).size === new Set(numbers).size) return rounded.map(String);
  }
}

export function duration(ms: number): string {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 100_000) return `${(ms / 1000).toFixed(ms < 10_000 ? 1 : 0)} s`;
  return ms < 6_000_000 ? `${Math.floor(ms / 60_000)} min` : `${Math.floor(ms / 3_600_000)} h`;
}

export function size(bytes: number): string {
  if (bytes < 1024) return `${bytes} B`;
  return bytes < 1 << 20
    ? `${(bytes / 1024).toFixed(1)} KiB`
    : `${(bytes / 2 ** 20).toFixed(1)} MiB`;
}

/** Leaves out the facts that do not apply. */
export function listed(...facts: (string | false | undefined)[]): string {
  return facts.filter(Boolean).join(" · ");
}

/** With its day, unless that is today. */
export function time(ms: number): string {
  const date = new Date(ms);
  const isToday = date.toDateString() === new Date().toDateString();
  return isToday ? date.toLocaleTimeString() : date.toLocaleString();
}
