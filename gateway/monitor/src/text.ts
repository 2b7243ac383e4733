// Bytes, names and figures as text that cannot mislead. No I/O.

/** Characters that are not seen, or that change how others are seen, such as U+202E. */
const HIDDEN = /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu;

const hex = (value: number): string => value.toString(16).padStart(2, "0");

/** Two different names never look the same. */
export function asName(name: string | Uint8Array): string {
  if (typeof name === "string") return asLine(name.replaceAll("\\", "\\\\"));
  return Array.from(name, (byte) =>
    byte < 0x80 ? asName(String.fromCharCode(byte)) : `\\x${hex(byte)}`,
  ).join("");
}

export function asLine(text: string): string {
  return text.replace(HIDDEN, (character) => `\\u{${hex(character.codePointAt(0) ?? 0)}}`);
}

/** Text as it is, and anything else in hex. `isCut` allows for half a character at the end. */
export function asText(body: Uint8Array, isCut = false): string {
  if (String.fromCharCode(...body.subarray(0, 4)) === "\xf5FIM") return "(sealed)";
  try {
    const decoder = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });
    const text = decoder.decode(body, { stream: isCut });
    if (!/[^\P{Cc}\t\r\n]/u.test(text)) return text.replace(/[^\t\r\n]+/g, asLine);
  } catch {
    // It is not text.
  }
  return Array.from(body, hex).join(" ");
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

/** With its day, unless that is today. */
export function time(ms: number): string {
  const date = new Date(ms);
  const isToday = date.toDateString() === new Date().toDateString();
  return isToday ? date.toLocaleTimeString() : date.toLocaleString();
}
