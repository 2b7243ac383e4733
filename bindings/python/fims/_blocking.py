"""The blocking style."""

from __future__ import annotations

import json
import threading
import weakref
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from . import _native
from ._common import (
    CLOSING_TIMEOUT,
    PRESENCE,
    BaseBus,
    BaseSubscription,
    Notices,
    OnNotice,
    Path,
    Settings,
    close,
    countdown,
    encode,
)
from ._errors import Closed, Error
from ._native import Message, NativeClient, Stream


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
) -> Bus:
    """Connects to the broker under this process name.

    `timeout` is how long to keep trying if there is no broker yet. Notices go to `on_notice`, which
    may be called from a thread of the bus's, or else to the logger `fims`.
    """
    settings = Settings(
        name, socket, key_file, legacy_key_file, timeout, send_timeout, reconnect, lane
    )
    return Bus(_native.connect(settings).wait(), on_notice)


class Subscription(BaseSubscription):
    """The messages for some URIs. A loop over it ends only when it or its bus has closed."""

    def receive(self, timeout: float | None = None) -> Message[None]:
        """Waits for the next message. It raises `Timeout`, or `Closed` after the last one."""
        item = self._stream.try_next()
        if isinstance(item, Message):
            return item
        left = countdown(timeout)
        while (message := self._message_in(item or self._stream.next(left()).wait())) is None:
            item = None
        return message

    def __iter__(self) -> Iterator[Message[None]]:
        return self

    def __next__(self) -> Message[None]:
        try:
            return self.receive()
        except Closed:
            raise StopIteration from None

    def __enter__(self) -> Subscription:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Bus(BaseBus):
    """A connection to the broker, which threads may share. Time-outs are in seconds.

    A body is `bytes`, `str`, or any other value as JSON.
    """

    def __init__(self, connection: NativeClient, on_notice: OnNotice | None) -> None:
        super().__init__(connection, on_notice)
        self._replier = partial(_reply, connection)
        arguments = (connection.notices(), self._notices)
        thread = threading.Thread(target=_watch, args=arguments, name="fims notices", daemon=True)
        thread.start()
        self._close = weakref.finalize(self, _close, connection, thread, self._subscriptions)

    def send(self, method: str, uri: str, body: object = b"", *, username: str = "") -> None:
        """Sends a message that wants no reply."""
        if waiting := self._connection.send((method, uri, encode(body), username)):
            waiting.wait()

    def request(
        self,
        method: str,
        uri: str,
        body: object = b"",
        *,
        timeout: float | None = 5,
        username: str = "",
    ) -> Message[None]:
        """Sends a request, and waits for the first reply."""
        parts = (method, uri, encode(body), username)
        return self._connection.request(parts, timeout, self._replier).wait()

    def request_all(
        self,
        method: str,
        uri: str,
        body: object = b"",
        *,
        timeout: float | None = 5,
        count: int | None = None,
        username: str = "",
    ) -> list[Message[None]]:
        """Sends a request, and gives every reply until the time-out or the count is reached."""
        parts = (method, uri, encode(body), username)
        replies = self._connection.request_all(parts, timeout, count, self._replier)
        return self._notices.messages_in(replies.wait())

    def subscribe(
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
        return Subscription(self, stream.wait())

    def last_values(self, uri: str, *more: str) -> list[Message[None]]:
        """Reads the last values that the broker keeps at and below these URIs."""
        values = self._connection.last_values((uri, *more), self._replier)
        return self._notices.messages_in(values.wait())

    def drop_last_values(self, uri: str, *more: str) -> int:
        """Has the broker drop the last values there, and gives their number."""
        return self._connection.drop_last_values((uri, *more)).wait()

    def clients(self) -> list[dict[str, Any]]:
        """Lists who is connected to the broker."""
        return [up.json() for up in self.last_values(PRESENCE)]

    def wait(self, uri: str, timeout: float | None = None) -> None:
        """Returns as soon as a request to this URI would have a responder."""
        self._connection.wait(uri, timeout).wait()

    def flush(self) -> None:
        """Returns when the broker has routed all that was sent before."""
        self._connection.flush(None).wait()

    def stats(self) -> dict[str, Any]:
        """Reads the broker's counters."""
        return dict(json.loads(self._connection.stats().wait()))

    def close(self) -> None:
        """Ends the connection and its subscriptions. What has been sent is still routed."""
        self._close()

    def __enter__(self) -> Bus:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _reply(connection: NativeClient, request: Message[Any], body: object) -> None:
    if waiting := connection.reply(request, encode(body)):
        waiting.wait()


def _watch(stream: Stream, notices: Notices) -> None:
    while item := stream.next(None).wait():
        notices.messages_in([item])


def _close(
    connection: NativeClient,
    watcher: threading.Thread,
    subscriptions: weakref.WeakSet[BaseSubscription],
) -> None:
    try:
        with suppress(Error):
            connection.flush(CLOSING_TIMEOUT).wait()
    finally:
        close(connection, subscriptions)
    if watcher is not threading.current_thread():
        watcher.join(CLOSING_TIMEOUT)
