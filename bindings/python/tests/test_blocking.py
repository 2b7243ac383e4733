import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import fims


def serve(subscription, answer=lambda request: request.body):
    def loop():
        for request in subscription:
            request.reply(answer(request))

    thread = threading.Thread(target=loop, daemon=True)
    thread.start()
    return thread


@pytest.mark.parametrize("lane", [True, False])
def test_a_body_is_bytes_text_or_json(site, lane):
    bus, heard = site.connect(lane=lane), site.connect(lane=lane).subscribe("/a")
    assert bus.has_lane == lane
    for body, expected in [
        (bytes(range(256)), bytes(range(256))),
        (bytearray(b"\0\xff"), b"\0\xff"),
        (memoryview(b"abc")[1:], b"bc"),
        ("Zürich ⚡🔋", "Zürich ⚡🔋".encode()),
        ({"größe": [1, 2.5]}, '{"größe":[1,2.5]}'.encode()),
        (None, b"null"),
        (0, b"0"),
    ]:
        bus.send("pub", "/a/é", body, username="ops")
        message = heard.receive()
        assert (message.method, message.uri, message.body) == ("pub", "/a/é", expected)
        assert (message.process_name, message.username, message.age) == ("test", "ops", None)


def test_what_cannot_be_sent_or_read_is_invalid(site):
    bus, heard = site.connect(), site.connect().subscribe("/a")
    for body in [float("nan"), {1, 2}, object(), "\ud800", bytes(1 << 20)]:
        with pytest.raises(fims.Invalid):
            bus.send("pub", "/a", body)
    with pytest.raises(ValueError, match="uri is empty"):
        bus.send("pub", "")
    bus.send("pub", "/a", b"P\xc3")
    with pytest.raises(fims.Invalid, match="not UTF-8"):
        heard.receive().text()
    bus.send("pub", "/a", "{")
    message = heard.receive()
    with pytest.raises(fims.Invalid, match="not JSON"):
        message.json()
    with pytest.raises(fims.Invalid, match="replyto"):
        message.reply()


def test_a_request_is_answered_or_says_why_not(site):
    bus, server = site.connect(), site.connect()
    with pytest.raises(fims.NoResponders):
        bus.request("get", "/a")
    with pytest.raises(fims.Denied):
        bus.request("set", "/_bus/a")
    with pytest.raises(fims.Timeout):
        bus.wait("/a", timeout=0.01)
    requests = server.subscribe("/a")
    bus.wait("/a")
    with pytest.raises(TimeoutError):
        bus.request("get", "/a", timeout=0.2)
    with pytest.raises(fims.Timeout):
        requests.receive(timeout=0.2)
    notice = site.notices.get()
    assert (notice.reason, notice.shed) == ("shed", 1)
    thread = serve(requests, lambda request: request.json())
    assert bus.request("get", "/a", {"soc": 87}, timeout=None).json() == {"soc": 87}
    assert bus.request("get", "/a", None, timeout=float("inf")).body == b"null"
    requests.close()
    thread.join()
    bus.close()
    with pytest.raises(fims.Closed):
        bus.send("pub", "/a")


def test_last_values_groups_presence_and_stats(site):
    bus = site.connect()
    for number in (1, 2):
        bus.send("pub", f"/components/{number}/kw", number)
    bus.flush()
    assert [value.json() for value in bus.last_values("/components")] == [1, 2]
    assert bus.subscribe("/components/*/kw", last=True).receive().age >= 0
    assert bus.drop_last_values("/components/1") == 1

    presence = bus.subscribe(fims.PRESENCE)
    for name in "ab":
        worker = site.connect()
        serve(worker.subscribe("/job", group="workers"), lambda _, name=name: name)
        serve(worker.subscribe("/name"), lambda _, name=name: name)
    assert presence.receive().json()["state"] == "up"
    assert len(bus.clients()) == len(bus.stats()["clients"]) == 3
    assert sorted(bus.request("get", "/job").text() for _ in "ab") == ["a", "b"]
    replies = bus.request_all("get", "/name", timeout=None, count=2)
    assert sorted(reply.text() for reply in replies) == ["a", "b"]


def test_bodies_are_sealed_and_a_plain_one_is_a_notice(site):
    key = site.folder / "key"
    assert site.start("fims", "keygen", key).wait() == 0
    keyed, plain = site.connect(key_file=key).subscribe("/a"), site.connect()
    overheard = plain.subscribe("/a")
    plain.send("pub", "/a", "plain")
    plain.flush()
    site.connect(key_file=key).send("pub", "/a", "secret")
    assert keyed.receive().text() == "secret"
    assert site.notices.get().reason == "skipped"
    assert b"secret" not in overheard.receive().body


def test_threads_share_a_bus_and_a_subscription(site):
    bus, server = site.connect(), site.connect()
    requests = server.subscribe("/echo")
    threads = [serve(requests) for _ in range(4)]
    with ThreadPoolExecutor(8) as pool:
        replies = pool.map(lambda n: bus.request("get", "/echo", n, timeout=None), range(2000))
        assert [reply.json() for reply in replies] == list(range(2000))
    server.close()
    for thread in threads:
        thread.join()


def test_a_send_waits_for_room_or_times_out(site):
    bus = site.connect(send_timeout=0.01)
    site.broker.send_signal(signal.SIGSTOP)
    with pytest.raises(fims.Timeout):
        list(bus.send("pub", "/a", bytes(100_000)) for _ in range(10_000))


def test_a_loop_outlasts_a_restart_and_is_told(site):
    heard = site.connect().subscribe("/a")
    with ThreadPoolExecutor() as pool:
        message = pool.submit(next, heard)
        site.kill_broker()
        assert site.notices.get().reason == "broker-away"
        with pytest.raises(ConnectionError, match="cannot connect"):
            site.connect()
        site.start_broker()
        assert site.notices.get().reason == "broker-back"
        site.connect().send("pub", "/a", "after")
        assert message.result().text() == "after"


@pytest.mark.parametrize("holding", ["", "unread = bus.subscribe('/a')"])
@pytest.mark.parametrize("ending", ["", "bus.close()"])
def test_a_notice_is_logged_though_nothing_receives(site, holding, ending):
    code = f"import fims\nbus = fims.connect('a')\n{holding}\nbus.send('set', '/_bus')\n{ending}"
    assert "denied a message to /_bus" in site.python(code).communicate()[1]


def test_a_failing_handler_ends_no_loop(site, caplog):
    bus = site.connect(on_notice=lambda _: 1 / 0)
    heard = bus.subscribe("/a")
    bus.send("set", "/_bus")
    bus.flush()
    site.connect().send("pub", "/a", 1)
    assert next(heard).json() == 1
    assert "ZeroDivisionError" in caplog.text


@pytest.mark.parametrize(
    "wait",
    [
        "next(bus.subscribe('/b'))",
        "bus.request('get', '/a', timeout=None)",
        "bus.wait('/nobody')",
        "fims.connect('b', socket='/nonexistent/socket', timeout=None)",
        "asyncio.run(listen())",
    ],
)
def test_ctrl_c_ends_a_wait(site, wait):
    silent = site.connect().subscribe("/a")
    child = site.python(f"""
import asyncio, fims, signal, sys, threading
signal.signal(signal.SIGINT, signal.default_int_handler)
async def listen():
    async with fims.aio.connect("b") as other:
        await (await other.subscribe("/b")).receive()
bus = fims.connect("a")
# So the other thread prints only once this one has let go of the GIL.
sys.setswitchinterval(1000)
may_print = threading.Lock()
may_print.acquire()
threading.Thread(target=lambda: may_print.acquire() and print("waiting")).start()
try:
    may_print.release()
    {wait}
except KeyboardInterrupt:
    bus.flush()
    print("interrupted")
""")
    assert child.stdout.readline() == "waiting\n"
    child.send_signal(signal.SIGINT)
    assert child.stdout.read() == "interrupted\n"
    silent.close()


def test_a_forked_child_is_told_and_leaves_the_parent_alone(site):
    serve(site.connect().subscribe("/echo"))
    child = site.python("""
import fims, os, sys
bus = fims.connect("parent")
heard = bus.subscribe("/a")
if os.fork() == 0:
    for use in (lambda: bus.send("pub", "/a"), lambda: bus.request("get", "/a"), heard.receive):
        try:
            use()
        except fims.Forked as error:
            print(error)
    fims.connect("child").send("pub", "/a", "from the child")
    sys.exit()
print(os.wait()[1], heard.receive().text(), bus.request("get", "/echo", "alive").text())
""")
    told = "a client cannot be used in a forked child; connect again there"
    assert child.communicate()[0].splitlines() == [told, told, told, "0 from the child alive"]
    with pytest.raises(fims.Forked, match="another process"):
        pickle.dumps(site.connect())
