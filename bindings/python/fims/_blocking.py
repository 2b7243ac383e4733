"""The blocking style."""

from __future__ import annotations

import json
import signal
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import suppress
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
    Run,
    Session,
    Settings,
    encode,
)
from ._errors import Closed
from ._native import Message, NativeClient, Operation, Stream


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
    connecting = _native.connect(settings)
    monkey = sys.modules.get("gevent.monkey")
    if monkey and monkey.is_anything_patched():
        from ._gevent import connect_cooperatively

        return connect_cooperatively(connecting, on_notice)
    bus = Bus(connecting.wait(), on_notice, Operation.wait)
    _start_watcher(bus._session)
    return bus


class Subscription(BaseSubscription):
    """The messages for some URIs. A loop over it ends only when it or its bus has closed."""

    def __init__(self, bus: Bus, stream: Stream) -> None:
        super().__init__(bus, stream)
        self._run = bus._run

    def receive(self, timeout: float | None = None) -> Message[None]:
        """Waits for the next message. It raises `Timeout`, or `Closed` after the last one."""
        item = self._stream.try_next()
        if isinstance(item, Message):
            return item
        deadline = None if timeout is None else time.monotonic() + timeout
        item = item or self._run(self._stream.next(timeout))
        while not isinstance(item, Message):
            self._tell(item)
            item = self._run(self._stream.next(deadline and deadline - time.monotonic()))
        return item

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

    def __init__(self, connection: NativeClient, on_notice: OnNotice | None, run: Run) -> None:
        super().__init__(connection, on_notice)
        self._run = run
        self._replier = partial(_reply, connection, run)
        weakref.finalize(self, self._session.flush_and_close).atexit = False

    def send(self, method: str, uri: str, body: object = b"", *, username: str = "") -> None:
        """Sends a message that wants no reply."""
        if waiting := self._connection.send((method, uri, encode(body), username)):
            self._run(waiting)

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
        return self._run(self._connection.request(parts, timeout, self._replier))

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
        return self._notices.messages_in(self._run(replies))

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
        return Subscription(self, self._run(stream))

    def last_values(self, uri: str, *more: str) -> list[Message[None]]:
        """Reads the last values that the broker keeps at and below these URIs."""
        values = self._connection.last_values((uri, *more), self._replier)
        return self._notices.messages_in(self._run(values))

    def drop_last_values(self, uri: str, *more: str) -> int:
        """Has the broker drop the last values there, and gives their number."""
        return self._run(self._connection.drop_last_values((uri, *more)))

    def clients(self) -> list[dict[str, Any]]:
        """Lists who is connected to the broker."""
        return [up.json() for up in self.last_values(PRESENCE)]

    def wait(self, uri: str, timeout: float | None = None) -> None:
        """Returns as soon as a request to this URI would have a responder."""
        self._run(self._connection.wait(uri, timeout))

    def flush(self) -> None:
        """Returns when the broker has routed all that was sent before."""
        self._run(self._connection.flush())

    def stats(self) -> dict[str, Any]:
        """Reads the broker's counters."""
        return dict(json.loads(self._run(self._connection.stats())))

    def close(self) -> None:
        """Ends the connection and its subscriptions. What has been sent is still routed."""
        self._session.flush_and_close(self._run)

    def __enter__(self) -> Bus:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _reply(connection: NativeClient, run: Run, request: Message[Any], body: object) -> None:
    if waiting := connection.reply(request, encode(body)):
        run(waiting)


def _start_watcher(session: Session) -> None:
    """Starts the thread that tells notices while there is no subscription. It reads no message."""
    stopped = threading.Event()

    def watch() -> None:
        while not stopped.wait(NOTICE_INTERVAL):
            session.tell_notices()

    def stop() -> None:
        stopped.set()
        if thread is not threading.current_thread():
            thread.join(CLOSING_TIMEOUT)

    thread = threading.Thread(target=watch, name="fims notices", daemon=True)
    # It inherits the mask, and so takes none of the program's signals.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        # No thread can start while the interpreter exits. Closing still tells the notices.
        with suppress(RuntimeError):
            thread.start()
            session.stop_watcher = stop
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
