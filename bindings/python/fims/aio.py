"""The asyncio style. Each call is that of `fims.Bus`, and can be cancelled at any time."""

from __future__ import annotations

import asyncio
import json
import time
import weakref
from collections.abc import AsyncIterator, Awaitable, Generator
from functools import partial
from typing import Any

from . import _native
from ._common import (
    CLOSING_TIMEOUT,
    NOTICE_INTERVAL,
    PRESENCE,
    BaseBus,
    BaseSubscription,
    OnNotice,
    Path,
    Session,
    Settings,
    encode,
)
from ._driver import AsyncioDriver
from ._errors import Closed
from ._native import NativeClient, Stream

__all__ = ["Bus", "Message", "Subscription", "connect"]

Message = _native.Message[Awaitable[None]]
"""The type of a message whose `reply` is awaited."""


def connect(
    name: str,
    *,
    socket: Path | None = None,
    key_file: Path | None = None,
    legacy_key_file: Path | None = None,
    timeout: float | None = 0,
    send_timeout: float | None = None,
    reconnect: bool = True,
    lane: bool = True,
    on_notice: OnNotice | None = None,
) -> _Connecting:
    """As `fims.connect`, for `await` or `async with`. `on_notice` is called on the event loop."""
    settings = Settings(
        name, socket, key_file, legacy_key_file, timeout, send_timeout, reconnect, lane
    )
    return _Connecting(settings, on_notice)


class _Connecting:
    def __init__(self, settings: Settings, on_notice: OnNotice | None) -> None:
        self._settings = settings
        self._on_notice = on_notice

    def __await__(self) -> Generator[Any, None, Bus]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Bus:
        connecting = _native.connect(self._settings)
        try:
            while not isinstance(step := connecting.poll(None), tuple):
                await asyncio.sleep(step)
        finally:
            connecting.cancel()
        self._bus = Bus(step[0], self._on_notice)
        return self._bus

    async def __aexit__(self, *_: object) -> None:
        await self._bus.close()


class Subscription(BaseSubscription):
    """The messages for some URIs. A loop over it ends only when it or its bus has closed."""

    def __init__(self, bus: Bus, stream: Stream) -> None:
        super().__init__(bus, stream)
        self._driver = bus._driver

    async def receive(self, timeout: float | None = None) -> Message:
        """Awaits the next message. It raises `Timeout`, or `Closed` after the last one."""
        if self._driver.must_yield():
            await asyncio.sleep(0)
        item = self._stream.try_next()
        if isinstance(item, _native.Message):
            return item
        deadline = None if timeout is None else time.monotonic() + timeout
        item = item or await self._driver.run(self._stream.next(timeout))
        while not isinstance(item, _native.Message):
            self._tell(item)
            left = deadline and deadline - time.monotonic()
            item = await self._driver.run(self._stream.next(left))
        return item

    def __aiter__(self) -> AsyncIterator[Message]:
        return self

    async def __anext__(self) -> Message:
        try:
            return await self.receive()
        except Closed:
            raise StopAsyncIteration from None

    async def __aenter__(self) -> Subscription:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()


class Bus(BaseBus):
    """A connection to the broker, which the tasks of one event loop may share."""

    def __init__(self, connection: NativeClient, on_notice: OnNotice | None) -> None:
        super().__init__(connection, on_notice)
        self._driver = AsyncioDriver(connection)
        self._replier = partial(_reply, connection, self._driver)
        self._watcher = asyncio.create_task(_watch(self._session))
        weakref.finalize(self, self._session.close).atexit = False

    async def send(self, method: str, uri: str, body: object = b"", *, username: str = "") -> None:
        """Sends a message that wants no reply."""
        if self._driver.must_yield():
            await asyncio.sleep(0)
        if waiting := self._connection.send((method, uri, encode(body), username)):
            await self._driver.run(waiting)

    async def request(
        self,
        method: str,
        uri: str,
        body: object = b"",
        *,
        timeout: float | None = 5,
        username: str = "",
    ) -> Message:
        """Sends a request, and awaits the first reply."""
        parts = (method, uri, encode(body), username)
        return await self._driver.run(self._connection.request(parts, timeout, self._replier))

    async def request_all(
        self,
        method: str,
        uri: str,
        body: object = b"",
        *,
        timeout: float | None = 5,
        count: int | None = None,
        username: str = "",
    ) -> list[Message]:
        """Sends a request, and gives every reply until the time-out or the count is reached."""
        parts = (method, uri, encode(body), username)
        replies = self._connection.request_all(parts, timeout, count, self._replier)
        return self._notices.messages_in(await self._driver.run(replies))

    async def subscribe(
        self,
        uri: str,
        *more: str,
        last: bool = False,
        group: str | None = None,
        passive: bool = False,
        pub_only: bool = False,
    ) -> Subscription:
        """Subscribes to these URIs and all below them. With `last`, the last values come first."""
        flags = (last, passive, pub_only)
        stream = self._connection.subscribe((uri, *more), flags, group, self._replier)
        return Subscription(self, await self._driver.run(stream))

    async def last_values(self, uri: str, *more: str) -> list[Message]:
        """Reads the last values that the broker keeps at and below these URIs."""
        values = self._connection.last_values((uri, *more), self._replier)
        return self._notices.messages_in(await self._driver.run(values))

    async def drop_last_values(self, uri: str, *more: str) -> int:
        """Has the broker drop the last values there, and gives their number."""
        return await self._driver.run(self._connection.drop_last_values((uri, *more)))

    async def clients(self) -> list[dict[str, Any]]:
        """Lists who is connected to the broker."""
        return [up.json() for up in await self.last_values(PRESENCE)]

    async def wait(self, uri: str, timeout: float | None = None) -> None:
        """Returns as soon as a request to this URI would have a responder."""
        await self._driver.run(self._connection.wait(uri, timeout))

    async def flush(self) -> None:
        """Returns when the broker has routed all that was sent before."""
        await self._driver.run(self._connection.flush())

    async def stats(self) -> dict[str, Any]:
        """Reads the broker's counters."""
        return dict(json.loads(await self._driver.run(self._connection.stats())))

    async def close(self) -> None:
        """Ends the connection and its subscriptions. What has been sent is still routed."""
        try:
            flush = self._connection.last_flush(CLOSING_TIMEOUT)
            self._notices.messages_in(await self._driver.run(flush))
        finally:
            self._session.close()
            self._watcher.cancel()
        await asyncio.wait([self._watcher])

    async def __aenter__(self) -> Bus:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


async def _reply(
    connection: NativeClient, driver: AsyncioDriver, request: Message, body: object
) -> None:
    if waiting := connection.reply(request, encode(body)):
        await driver.run(waiting)


async def _watch(session: Session) -> None:
    """Tells notices while there is no subscription."""
    while session.is_open:
        session.tell_notices()
        await asyncio.sleep(NOTICE_INTERVAL)
