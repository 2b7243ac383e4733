/** The WebSocket's URL and the token in a link such as `http://127.0.0.1:8765/#token=…`. */
export function readLink(text: string): { url: string; token: string } | undefined {
  const [, rest, token] =
    /^(?:http|ws)(s?:\/\/\S*?)(?:\/|\/bus)?#token=(\S*)$/.exec(text.trim()) ?? [];
  if (rest === undefined || token === undefined) return undefined;
  // Unlike `decodeURIComponent`, this takes a stray `%`.
  const decoded = new URLSearchParams(`=${token.replace(/[+&]/g, encodeURIComponent)}`).get("");
  return { url: `ws${rest}/bus`, token: decoded ?? "" };
}
