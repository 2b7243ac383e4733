// Written by scripts/generate.
import {
  Bus,
  Flow,
  FlowError,
  asBrokersName,
  asLine,
  asName,
  asText,
  message,
  read,
  readLink,
  shownUri,
  workerTransport
} from "./common.js";

// src/worker.ts
import { Builder } from "./flatbuffers.js";

// src/clients.ts
var PRESENCE_URI = "/_bus/clients";
var BEHIND_MS = 1e3;
function clientsIn(ups, counters2, nowMs) {
  const present = ups.map((up) => ({
    ...up.json(),
    sinceMs: nowMs - (up.ageMs ?? 0)
  }));
  const since = new Map(present.map(({ id, sinceMs }) => [id, sinceMs]));
  const lag = ({ trouble, delivery }) => trouble === "behind" ? 1 + (delivery?.lagMs ?? 0) : 0;
  return (counters2 ?? present).map((stats) => describe(stats, since.get(stats.id))).sort((a, b) => lag(b) - lag(a) || lostBy(b) - lostBy(a) || a.name.localeCompare(b.name));
}
function lostBy({ delivery }) {
  return delivery?.losses.reduce((sum, [, count]) => sum + count, 0) ?? 0;
}
function hearers(clients, uri) {
  const segments = uri.split("/").filter(Boolean);
  const hears = (subscription) => {
    const wanted = subscription.uri.split("/").filter(Boolean);
    if (segments[0] === "_bus" && wanted[0] !== "_bus") return false;
    return wanted.every(
      (one, index) => one === segments[index] || one === "*" && index < segments.length
    );
  };
  return clients.map((client) => ({ ...client, subscriptions: client.subscriptions.filter(hears) })).filter(({ subscriptions }) => subscriptions.length > 0).map((client) => ({ ...client, subscriptionCount: client.subscriptions.length }));
}
function describe(stats, sinceMs) {
  const { name, pid, uid, outbound, uris = [], kinds = [], lag_ms: lagMs = 0 } = stats;
  const delivery = outbound && {
    lagMs,
    queued: outbound.queued,
    queuedBytes: outbound.queued_bytes,
    losses: Object.entries({ ...outbound.shed, unread: outbound.unread, expired: outbound.expired }).filter(([, count]) => count > 0).map(([why, count]) => [why.replaceAll("_", " "), count])
  };
  const isBehind = lagMs >= BEHIND_MS || (delivery?.queued ?? 0) > 0;
  const subscriptions = uris.map((uri, index) => {
    const { group, is_passive: isPassive, pub_only: isPubOnly } = kinds[index] ?? {};
    const kind = [group !== void 0 && `group ${group}`, isPassive && "passive"].filter(Boolean).join(", ");
    const shown = uri.replace(/^\/_reply\/.+/, "/_reply/\u2026");
    return { uri: shown, kind: (kind || "responder") + (isPubOnly ? ", pubs only" : "") };
  });
  return {
    name: asBrokersName(name),
    pid,
    uid,
    sinceMs,
    trouble: isBehind ? "behind" : lostBy({ delivery }) > 0 ? "lost" : void 0,
    delivery,
    subscriptions,
    subscriptionCount: stats.subscriptions ?? 0
  };
}

// src/history.ts
var SPAN_MS = 6e4;
var STEP_MS = 250;
var RECORDED_MAX = 256;
var FIELDS_MAX = 1e5;
var PATH_CHARACTERS_MAX = 200;
var WHOLE_BODY = "value";
var OFFERED_MAX = 200;
var History = class {
  /** The paths that have held a number. */
  #fields = /* @__PURE__ */ new Set();
  #series = /* @__PURE__ */ new Map();
  #readings = /* @__PURE__ */ new Map();
  #atMs = 0;
  note(text, atMs) {
    [this.#readings, this.#atMs] = [readingsIn(text), atMs];
    if (this.#fields.size > FIELDS_MAX) this.#fields.clear();
    for (const [field, reading] of this.#readings) {
      if (typeof reading !== "number") continue;
      this.#fields.add(field);
      if (this.#series.size < RECORDED_MAX && !this.#series.has(field)) this.#series.set(field, []);
    }
    this.#extendAll();
  }
  noteOutage(atMs) {
    [this.#readings, this.#atMs] = [/* @__PURE__ */ new Map([["", "not known"]]), atMs];
    this.#extendAll();
  }
  /** Of those wanted fields that there are, or else of the first. */
  plot(wanted, search, nowMs) {
    const [first] = this.#fields;
    if (first === void 0) return void 0;
    const chosen = wanted.filter((field) => this.#fields.has(field));
    if (chosen.length === 0) chosen.push(first);
    for (const field of [...this.#series.keys()].slice(RECORDED_MAX))
      if (!chosen.includes(field)) this.#series.delete(field);
    const curves = chosen.map((field) => {
      const points = this.#series.get(field) ?? this.#extend(field, []);
      this.#series.set(field, points);
      prune(points, nowMs);
      return { field, points, latest: this.#reading(field) ?? "not in the last message" };
    });
    const [offered, part] = [[], search.trim().toLowerCase()];
    let notOffered = 0;
    for (const field of this.#fields) {
      if (chosen.includes(field) || !field.toLowerCase().includes(part)) continue;
      if (offered.length < OFFERED_MAX) offered.push(field);
      else notOffered++;
    }
    const firstMs = Math.min(nowMs - 5e3, ...curves.map(({ points }) => points[0]?.atMs ?? nowMs));
    return { curves, offered, notOffered, fromMs: Math.max(nowMs - SPAN_MS, firstMs), toMs: nowMs };
  }
  /** A field also ends when what held it has turned into something else. */
  #reading(field) {
    for (let path = field; ; path = path.slice(0, Math.max(0, path.lastIndexOf(".")))) {
      const reading = this.#readings.get(path);
      if (reading === "an object") return path === field ? "not a number" : void 0;
      if (typeof reading === "number" && path !== field) return "not a number";
      if (reading !== void 0 || path === "") return reading;
    }
  }
  #extendAll() {
    for (const [field, points] of this.#series) prune(this.#extend(field, points), this.#atMs);
  }
  #extend(field, points) {
    const reading = this.#reading(field);
    if (reading === void 0) return points;
    let point = points.at(-1);
    if (!point || this.#atMs - point.atMs >= STEP_MS)
      points.push(point = { atMs: this.#atMs, range: void 0, last: void 0 });
    point.last = typeof reading === "number" ? reading : void 0;
    if (point.last !== void 0) {
      const [lowest, highest] = point.range ?? [Infinity, -Infinity];
      point.range = [Math.min(lowest, point.last), Math.max(highest, point.last)];
    }
    return points;
  }
};
function prune(points, nowMs) {
  while ((points[1]?.atMs ?? nowMs) < nowMs - SPAN_MS) points.shift();
  const [first] = points;
  if (first && first.atMs < nowMs - SPAN_MS - STEP_MS)
    first.range = first.last === void 0 ? void 0 : [first.last, first.last];
}
function readingsIn(text) {
  const readings = /* @__PURE__ */ new Map();
  const walk = (value, path) => {
    if (path.length > PATH_CHARACTERS_MAX) return;
    if (typeof value === "object" && value !== null) {
      readings.set(path, "an object");
      for (const [key, part] of Object.entries(value)) {
        const name = asName(key).replaceAll(".", "\\u{2e}") || '""';
        walk(part, path ? `${path}.${name}` : name);
      }
    } else if (Number.isFinite(value)) readings.set(path, value);
    else readings.set(path, value === null ? "null" : "not a number");
  };
  try {
    const body = JSON.parse(text);
    walk(typeof body === "number" ? { [WHOLE_BODY]: body } : body, "");
  } catch {
    readings.set("", "not a number");
  }
  return readings;
}

// src/period.ts
var BURST_MS = 20;
var [INTERVALS_MIN, INTERVALS_MAX] = [3, 8];
var OVERDUE_PERIODS = 3;
var OVERDUE_MS_MIN = 1e3;
var Period = class {
  #intervalsMs = [];
  #countedAtMs = -Infinity;
  /** No interval is measured across `gapAtMs`, when messages were last missed. */
  note(atMs, gapAtMs) {
    if (atMs - this.#countedAtMs < BURST_MS) return;
    if (this.#countedAtMs > gapAtMs) this.#intervalsMs.push(atMs - this.#countedAtMs);
    if (this.#intervalsMs.length > INTERVALS_MAX) this.#intervalsMs.shift();
    this.#countedAtMs = atMs;
  }
  /** The second longest, so that one past silence is ignored and an uneven rhythm is allowed for. */
  get usualMs() {
    if (this.#intervalsMs.length < INTERVALS_MIN) return void 0;
    return [...this.#intervalsMs].sort((a, b) => b - a)[1];
  }
  isOverdue(silentMs) {
    return silentMs > OVERDUE_MS_MIN && silentMs > OVERDUE_PERIODS * (this.usualMs ?? Infinity);
  }
};

// src/traffic.ts
var URIS_MAX = 1e4;
var BODIES_BYTES_MAX = 64 << 20;
var KEPT_BYTES = 32 << 10;
var PREVIEW_BYTES = 400;
var SENDERS_MAX = 8;
var RATE_WINDOW_MS = 1500;
var Traffic = class {
  /** The numbers of the followed URI. */
  history = new History();
  forgotten = 0;
  #entries = /* @__PURE__ */ new Map();
  #followed = "";
  #bodiesBytes = 0;
  #outages = 0;
  /** When messages were last missed. Silence counts from no earlier than that. */
  #gapAtMs = -Infinity;
  #lastLookMs;
  constructor(nowMs) {
    this.#lastLookMs = nowMs;
  }
  note(message2, nowMs) {
    const { method, processName, username, body, ageMs } = message2;
    const uri = shownUri(message2.uriBytes ?? message2.uri);
    const entry = this.#take(uri) ?? {
      period: new Period(),
      senders: [],
      count: 0,
      countAtLastLook: 0
    };
    const atMs = nowMs - (ageMs ?? 0);
    entry[isPub(method) ? "value" : "command"] = {
      method,
      processName,
      username,
      body: body.length > KEPT_BYTES ? body.slice(0, KEPT_BYTES) : body,
      bytes: body.length,
      atMs,
      dateMs: Date.now() - (ageMs ?? 0),
      outages: this.#outages
    };
    const sender = senderOf(entry, message2);
    sender.atMs = Math.max(sender.atMs, atMs);
    if (ageMs === void 0) {
      entry.count++;
      sender.count++;
      if (isPub(method)) entry.period.note(nowMs, this.#gapAtMs);
    }
    if (isPub(method) && uri === this.#followed) this.#noteNumbers(body, nowMs);
    this.#put(uri, entry);
    this.#makeRoom();
  }
  /** Takes back a `pub` that turns out to have been refused. */
  retract({ uri, body }) {
    const entry = this.#take(shownUri(uri));
    if (entry?.value?.body.buffer === body.buffer) entry.value = void 0;
    if (entry) this.#put(shownUri(uri), entry);
  }
  noteOutage(nowMs) {
    this.#outages++;
    this.history.noteOutage(nowMs);
  }
  /** Until now, the page may have missed messages. */
  noteGap(nowMs) {
    this.#gapAtMs = nowMs;
  }
  /** The URI is never forgotten, and its numbers are kept. */
  follow(uri, nowMs) {
    if (uri === this.#followed) return;
    [this.#followed, this.history] = [uri, new History()];
    const value = this.#entries.get(uri)?.value;
    if (value?.outages === this.#outages) this.#noteNumbers(value.body, nowMs);
  }
  rows(nowMs) {
    const elapsedMs = Math.max(1, nowMs - this.#lastLookMs);
    const weight = 1 - Math.exp(-elapsedMs / RATE_WINDOW_MS);
    this.#lastLookMs = nowMs;
    return Array.from(this.#entries, ([uri, entry]) => {
      const lately = 1e3 * (entry.count - entry.countAtLastLook) / elapsedMs;
      const usual = entry.perSecond ?? (entry.count > 2 ? lately : 0);
      entry.perSecond = usual + weight * (lately - usual);
      entry.countAtLastLook = entry.count;
      return { uri, perSecond: entry.perSecond, isOverdue: this.#isOverdue(entry, nowMs) };
    });
  }
  /** A preview has the start of each body, on one line. */
  summary(uri, nowMs, extent) {
    const entry = this.#entries.get(uri);
    if (!entry) return void 0;
    const [value, command] = [entry.value, entry.command].map((kept) => {
      if (!kept) return void 0;
      const body = kept.body.subarray(0, extent === "preview" ? PREVIEW_BYTES : void 0);
      const shown = asText(body, body.length < kept.bytes);
      if (extent === "preview")
        shown.text = shown.text.replace(/[\r\n]\s*/g, " ") + (body.length < kept.bytes ? "\u2026" : "");
      return {
        ...shown,
        method: asName(kept.method),
        from: nameOf(kept),
        bytes: kept.bytes,
        shownBytes: body.length,
        ageMs: nowMs - kept.atMs,
        dateMs: kept.dateMs,
        isStale: kept.outages < this.#outages
      };
    });
    const [usualPeriodMs, isOverdue] = [entry.period.usualMs, this.#isOverdue(entry, nowMs)];
    return { value, command, count: entry.count, usualPeriodMs, isOverdue };
  }
  /** Those who have sent to the URI or below it, in the order of their names. */
  senders(uri, nowMs) {
    const [all, below] = [/* @__PURE__ */ new Map(), uri.replace(/\/?$/, "/")];
    for (const [other, { senders }] of this.#entries) {
      if (other !== uri && !other.startsWith(below)) continue;
      for (const one of senders) {
        const key = `${one.processName}
${one.username}
${one.method}`;
        const sum = all.get(key) ?? {
          name: nameOf(one),
          method: asName(one.method),
          count: 0,
          ageMs: Infinity
        };
        sum.count += one.count;
        sum.ageMs = Math.min(sum.ageMs, nowMs - one.atMs);
        all.set(key, sum);
      }
    }
    return [...all].sort(([a], [b]) => a < b ? -1 : 1).map(([, sender]) => sender);
  }
  #isOverdue({ value, period }, nowMs) {
    return value !== void 0 && period.isOverdue(nowMs - Math.max(value.atMs, this.#gapAtMs));
  }
  #noteNumbers(body, nowMs) {
    this.history.note(new TextDecoder().decode(body), nowMs);
  }
  #take(uri) {
    const entry = this.#entries.get(uri);
    if (entry) this.#bodiesBytes -= bodiesBytes(entry);
    this.#entries.delete(uri);
    return entry;
  }
  #put(uri, entry) {
    this.#entries.set(uri, entry);
    this.#bodiesBytes += bodiesBytes(entry);
  }
  /** It frees a hundredth, since finding the oldest in a map costs more with each deletion. */
  #makeRoom() {
    const isAbove = (share) => this.#entries.size > share * URIS_MAX || this.#bodiesBytes > share * BODIES_BYTES_MAX;
    if (!isAbove(1)) return;
    for (const oldest of this.#entries.keys()) {
      if (oldest === this.#followed) continue;
      this.#take(oldest);
      this.forgotten++;
      if (!isAbove(0.99)) return;
    }
  }
};
function isPub(method) {
  return method.startsWith("pub");
}
function bodiesBytes({ value, command }) {
  return (value?.body.length ?? 0) + (command?.body.length ?? 0);
}
function nameOf({ processName, username }) {
  return asName(processName) + (username && ` (${asName(username)})`);
}
function senderOf({ senders }, { method, processName, username }) {
  let sender = senders.find(
    (one) => one.processName === processName && one.method === method && one.username === username
  );
  if (sender) return sender;
  if (senders.length === SENDERS_MAX) senders.sort((a, b) => b.atMs - a.atMs).pop();
  senders.push(sender = { method, processName, username, count: 0, atMs: -Infinity });
  return sender;
}

// src/command.ts
var REPLY_TIMEOUT_MS = 5e3;
var UNKNOWN = {
  kind: "unknown",
  words: "Outcome unknown. The broker has not confirmed this, so it may have been carried out, or may be later."
};
function send(listener2, command, tell) {
  const { bus, state, traffic: traffic2 } = listener2;
  listener2.onRefused = void 0;
  if (bus?.state !== "live") {
    const isAway = state.name.endsWith("-away") && state.name !== "turned-away";
    return tell(notSent(isAway ? "the bus is away" : "this page is not connected"));
  }
  const body = new TextEncoder().encode(command.body);
  const own = { ...command, body, processName: "this page", username: "" };
  const noteOwn = () => traffic2.note(own, performance.now());
  if (!isPub(command.method)) return request(bus, command, noteOwn, tell);
  let isRefused = false;
  listener2.onRefused = (why) => {
    isRefused = true;
    traffic2.retract(own);
    tell(notSent(why));
  };
  void publish(bus, command).then((outcome) => {
    if (isRefused) return;
    if (outcome.kind === "done") noteOwn();
    tell(outcome);
  });
}
async function publish(bus, { method, uri, body }) {
  try {
    bus.send(method, uri, body);
  } catch (error) {
    return notSent(error.message);
  }
  const untilMs = performance.now() + REPLY_TIMEOUT_MS;
  for (let answers = 0; answers < 2; ) {
    const error = await bus.waitForResponder(uri, 0).catch((error2) => error2);
    if (bus.state !== "live" || performance.now() > untilMs) return UNKNOWN;
    if (error?.kind === "timed-out") continue;
    if (error && (error.kind !== "failed" || error.status === 1 /* Failed */)) return UNKNOWN;
    answers++;
  }
  return { kind: "done", words: "Published. A pub has no reply, so who has read it is not known." };
}
function request(bus, { method, uri, body }, noteOwn, tell) {
  const startedMs = performance.now();
  let [isRouted, hasEnded] = [false, false];
  void bus.request(method, uri, body, REPLY_TIMEOUT_MS).then(
    (reply) => {
      if (!isRouted) noteOwn();
      const words = `Reply after ${(performance.now() - startedMs).toFixed(1)} ms`;
      return { kind: "done", words, reply: asText(reply.body) };
    },
    (error) => withoutReply(error, method, isRouted)
  ).then((outcome) => {
    hasEnded = true;
    tell(outcome);
  });
  bus.waitForResponder(uri, REPLY_TIMEOUT_MS).then(
    () => {
      if (hasEnded) return;
      isRouted = true;
      noteOwn();
      tell({ kind: "waiting", words: "Sent. Waiting for a reply\u2026" });
    },
    () => void 0
  );
}
function withoutReply({ kind, status, message: message2 }, method, isRouted) {
  if (status === 4 /* NoResponders */)
    return {
      kind: "failed",
      words: "It has no responder. Only passive subscribers can have heard it."
    };
  const isRefusal = [3 /* Forbidden */, 2 /* BadRequest */, 6 /* Busy */].some((it) => it === status);
  if (isRefusal || kind === "invalid" || kind === "full") return notSent(message2);
  if (!isRouted) return UNKNOWN;
  const lack = status === 5 /* TimedOut */ ? `no reply came in ${REPLY_TIMEOUT_MS / 1e3} seconds` : `no reply could be had: ${asLine(message2)}`;
  if (method === "get") return { kind: "failed", words: `Sent, but ${lack}.` };
  return {
    kind: "unknown",
    words: `Sent, but ${lack}. It may have been carried out, have been dropped, or still be waiting.`
  };
}
function notSent(why) {
  return { kind: "failed", words: `Not sent: ${asLine(why)}.` };
}

// src/gateway.ts
var TIMEOUT_MS = 5e3;
var BUS_URL = new URL("bus", self.location.href.replace(/^http/, "ws")).href;
async function absence() {
  const { status, text } = await get("health");
  if (status < 500) return void 0;
  return status === 503 && text.includes("broker") ? "broker-away" : "gateway-away";
}
async function counters(token) {
  const { status, text } = await get("stats", { authorization: `Bearer ${token}` });
  if (status === 200) return JSON.parse(text).clients;
  const why = text.startsWith("the ") ? text.trim() : `the request got the status ${status}`;
  throw new FlowError("failed", why, { status: status < 500 ? 3 /* Forbidden */ : 1 /* Failed */ });
}
async function get(path, headers = {}) {
  try {
    const response = await fetch(path, { headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
    return { status: response.status, text: await response.text() };
  } catch {
    return { status: 504, text: "the gateway does not answer" };
  }
}

// src/listener.ts
var CONNECT_TIMEOUT_MS = 1e4;
var RETRY_MS = 1e3;
var CLIENTS_REFRESH_MS = 1e3;
var NOTICE_SHOWN_MS = 15e3;
var RETRY_AFTER_REFUSAL_MS = 3e4;
var pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
var Listener = class {
  traffic = new Traffic(performance.now());
  bus;
  state = { name: "connecting", sinceMs: Date.now(), why: "" };
  missed = 0;
  clients = [];
  /** Why the broker's counters are not known, if they are not. */
  noCounters;
  /** Is told of each message of this page's that the gateway or the broker has refused. */
  onRefused;
  #notice;
  #token = "";
  /** It counts the tokens that were given, so that the work for an earlier one ends. */
  #attempt = 0;
  get notice() {
    return Date.now() - (this.#notice?.atMs ?? 0) < NOTICE_SHOWN_MS ? this.#notice : void 0;
  }
  /** Every gateway wants a token, so nothing is tried without one. */
  useToken(tokenOrLink) {
    this.#token = readLink(tokenOrLink)?.token ?? tokenOrLink;
    this.#attempt++;
    this.bus?.close();
    this.#enter(this.#token ? "connecting" : "no-token");
    if (this.#token) void this.#keepListening(this.#attempt);
  }
  #enter(name, why = "") {
    if (name === this.state.name) return;
    if (this.state.name === "live") this.traffic.noteOutage(performance.now());
    this.traffic.noteGap(name === "live" ? performance.now() : Infinity);
    this.state = { name, sinceMs: Date.now(), why };
    [this.#notice, this.clients] = [void 0, []];
    if (name === "live") void this.#keepListingClients(this.state);
  }
  /** It does the reconnecting itself, so that each failure has its words and fills no log. */
  async #keepListening(attempt) {
    const isWanted = () => attempt === this.#attempt;
    for (let failures = 0; isWanted(); ) {
      const failure = await this.#listen(isWanted).catch((error) => error);
      if (!isWanted()) return;
      if (failure?.reason === "token") return this.#enter("wrong-token");
      if (failure?.reason === "broker-away") this.#enter("broker-away");
      let away = await absence();
      failures = failure && !away ? failures + 1 : 0;
      if (failure && failures > 1 && isWanted())
        this.#enter("turned-away", asLine(failure.message));
      if (!away) await pause(Math.min(RETRY_MS * 2 ** (failures - 1), RETRY_AFTER_REFUSAL_MS));
      for (; away && isWanted(); away = await absence()) {
        this.#enter(away);
        await pause(RETRY_MS);
      }
    }
  }
  async #listen(isWanted) {
    const options = { token: this.#token, reconnect: false, timeoutMs: CONNECT_TIMEOUT_MS };
    const bus = await Bus.connect(BUS_URL, options);
    try {
      await bus.subscribe([{ uri: "/", passive: true, lastValues: true }]);
      if (!isWanted()) return;
      this.bus = bus;
      this.#enter("live");
      for await (const next of bus) {
        if (!isWanted()) return;
        if (next.kind === "notice") {
          this.#noteNotice(next);
        } else {
          this.traffic.note(next, performance.now());
          if (bus.state === "live") next.reply?.();
        }
      }
    } finally {
      if (this.bus === bus) this.bus = void 0;
      bus.close();
    }
  }
  #noteNotice({ reason, text, shed }) {
    this.missed += Number(shed);
    if (shed > 0n && this.state.name === "live") this.traffic.noteGap(performance.now());
    if (reason === "refused" && !/^a (request to|reply) /.test(text)) this.onRefused?.(text);
    if (reason === "broker-away" || reason === "gateway-away") this.#enter(reason);
    else if (reason === "broker-back" || reason === "gateway-back") this.#enter("live");
    else this.#notice = { text: asLine(text), atMs: Date.now() };
  }
  /** Reading the whole list each time keeps it right through gaps and restarts of the broker. */
  async #keepListingClients(live) {
    const readPresence = rarelyIfRefused(() => this.bus?.lastValues([PRESENCE_URI]));
    const readCounters = rarelyIfRefused(() => counters(this.#token));
    while (this.state === live) {
      const [ups, stats] = await Promise.all([readPresence(), readCounters()]);
      if (this.state !== live) return;
      this.noCounters = stats instanceof Error ? asLine(stats.message) : void 0;
      this.clients = clientsIn(
        Array.isArray(ups) ? ups : [],
        Array.isArray(stats) ? stats : void 0,
        Date.now()
      );
      await pause(CLIENTS_REFRESH_MS);
    }
  }
};
function rarelyIfRefused(read2) {
  let [refusal, untilMs] = [void 0, 0];
  return async () => {
    if (performance.now() < untilMs) return refusal;
    try {
      return await read2();
    } catch (error) {
      const { status } = refusal = error;
      if (status === 3 /* Forbidden */ || status === 2 /* BadRequest */)
        untilMs = performance.now() + RETRY_AFTER_REFUSAL_MS;
      return refusal;
    }
  };
}

// src/tree.ts
var order = new Intl.Collator("en", { numeric: true });
function lines(rows, filter, collapsed) {
  const words = filter.toLowerCase().split(/\s+/).filter(Boolean);
  const empty = () => ({ children: /* @__PURE__ */ new Map(), perSecond: 0, overdue: 0 });
  const root = empty();
  for (const row of rows) {
    if (!words.every((word) => row.uri.toLowerCase().includes(word))) continue;
    let node = root;
    for (const name of row.uri.slice(1).split("/")) {
      const child = node.children.get(name) ?? empty();
      node.children.set(name, child);
      node = child;
      node.perSecond += row.perSecond;
      node.overdue += Number(row.isOverdue);
    }
  }
  const below = (parent, prefix, depth) => [...parent.children].sort(([a], [b]) => order.compare(a, b) || (a < b ? -1 : 1)).flatMap(([name, node]) => {
    const [uri, { perSecond, overdue, children }] = [`${prefix}/${name}`, node];
    const line = {
      uri,
      name: name || "/",
      depth,
      hasChildren: children.size > 0,
      perSecond,
      overdue
    };
    const isOpen = words.length > 0 || !collapsed.has(uri);
    return isOpen ? [line, ...below(node, uri, depth + 1)] : [line];
  });
  return below(root, "", 0);
}

// src/worker.ts
var TREE_KEPT_MS = 300;
var LISTED_MAX = 200;
var SUBSCRIPTIONS_LISTED_MAX = 6;
var listener = new Listener();
var { traffic } = listener;
var tree = { key: "", atMs: 0, rows: [], lines: [] };
var sent;
function excerpt(all) {
  return { items: all.slice(0, LISTED_MAX), more: Math.max(0, all.length - LISTED_MAX) };
}
function brief(client) {
  return { ...client, subscriptions: client.subscriptions.slice(0, SUBSCRIPTIONS_LISTED_MAX) };
}
function snapshot(view) {
  const [nowMs, key] = [
    performance.now(),
    JSON.stringify([view.filter, view.collapsed, view.isOverdueOnly])
  ];
  if (key !== tree.key || nowMs - tree.atMs > TREE_KEPT_MS) {
    const rows = traffic.rows(nowMs);
    const shown = view.isOverdueOnly ? lines(
      rows.filter((row) => row.isOverdue),
      view.filter,
      /* @__PURE__ */ new Set()
    ) : lines(rows, view.filter, new Set(view.collapsed));
    tree = { key, atMs: nowMs, rows, lines: shown };
  }
  let followedIndex = tree.lines.findIndex(({ uri }) => uri === view.followed);
  if (view.step !== 0)
    followedIndex = Math.min(Math.max(0, followedIndex + view.step), tree.lines.length - 1);
  const followed = tree.lines[followedIndex]?.uri ?? view.followed;
  traffic.follow(followed, nowMs);
  const first = Math.max(0, Math.min(view.first, tree.lines.length - view.count));
  const { state, missed, notice, clients, noCounters } = listener;
  const behind = clients.filter(({ trouble }) => trouble === "behind");
  return {
    state,
    missed,
    notice,
    uris: tree.rows.length,
    overdue: tree.rows.filter((row) => row.isOverdue).length,
    forgotten: traffic.forgotten,
    perSecond: tree.rows.reduce((sum, row) => sum + row.perSecond, 0),
    lineCount: tree.lines.length,
    first,
    lines: tree.lines.slice(first, first + view.count).map((line) => ({ ...line, summary: traffic.summary(line.uri, nowMs, "preview") })),
    followed,
    followedIndex,
    detail: traffic.summary(followed, nowMs, "whole"),
    plot: traffic.history.plot(view.fields, view.fieldSearch, nowMs),
    hearers: excerpt(followed ? hearers(clients, followed).map(brief) : []),
    senders: excerpt(followed ? traffic.senders(followed, nowMs) : []),
    clients: excerpt(clients.map(brief)),
    behind: behind.length,
    isListCut: clients.some((one) => one.subscriptions.length < one.subscriptionCount),
    noCounters,
    sent: sent && { ...sent, behind: hearers(behind, shownUri(sent.command.uri)).map(brief)[0] }
  };
}
async function answer(request2) {
  switch (request2.method) {
    case "token":
      listener.useToken(request2.json());
      return null;
    case "snapshot":
      return snapshot(request2.json());
    case "send": {
      const command = request2.json();
      const latest = { command, outcome: { kind: "waiting", words: "Sending\u2026" } };
      sent = latest;
      return new Promise(
        (resolve) => send(listener, command, (outcome) => {
          latest.outcome = outcome;
          resolve(null);
        })
      );
    }
  }
}
async function respond(delivery, responder) {
  try {
    const body = JSON.stringify(await answer(read(delivery)));
    responder.respond(message(new Builder(), "set", "", body));
  } catch (error) {
    responder.conclude(1 /* Failed */, error.message);
  }
}
async function servePage() {
  for await (const received of new Flow(workerTransport(self))) {
    if (received.form === "message" && received.responder)
      void respond(received, received.responder);
  }
}
void servePage();
