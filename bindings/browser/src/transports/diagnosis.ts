// Why a WebSocket did not open. A browser never says, but the gateway turns a plain request for the
// same URL away with the same status.

import type { ConnectFailure } from "../error.js";

type Diagnosis = [reason: ConnectFailure, why: string];

export async function diagnose(
  socketUrl: string,
  token: string | undefined,
  signal: AbortSignal,
): Promise<Diagnosis> {
  const url = socketUrl.replace(/^ws/i, "http");
  // No gateway has any other token, and a header could not hold it.
  const headers = token && /^[!-~]+$/.test(token) ? { authorization: `Bearer ${token}` } : {};
  try {
    return await interpret(await fetch(url, { headers, signal, redirect: "manual" }), token);
  } catch (error) {
    // A page cannot read what another origin answers, but it learns that there is an answer.
    const opaque = await fetch(url, { mode: "no-cors", signal }).catch(() => undefined);
    if (opaque?.type === "opaque")
      return ["unknown", "it was turned away; check the path, the token and --allow-origin"];
    const { cause } = error as { cause?: { code?: string } };
    return [
      "gateway-away",
      `the gateway cannot be reached${cause?.code ? ` (${cause.code})` : ""}`,
    ];
  }
}

async function interpret(response: Response, token: string | undefined): Promise<Diagnosis> {
  const { status } = response;
  // Only the start is read, since this may be any server.
  const reader = response.body?.getReader();
  const text = new TextDecoder().decode((await reader?.read())?.value);
  await reader?.cancel();
  if (status === 401) {
    const cure = text.includes("use the link")
      ? "give Bus.connect the link from the gateway's latest start, or start that with --token-file for a token that lasts"
      : "give the contents of its --token-file as the option `token`";
    return ["token", `${token ? "the token is wrong" : "the gateway wants a token"}; ${cure}`];
  }
  if (status === 403)
    return ["origin", "the gateway does not admit this origin; see its --allow-origin"];
  if (status === 404 || status === 200)
    return ["path", "there is no WebSocket at this path; the gateway's is /bus"];
  if (status === 503 && text.includes("--max-peers"))
    return ["too-many-peers", "the gateway has too many peers"];
  if (status === 503 && text.includes("broker"))
    return ["broker-away", "the gateway cannot reach the broker"];
  if (status >= 502) return ["gateway-away", `a proxy answers with the status ${status}`];
  return ["unknown", `it was turned away, and a plain request gets the status ${status}`];
}
