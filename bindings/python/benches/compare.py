"""Our Python client beside nats-py and redis-py, each with its own server on this host.

One process publishes 128-byte messages one call at a time, and another receives them. Then one
process sends requests one at a time, and another answers. The systems take turns in each round.

    compare.py FIMS_SERVER [ROUNDS [SECONDS]]

RELEASED_PACKAGE and RELEASED_SERVER add another version of the package, on a broker of its own.
"""

from __future__ import annotations

import asyncio
import multiprocessing
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection
from typing import Any

import nats
import redis

import fims

BODY = bytes(128)
ROUNDS = int(sys.argv[2]) if len(sys.argv) > 2 else 3
RELEASED_PACKAGE = os.environ.get("RELEASED_PACKAGE")
SECONDS = float(sys.argv[3]) if len(sys.argv) > 3 else 1.0

WINDOW = 10_000
"""The publisher keeps at most twice this many unreceived, so that no system sheds any."""


class Tally:
    """Counts deliveries, and tells the publisher of each window."""

    def __init__(self, pipe: Connection) -> None:
        self.pipe, self.count = pipe, 0
        pipe.send("ready")

    def note(self) -> None:
        self.count += 1
        if self.count % WINDOW == 0:
            self.pipe.send(self.count)


def serve_fims(address: str, pipe: Connection) -> None:
    messages = fims.connect("server", socket=address).subscribe("/data", "/call")
    tally = Tally(pipe)
    for message in messages:
        if message.replyto:
            message.reply(message.body)
        else:
            tally.note()


async def serve_fims_aio(address: str, pipe: Connection) -> None:
    messages = await (await fims.aio.connect("server", socket=address)).subscribe("/data", "/call")
    tally = Tally(pipe)
    async for message in messages:
        if message.replyto:
            await message.reply(message.body)
        else:
            tally.note()


async def serve_nats(address: str, pipe: Connection) -> None:
    async def count(_: Any) -> None:
        tally.note()

    async def answer(message: Any) -> None:
        await message.respond(message.data)

    client = await nats.connect(address)
    await client.subscribe("data", cb=count)
    await client.subscribe("call", cb=answer)
    await client.flush()
    tally = Tally(pipe)
    await asyncio.Event().wait()


def serve_redis(address: str, pipe: Connection) -> None:
    client: Any = redis.Redis(unix_socket_path=address)
    messages = client.pubsub(ignore_subscribe_messages=True)
    messages.subscribe("data", "call")
    messages.get_message(timeout=None)
    tally = Tally(pipe)
    for message in messages.listen():
        if message["channel"] == b"call":
            client.publish("reply", message["data"])
        else:
            tally.note()


def play(part: Callable[[str, Connection], Any], address: str, *pipes: Connection) -> None:
    """Runs one side in a process of its own. A second pipe takes its result."""
    if coroutine := part(address, pipes[0]):
        result = asyncio.run(coroutine)
        pipes[-1].send(result)


Step = Callable[[], Awaitable[object]]


async def measure(pipe: Connection, publish_window: Step, call: Step) -> tuple[float, float]:
    """Gives deliveries a second, and the median round trip in microseconds."""
    start = time.perf_counter()
    await publish_window()
    while time.perf_counter() - start < SECONDS:
        await publish_window()
        pipe.recv()
    rate = pipe.recv() / (time.perf_counter() - start)
    trips: list[float] = []
    end = time.perf_counter() + SECONDS
    while not trips or time.perf_counter() < end:
        start = time.perf_counter()
        await call()
        trips.append(time.perf_counter() - start)
    return rate, 1e6 * statistics.median(trips)


async def drive_fims(address: str, pipe: Connection) -> tuple[float, float]:
    async def publish_window() -> None:
        for _ in range(WINDOW):
            bus.send("pub", "/data", BODY)

    async def call() -> None:
        bus.request("get", "/call", BODY)

    with fims.connect("driver", socket=address) as bus:
        return await measure(pipe, publish_window, call)


async def drive_fims_aio(address: str, pipe: Connection) -> tuple[float, float]:
    async def publish_window() -> None:
        for _ in range(WINDOW):
            await bus.send("pub", "/data", BODY)

    async with fims.aio.connect("driver", socket=address) as bus:
        return await measure(pipe, publish_window, lambda: bus.request("get", "/call", BODY))


async def drive_nats(address: str, pipe: Connection) -> tuple[float, float]:
    async def publish_window() -> None:
        # The library gathers these into few writes.
        for _ in range(WINDOW):
            await client.publish("data", BODY)
        await client.flush()

    async with await nats.connect(address) as client:
        return await measure(pipe, publish_window, lambda: client.request("call", BODY, timeout=5))


async def drive_redis(address: str, pipe: Connection) -> tuple[float, float]:
    async def publish_window() -> None:
        for _ in range(WINDOW):
            client.publish("data", BODY)

    async def call() -> None:
        client.publish("call", BODY)
        replies.get_message(timeout=None)

    client: Any = redis.Redis(unix_socket_path=address)
    replies = client.pubsub()
    replies.subscribe("reply")
    replies.get_message(timeout=None)
    return await measure(pipe, publish_window, call)


@contextmanager
def server(ready: str, *command: str) -> Iterator[None]:
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as child:
        try:
            if not any(ready in line.lower() for line in child.stdout or ()):
                sys.exit(f"{command[0]} did not start")
            yield
        finally:
            child.kill()


@contextmanager
def side(package: str | None, *arguments: object) -> Iterator[None]:
    # A spawned process takes its parent's path.
    path = sys.path
    sys.path = [package, *path] if package else path
    child = multiprocessing.get_context("spawn").Process(target=play, args=arguments)
    child.start()
    sys.path = path
    try:
        yield
    finally:
        child.kill()
        child.join()


def compare(broker: str, released_broker: str, cache: str, port: int) -> None:
    systems = {
        "fims": (broker, serve_fims, drive_fims),
        "fims.aio": (broker, serve_fims_aio, drive_fims_aio),
        "nats-py": (f"nats://127.0.0.1:{port}", serve_nats, drive_nats),
        "redis-py": (cache, serve_redis, drive_redis),
    }
    if RELEASED_PACKAGE:
        systems["released"] = (released_broker, serve_fims, drive_fims)
        systems["released.aio"] = (released_broker, serve_fims_aio, drive_fims_aio)
    results: dict[str, list[tuple[float, float]]] = {name: [] for name in systems}
    for name, (address, serving, drive) in list(systems.items()) * ROUNDS:
        package = RELEASED_PACKAGE if name.startswith("released") else None
        (near, far), (result, outcome) = multiprocessing.Pipe(), multiprocessing.Pipe()
        with side(package, serving, address, far):
            far.close()
            near.recv()
            with side(package, drive, address, near, outcome):
                outcome.close()
                results[name].append(result.recv())
    print(f"{'':12}{'deliveries/s':>14}{'round trip, µs':>16}")
    for name, rounds in results.items():
        rate, trip = map(statistics.median, zip(*rounds))
        print(f"{name:12}{rate:14,.0f}{trip:16.0f}")


def main(fims_server: str) -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder, ExitStack() as servers:
        broker, released, cache = (os.path.join(folder, name) for name in ("a", "b", "redis"))
        commands = [
            ("listening on", fims_server, "--workers", "1", "--socket", broker),
            ("is ready", "nats-server", "--addr", "127.0.0.1", "--port", str(port)),
            ("ready to accept", "redis-server", "--port", "0", "--unixsocket", cache),
        ]
        if RELEASED_PACKAGE:
            program = os.environ["RELEASED_SERVER"]
            commands.append(("listening on", program, "--workers", "1", "--socket", released))
        for command in commands:
            servers.enter_context(server(*command))
        compare(broker, released, cache, port)


if __name__ == "__main__":
    main(sys.argv[1])
