"""What the blocking style and the asyncio style have in common."""

from __future__ import annotations

import atexit
import json
import logging
import os
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NoReturn, Protocol, TypeVar, Union

from ._errors import Closed, Forked, Invalid
from ._native import Message, NativeClient, Operation, Stream, stop_keeping_warnings, take_warnings

if TYPE_CHECKING:
    from ._native import _Item

PRESENCE = "/_bus/clients"
"""Where the broker tells who connects and leaves."""

CLOSING_TIMEOUT = 1.0
"""How long closing waits to hear whether the last messages were denied."""

NOTICE_INTERVAL = 0.1
"""How often a bus looks for the notices that no subscription is there to get."""

Path = Union[str, "os.PathLike[str]"]
Reason = Literal["shed", "refused", "skipped", "broker-away", "broker-back", "other"]

_log = logging.getLogger("fims")
_to_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


@dataclass(frozen=True)
class Notice:
    """Something was lost, refused or restored."""

    reason: Reason
    text: str
    shed: int
    """How many messages were shed or had expired, if that is what happened."""

    def __str__(self) -> str:
        return self.text


OnNotice = Callable[[Notice], object]
Result = TypeVar("Result")


class Run(Protocol):
    """Waits for an operation, in the blocking style."""

    def __call__(self, operation: Operation[Result], /) -> Result: ...


@dataclass(frozen=True)
class Settings:
    name: str
    socket: Path | None
    key_file: Path | None
    legacy_key_file: Path | None
    timeout: float | None
    send_timeout: float | None
    reconnect: bool
    lane: bool


def encode(body: object) -> bytes:
    if isinstance(body, bytes):
        return body
    if isinstance(body, (bytearray, memoryview)):
        return bytes(body)
    try:
        return (body if isinstance(body, str) else _to_json(body)).encode()
    except (TypeError, ValueError) as cause:
        raise Invalid(f"the body cannot be sent: {cause}") from None


class Notices:
    """Passes notices to the program's function, or else to the log."""

    def __init__(self, on_notice: OnNotice | None) -> None:
        self._on_notice = on_notice
        _log_warnings()

    def messages_in(self, items: Iterable[_Item]) -> list[Message[Any]]:
        _log_warnings()
        messages = []
        for item in items:
            if isinstance(item, Message):
                messages.append(item)
            else:
                self._tell(Notice(*item))
        return messages

    def _tell(self, notice: Notice) -> None:
        if self._on_notice is None:
            _log.warning("fims: %s", notice)
            return
        try:
            self._on_notice(notice)
        except Exception:
            _log.exception("fims: on_notice failed for: %s", notice)


def _log_warnings() -> None:
    for warning in take_warnings():
        _log.warning("fims: %s", warning)


class Session:
    """The part of a bus that its watcher and its finalizer may hold without keeping it alive."""

    def __init__(self, connection: NativeClient, on_notice: OnNotice | None) -> None:
        self.connection = connection
        self.notices = Notices(on_notice)
        self.subscriptions: weakref.WeakSet[BaseSubscription] = weakref.WeakSet()
        self.stop_watcher: Callable[[], object] = lambda: None
        self._process = os.getpid()
        _open_sessions.add(self)

    @property
    def is_open(self) -> bool:
        """A forked child must leave the connection alone, unless its program uses it."""
        return self in _open_sessions and self._process == os.getpid()

    def tell_notices(self) -> None:
        self.notices.messages_in(self.connection.take_notices())

    def flush(self, run: Run = Operation.wait) -> None:
        if self.is_open:
            self.notices.messages_in(run(self.connection.last_flush(CLOSING_TIMEOUT)))

    def close(self) -> None:
        was_open = self.is_open
        _open_sessions.discard(self)
        self.connection.close()
        if was_open:
            self.wind_up()

    def flush_and_close(self, run: Run = Operation.wait) -> None:
        try:
            self.flush(run)
        finally:
            self.close()

    def wind_up(self) -> None:
        """Ends the subscriptions, and tells every notice that is left."""
        self.stop_watcher()
        for subscription in list(self.subscriptions):
            subscription.close()
        self.tell_notices()


_open_sessions: set[Session] = set()


@atexit.register
def _at_exit() -> None:
    """The buses stay open, for the functions that `atexit` calls after this one."""
    for session in list(_open_sessions):
        if session.is_open:
            session.flush()
            session.wind_up()
    stop_keeping_warnings()


class BaseSubscription:
    def __init__(self, bus: BaseBus, stream: Stream) -> None:
        self._bus = bus
        self._stream = stream
        weakref.finalize(self, _close_stream, stream, bus._notices).atexit = False
        bus._session.subscriptions.add(self)

    def close(self) -> None:
        """Unsubscribes, and ends every loop over it. Messages that wait are counted as unread."""
        _close_stream(self._stream, self._bus._notices)

    def _tell(self, item: _Item | None) -> None:
        """For what is not a message."""
        if item is None:
            raise Closed("the subscription has ended")
        self._bus._notices.messages_in([item])


def _close_stream(stream: Stream, notices: Notices) -> None:
    notices.messages_in(stream.close())


class BaseBus:
    def __init__(self, connection: NativeClient, on_notice: OnNotice | None) -> None:
        self._connection = connection
        self._session = Session(connection, on_notice)
        self._notices = self._session.notices

    @property
    def has_lane(self) -> bool:
        """Whether its messages go through shared memory."""
        return self._connection.has_lane()

    def __reduce__(self) -> NoReturn:
        raise Forked("a bus cannot be passed to another process; connect again there")
