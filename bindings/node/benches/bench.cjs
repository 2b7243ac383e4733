// Measures programs on the addon's interface, each in a process of its own, with one call and one new
// message object for each message. scripts/bench-node starts a broker for it.
"use strict";

const assert = require("assert").strict;
const { execFileSync, fork } = require("child_process");
const { readFileSync } = require("fs");
const { performance } = require("perf_hooks");
const { runInThisContext } = require("vm");

const [URI, REPLY_URI] = ["/components/ess_1", "/reply"];
const PATIENCE_US = 20e6;

/** So that the time is that of compiled code. */
const WARM_UP_SHARE = 0.25;

const CLIENTS = ["Plain socket", "`FIMS_LANE=off`", "Lane"];
const SCENARIOS = [
  { name: "128 B to 1, deliveries a second", bodyBytes: 128, measure: stream, digits: 0 },
  { name: "4 KiB to 1, deliveries a second", bodyBytes: 4096, measure: stream, digits: 0 },
  { name: "128 B round trip, µs", bodyBytes: 128, measure: roundTrip, digits: 1 },
];

/** @param {number[]} figures */
const median = (figures) => figures.sort((a, b) => a - b)[figures.length >> 1];

/** One end of a measurement. The first character of a body counts the messages. */
class Program {
  #count = 0;

  /**
   * @param {string} client
   * @param {string} uri
   * @param {number} bodyBytes
   */
  constructor(client, uri, bodyBytes) {
    process.env.FIMS_LANE = client === "Lane" ? "on" : "off";
    this.addon = client === "Plain socket" ? plainSocket() : require("/usr/local/lib/fims.node");
    this.bus = new this.addon.napi_fims();
    this.bodies = Array.from({ length: 64 }, (_, n) => Buffer.alloc(bodyBytes, 48 + n).toString());
    assert.ok(this.bus.connect("bench") && this.bus.subscribe(uri), "cannot subscribe");
  }

  send(method, replyto) {
    const isSent = this.bus.send(method, URI, replyto, this.bodies[this.#count++ & 63], "site");
    assert.ok(isSent, "a send has failed");
  }

  receive() {
    const message = new this.addon.napi_fims_message();
    this.bus.receiveTimeout(message, PATIENCE_US);
    assert.ok(message.getMethod() !== 0, "a message is missing");
    return message;
  }

  serve() {
    for (let message; (message = this.receive()).getMethod() !== "del";) {
      const [body, replyto] = [message.getBody(), message.getReplyTo()];
      assert.ok(body.charCodeAt(0) === 48 + (this.#count++ & 63), "a message is out of order");
      if (replyto) assert.ok(this.bus.send("set", replyto, null, body, "site"), "no reply");
    }
  }
}

/** The baseline has our own classes, so only what lies beneath them differs. */
function plainSocket() {
  const define = runInThisContext(readFileSync(`${__dirname}/../js/classes.js`, "utf8"));
  const addon = {};
  define(addon, () => require(process.env.PLAIN_SOCKET));
  return addon;
}

/**
 * What is under way fits a socket, so that nothing waits in the broker.
 * @param {Program} program
 * @param {number} endMs
 */
function stream(program, endMs) {
  const quarter = Math.floor(400000 / (2 * program.bodies[0].length + 1024));
  const beganMs = performance.now();
  let quarters = 0;
  while (performance.now() < endMs || quarters < 3) {
    for (let left = quarter; left > 0; left--) program.send("pub", left === 1 ? REPLY_URI : null);
    if (++quarters > 3) program.receive();
  }
  for (let left = 3; left > 0; left--) program.receive();
  return (1000 * quarters * quarter) / (performance.now() - beganMs);
}

/**
 * @param {Program} program
 * @param {number} endMs
 */
function roundTrip(program, endMs) {
  const times = [];
  for (let beganMs; (beganMs = performance.now()) < endMs || times.length === 0;) {
    program.send("get", REPLY_URI);
    program.receive().getBody();
    times.push(1000 * (performance.now() - beganMs));
  }
  return median(times);
}

function publish(client, index, seconds) {
  const { bodyBytes, measure } = SCENARIOS[index];
  const program = new Program(client, REPLY_URI, bodyBytes);
  const subscriber = fork(__filename, ["subscribe", client]);
  subscriber.on("exit", (status) => assert.equal(status, 0));
  program.receive();
  measure(program, performance.now() + 1000 * seconds * WARM_UP_SHARE);
  console.log(String(measure(program, performance.now() + 1000 * seconds)));
  program.send("del", null);
}

function subscribe(client) {
  const program = new Program(client, URI, 0);
  program.bus.send("set", REPLY_URI, null, "ready", null);
  program.serve();
}

function compare(rounds = 5, seconds = 1) {
  assert.ok(rounds >= 1 && seconds > 0, "usage: scripts/bench-node [ROUNDS [SECONDS]]");
  const print = (...cells) => console.log(`| ${cells.join(" | ")} |`);
  print("Median", ...CLIENTS, "Lane / plain socket");
  print("---", ...Array(CLIENTS.length + 1).fill("---:"));
  for (const [index, { name, digits }] of SCENARIOS.entries()) {
    const figures = CLIENTS.map(() => []);
    for (let round = 0; round < rounds; round++) {
      for (const [column, client] of CLIENTS.entries()) {
        const words = [...process.execArgv, __filename, "publish", client, index, seconds];
        figures[column].push(Number(execFileSync(process.execPath, words)));
      }
    }
    const medians = figures.map(median);
    print(
      name,
      ...medians.map((it) => it.toFixed(digits)),
      (medians[2] / medians[0]).toPrecision(3),
    );
  }
}

const [role, ...rest] = process.argv.slice(2);
if (role === "publish") publish(...rest);
else if (role === "subscribe") subscribe(...rest);
else compare(...process.argv.slice(2).map(Number));
