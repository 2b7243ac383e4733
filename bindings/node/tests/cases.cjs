// Programs on the addon's own interface, in the language of Node 12. addon.rs runs each by its name.
"use strict";

const assert = require("assert").strict;
const { execFileSync } = require("child_process");
const { once } = require("events");
const fs = require("fs");
const { userInfo } = require("os");
const { Worker } = require("worker_threads");

const ORIGINAL = "/usr/local/lib/fims.node";
const { napi_fims, napi_fims_message } = require(ORIGINAL);

const PATIENCE_US = 60e6;
const NOTHING = [0, 0, 0, 0, 0];

/** Has the test do something, and gives its answer. */
function ask(action) {
  const answer = Buffer.alloc(1000);
  fs.writeSync(1, `${action}\n`);
  return answer.toString("utf8", 0, fs.readSync(0, answer) - 1);
}

function join(...uris) {
  const bus = new napi_fims();
  assert.equal(bus.connect("case"), true);
  if (uris.length > 0) assert.equal(bus.subscribe(...uris), true);
  return bus;
}

const parts = (it) => [
  it.getMethod(),
  it.getUri(),
  it.getReplyTo(),
  it.getBody(),
  it.getUsername(),
];

function next(bus, microseconds = PATIENCE_US, message = new napi_fims_message()) {
  assert.equal(bus.receiveTimeout(message, microseconds), true);
  return parts(message);
}

const publish = (bus, body, uri = "/a") => bus.send("pub", uri, null, body, null);

function passes(sender, receiver, body) {
  assert.equal(publish(sender, body), true);
  assert.equal(next(receiver)[3], body);
}

const inWorker = (code) =>
  new Worker(
    `const { napi_fims, napi_fims_message } = require("${ORIGINAL}");
     const [bus, message] = [new napi_fims(), new napi_fims_message()];
     bus.connect("worker"), bus.subscribe("/worker");
     require("worker_threads").parentPort.postMessage("ready");
     ${code}`,
    { eval: true },
  );

const cases = {
  exchange() {
    const [sender, receiver, message] = [join(), join("/old"), new napi_fims_message()];
    assert.deepEqual(parts(message), NOTHING);
    assert.equal(receiver.subscribe("/a", "/b"), true);
    publish(sender, "unheard", "/old");
    const whole = ["get", "/b/grün/😀", "/rückweg", '{"kW":"½ 😀"}', "jörg"];
    assert.equal(sender.send(...whole), true);
    assert.equal(receiver.receive(message), true);
    assert.deepEqual(parts(message), whole);

    for (const absent of [null, ""]) {
      sender.send("set", "/a", absent, absent, absent);
      assert.deepEqual(next(receiver, 0, message), ["set", "/a", 0, 0, userInfo().username]);
    }
    for (const body of ["not JSON", "a\0b", "x".repeat(900000), "ü".repeat(450000)])
      passes(sender, receiver, body);

    publish(sender, "kept");
    assert.deepEqual(next(receiver, -1, message), NOTHING);
    assert.equal(next(receiver, 2 ** 32 + 1, message)[3], "kept");
    for (const microseconds of [0.5, 50, 300000]) {
      const began = process.hrtime.bigint();
      assert.deepEqual(next(receiver, microseconds, message), NOTHING);
      assert.ok(Number(process.hrtime.bigint() - began) >= microseconds * 1000);
    }
  },

  connect_and_close() {
    const bus = new napi_fims();
    assert.deepEqual([bus.subscribe("/a"), publish(bus, "1"), next(bus)], [false, false, NOTHING]);
    assert.equal(bus.connect("n".repeat(256)), false);
    assert.deepEqual([bus.connect(), bus.connect(), bus.isConnected("extra")], [true, false, true]);
    assert.equal(ask("list"), "Unknown Node Module on a lane");
    assert.equal(bus.close("extra"), undefined);
    bus.close();
    assert.deepEqual([bus.isConnected(), bus.connect("again")], [false, true]);

    const receiver = join("/a");
    process.once("SIGTERM", () => {
      publish(bus, "last");
      bus.close();
      assert.equal(next(receiver)[3], "last");
      process.exit(0);
    });
    setTimeout(assert.fail, PATIENCE_US / 1000);
    process.kill(process.pid, "SIGTERM");
  },

  bad_input() {
    const [sender, receiver] = [join(), join("/a")];
    const sound = ["pub", "/a", null, "1", null];
    const changed = (place, value) => sound.map((it, index) => (index === place ? value : it));
    const wrong = [[], sound.slice(0, 4), [...sound, null], changed(0, null), changed(1, null)];
    for (const place of sound.keys())
      for (const value of [undefined, 1, {}, Buffer.of(1)]) wrong.push(changed(place, value));
    for (const list of wrong) assert.throws(() => sender.send(...list), TypeError);
    for (const list of [[], [["/a"]], ["/a", 1]])
      assert.throws(() => receiver.subscribe(...list), TypeError);
    for (const list of [[], [{}, 1], [sender, 1], [new napi_fims_message(), "1"]])
      assert.throws(() => receiver.receiveTimeout(...list), TypeError);
    assert.throws(() => receiver.receive(null), TypeError);

    for (const long of ["/".padEnd(256, "x"), "/".padEnd(129, "ü"), "/".padEnd(2e6, "x")]) {
      for (const place of [0, 1, 2, 4]) assert.equal(sender.send(...changed(place, long)), false);
      assert.equal(receiver.subscribe(long), false);
      passes(sender, receiver, "after a long string");
    }
    assert.equal(receiver.subscribe(...Array.from({ length: 256 }, (_, n) => `/${n}`)), false);
    for (const body of ["x".repeat(924289), "😀".repeat(231073), "x".repeat(5e7)]) {
      assert.equal(publish(sender, body), false);
      passes(sender, receiver, "after a long body");
    }
    ask("send bytes");
    assert.deepEqual(next(receiver).slice(1, 4), ["/a/\ufffd", "/cut", "1\ufffd2"]);
    assert.equal(next(receiver)[3], "{}");
    assert.deepEqual([receiver.subscribe("no slash"), receiver.isConnected()], [false, false]);
  },

  lose_the_broker() {
    const [sender, receiver] = [join(), join("/a", "/b")];
    publish(sender, "before");
    // The broker answers this only when it has routed that.
    sender.subscribe("/c");
    ask("kill");
    assert.equal(next(receiver)[3], "before");
    assert.deepEqual([next(receiver, 0), receiver.isConnected()], [NOTHING, false]);
    while (publish(sender, "lost"));
    assert.deepEqual([sender.subscribe("/c"), sender.isConnected()], [false, false]);
    assert.equal(sender.connect("case"), false);
    ask("start");
    assert.ok(sender.connect("case") && receiver.connect("case") && receiver.subscribe("/a"));
    passes(sender, receiver, "after");
  },

  reconnect() {
    const receiver = join("/a");
    ask("kill");
    assert.deepEqual([next(receiver, 1000), receiver.isConnected()], [NOTHING, true]);
    ask("start");
    const sender = join();
    do publish(sender, "after");
    while (next(receiver, 10000)[3] !== "after");
  },

  fall_behind() {
    const [sender, receiver] = [join(), join("/a")];
    const SENT = 3000;
    for (let count = 0; count < SENT;) count += publish(sender, "x".repeat(4000));
    while (!publish(sender, "last"));
    sender.subscribe("/c");
    let heard = 0;
    while (next(receiver)[3] !== "last") heard++;
    receiver.close();
    fs.writeSync(2, `${SENT - heard} were missed\n`);
  },

  pass_over_a_plain_body() {
    const [sender, receiver] = [join(), join("/a")];
    ask("send bytes");
    passes(sender, receiver, "secret");
  },

  // The event loop never turns here, so no finalizer would run.
  drop_messages() {
    const [sender, receiver, body] = [join(), join("/a"), "x".repeat(500000)];
    const before = process.memoryUsage().rss;
    for (let count = 0; count < 600; count++) passes(sender, receiver, body);
    for (let count = 0; count < 3e6; count++) receiver.receiveTimeout(new napi_fims_message(), -1);
    const grown = process.memoryUsage().rss - before;
    assert.ok(grown < 150e6, `it has grown by ${grown} bytes`);
  },

  async use_workers() {
    const bus = join("/a");
    const answer = 'bus.receive(message), bus.send("set", "/a", null, message.getBody(), null);';
    const workers = [
      inWorker(answer),
      inWorker(answer),
      inWorker("for (;;) bus.receive(message);"),
    ];
    await Promise.all(workers.map((worker) => once(worker, "message")));
    const ends = workers.map((worker) => once(worker, "exit"));
    publish(bus, "to all", "/worker");
    assert.deepEqual([next(bus)[3], next(bus)[3]], ["to all", "to all"]);
    workers[2].terminate();
    await Promise.all(ends);
    while (ask("list") !== "case on a lane");
    passes(join(), bus, "after");
  },

  find_the_addon() {
    const ours = require.resolve(ORIGINAL);
    assert.notEqual(ours, ORIGINAL);
    for (const path of ["/usr/local/lib/fims", `${"../".repeat(30)}usr/local/lib/fims.node`])
      assert.equal(require(path).napi_fims, napi_fims);
    assert.throws(() => require("/usr/local/lib/fims_2.node"), { code: "MODULE_NOT_FOUND" });
    const script = `cd / && "$0" -p 'new (require("${ORIGINAL}").napi_fims)().connect()'`;
    assert.equal(String(execFileSync("sh", ["-c", script, process.execPath])), "true\n");
  },
};

// A case that is left waiting for nothing has not passed.
process.exitCode = 1;
Promise.resolve(cases[process.argv[2]]()).then(() => (process.exitCode = 0), console.error);
