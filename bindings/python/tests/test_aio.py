import asyncio
import functools
import signal

import pytest

import fims
from fims import aio


def on_a_loop(test):
    return functools.wraps(test)(lambda site: asyncio.run(test(site)))


async def echo(requests):
    async for request in requests:
        await request.reply(request.body)


@on_a_loop
async def test_many_requests_each_get_their_own_reply(site):
    async with aio.connect("caller") as bus, aio.connect("server") as server:
        with pytest.raises(fims.NoResponders):
            await bus.request("get", "/echo")
        requests = await server.subscribe("/echo")
        serving = asyncio.gather(echo(requests), echo(requests))
        await bus.wait("/echo")
        bodies = [f"Zürich {number}".encode() + b"\0\xff" for number in range(1000)]
        calls = [bus.request("get", "/echo", body, timeout=None) for body in bodies]
        assert [reply.body for reply in await asyncio.gather(*calls)] == bodies
        replies = await bus.request_all("get", "/echo", {"é": 1}, timeout=None, count=1)
        assert [reply.json() for reply in replies] == [{"é": 1}]
    await serving


@on_a_loop
async def test_last_values_presence_and_stats(site):
    async with await aio.connect("a") as bus:
        await bus.send("pub", "/components/1/kw", 500)
        await bus.flush()
        assert [value.json() for value in await bus.last_values("/components")] == [500]
        async with await bus.subscribe("/components/*/kw", last=True) as values:
            assert (await values.receive()).age >= 0
        with pytest.raises(fims.Closed):
            await values.receive()
        assert await bus.drop_last_values("/components") == 1
        assert [client["name"] for client in await bus.clients()] == ["a"]
        assert len((await bus.stats())["clients"]) == 1


@on_a_loop
async def test_a_cancelled_receive_loses_nothing(site):
    async with aio.connect("a") as bus:
        heard = await bus.subscribe("/a")
        with pytest.raises(TimeoutError):
            await heard.receive(timeout=0.001)
        sender = site.connect()
        for number in range(200):
            receiving = asyncio.create_task(heard.receive())
            await asyncio.sleep(0)
            sender.send("pub", "/a", number)
            sender.flush()
            receiving.cancel()
            await asyncio.wait([receiving])
            assert (await heard.receive()).json() == number


@on_a_loop
async def test_a_flood_and_a_full_lane_leave_the_loop_running(site):
    async def flood(body):
        while True:
            await bus.send("pub", "/a", body)

    async with aio.connect("a") as bus:
        site.broker.send_signal(signal.SIGSTOP)
        for body in (b"", bytes(100_000)):
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(flood(body), 0.05)
        site.broker.send_signal(signal.SIGCONT)
        await bus.send("pub", "/a", bytes(100_000))


@on_a_loop
async def test_a_restart_is_told_with_or_without_a_subscription(site):
    notices = asyncio.Queue()
    async with aio.connect("a", on_notice=notices.put_nowait) as bus:
        for subscribes in (False, True):
            if subscribes:
                message = asyncio.create_task((await bus.subscribe("/a")).receive())
            site.kill_broker()
            assert (await notices.get()).reason == "broker-away"
            with pytest.raises(fims.Disconnected):
                await bus.send("pub", "/a")
            site.start_broker()
            assert (await notices.get()).reason == "broker-back"
        site.connect().send("pub", "/a", "after")
        assert (await message).text() == "after"
