// The token: from the link, from this tab's last visit, or from the prompt.

import type { State } from "../protocol.js";
import { ask } from "./ask.js";
import { element, show } from "./elements.js";

/** Another port is another origin, and so has a store of its own. A path behind a proxy has not. */
const KEY = `token for ${location.pathname}`;

const [login, field] = [element("login", HTMLFormElement), element("token", HTMLInputElement)];

export function drawLogin(state: State["name"]): void {
  const wasHidden = login.hidden;
  login.hidden = state !== "no-token" && state !== "wrong-token";
  if (wasHidden && !login.hidden) field.focus();
  const isWrong = state === "wrong-token";
  show(
    "token-label",
    isWrong ? "That token is wrong. Try again:" : "This gateway needs its link or token:",
  );
}

/** Keeps the token for a reload of this tab. With none given, it uses the one that was kept. */
function useToken(token?: string): void {
  try {
    token ??= sessionStorage.getItem(KEY) ?? "";
    sessionStorage.setItem(KEY, token);
  } catch {
    // A browser that forbids storage asks again after a reload.
  }
  void ask("token", token ?? "");
}

/** Takes a link's token out of the address bar, and gives the link. */
function takeLink(): string | undefined {
  const { href, hash, pathname, search } = location;
  if (!hash.startsWith("#token=")) return undefined;
  history.replaceState(null, "", pathname + search);
  return href;
}

useToken(takeLink());
addEventListener("hashchange", () => {
  const link = takeLink();
  if (link) useToken(link);
});
login.addEventListener("submit", (event) => {
  event.preventDefault();
  useToken(field.value.trim());
  field.value = "";
});
