"""What a program has not been handed: its record, its expiry, and its loss with the broker."""

import asyncio
import signal
import time

import pytest
from conftest import until

import fims


def drain(subscription):
    """The bodies of what the broker has routed to it so far."""
    subscription._bus.flush()
    bodies = []
    while True:
        try:
            bodies.append(subscription.receive(0).json())
        except fims.Timeout:
            return bodies


def outbound(bus):
    return bus.stats()["outbound"]


def test_a_busy_member_lags_and_is_passed_over(site):
    busy = site.connect().subscribe("/jobs", group="g")
    free, sender, done = site.connect().subscribe("/jobs", group="g"), site.connect(), []
    for number in range(300):
        sender.send("set", "/jobs", number)
        sender.flush()
        done += drain(free)
    until(lambda: max(client["lag_ms"] for client in sender.stats()["clients"]) > 300)
    left = drain(busy)
    assert len(left) < 40
    assert sorted(done + left) == list(range(300))


def test_an_event_loop_reads_only_for_what_is_awaited(site):
    async def main():
        async with fims.aio.connect("a") as bus:
            heard, quiet = await bus.subscribe("/a"), await bus.subscribe("/b")
            with pytest.raises(fims.Timeout):
                await quiet.receive(0.01)
            # More than a lane holds, so the rest must wait in the broker.
            for _ in range(40):
                sender.send("set", "/a", bytes(100_000))
            sender.flush()
            await asyncio.sleep(0.3)
            assert outbound(sender)["queued"] > 0
            sender.send("set", "/b", "behind them")
            assert (await quiet.receive()).text() == "behind them"
            assert len([await heard.receive() for _ in range(40)]) == 40

    sender = site.connect()
    asyncio.run(main())


def test_a_job_is_done_once_beside_wider_subscriptions(site):
    buses, sender = [site.connect(), site.connect()], site.connect()
    members = [bus.subscribe("/jobs", group="g") for bus in buses * 2]
    monitors = [bus.subscribe("/", passive=True) for bus in buses]
    for number in range(20):
        sender.send("set", "/jobs", number)
    sender.flush()
    assert sorted(job for member in members for job in drain(member)) == list(range(20))
    assert [drain(monitor) for monitor in monitors] == [list(range(20))] * 2


@pytest.mark.parametrize("lane", [True, False])
def test_closing_puts_waiting_messages_on_record(site, lane):
    bus, sender = site.connect(lane=lane), site.connect()
    first, second, third = (bus.subscribe(uri) for uri in ("/a", "/b", "/c"))
    for uri in ["/a"] * 5 + ["/b"] * 3 + ["/c"] * 10:
        sender.send("set", uri)
    sender.flush()
    first.receive()
    first.close()
    second.close()
    until(lambda: outbound(sender)["unread"] == 7)
    third.receive()
    bus.close()
    until(lambda: outbound(sender)["unread"] == 16)


def test_what_was_read_past_still_expires(site):
    site.kill_broker()
    site.start_broker("--command-age-max", "500ms")
    bus, caller = site.connect(), site.connect()
    commands = bus.subscribe("/a")
    caller.send("set", "/a", "1")
    caller.flush()
    bus.flush()
    time.sleep(0.6)
    assert drain(commands) == []
    until(lambda: outbound(caller)["expired"] == 1)


def test_a_revoked_subscription_is_told_and_spoils_nothing_else(site):
    def allow(uris):
        rules.write_text(f"[[allow]]\neveryone = true\nsubscribe = {uris}\n")
        rules.chmod(0o600)

    rules = site.folder / "rules"
    allow(["/a", "/b"])
    site.kill_broker()
    site.start_broker("--access-file", rules)
    bus = site.connect()
    revoked = bus.subscribe("/a")
    allow(["/b"])
    site.broker.send_signal(signal.SIGHUP)
    until(lambda: drain(revoked) or not site.notices.empty())
    notice = site.notices.get()
    assert notice.reason == "refused"
    assert "revoked the subscription to /a" in notice.text
    bus.subscribe("/b")


def test_a_sender_is_told_what_died_with_the_broker(site):
    bus = site.connect()
    site.stop_broker()
    for _ in range(10):
        bus.send("set", "/a")
    site.kill_broker()
    assert site.notices.get().text.startswith("10 sent messages were lost")
    assert site.notices.get().reason == "broker-away"


@pytest.mark.parametrize("ending", ["", "bus.close()"])
def test_a_closing_flush_that_fails_is_reported(site, ending):
    child = site.python(f"""
import fims, os, signal
bus = fims.connect("a")
os.kill({site.broker.pid}, signal.SIGSTOP)
while ") T " not in open("/proc/{site.broker.pid}/stat").read():
    pass
bus.send("set", "/a")
{ending}
""")
    assert "may not have been routed: timed out" in child.communicate()[1]
