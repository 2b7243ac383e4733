"""What the blocking style and the asyncio style have in common."""

from __future__ import annotations

import json
import logging
import os
import time
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NoReturn, Union

from ._errors import Closed, Forked, Invalid
from ._native import Message, NativeClient, Stream, take_warnings

if TYPE_CHECKING:
    from ._native import _Item

PRESENCE = "/_bus/clients"
"""Where the broker tells who connects and leaves."""

CLOSING_TIMEOUT = 1.0
"""How long closing waits to hear whether the last messages were denied."""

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
    """How many messages were shed, if that is what happened."""

    def __str__(self) -> str:
        return self.text


OnNotice = Callable[[Notice], object]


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


def countdown(timeout: float | None) -> Callable[[], float | None]:
    """Gives a function that says how much of the time is left."""
    if timeout is None:
        return lambda: None
    deadline = time.monotonic() + timeout
    return lambda: deadline - time.monotonic()


class Notices:
    """Passes notices to the program's function, or else to the log."""

    def __init__(self, on_notice: OnNotice | None) -> None:
        self._on_notice = on_notice
        _log_warnings()

    def messages_in(self, items: Iterable[_Item]) -> list[Message[Any]]:
        messages = []
        for item in items:
            if isinstance(item, Message):
                messages.append(item)
            else:
                self._tell(Notice(*item))
        return messages

    def _tell(self, notice: Notice) -> None:
        _log_warnings()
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


class BaseSubscription:
    def __init__(self, bus: BaseBus, stream: Stream) -> None:
        self._bus = bus
        self._stream = stream
        self._close = weakref.finalize(self, _close_stream, stream, bus._notices)
        bus._subscriptions.add(self)

    def close(self) -> None:
        """Unsubscribes, and ends every loop over this subscription."""
        self._close()

    def _message_in(self, item: _Item | None) -> Message[Any] | None:
        """Gives None for a notice, which it has passed on."""
        if item is None:
            raise Closed("the subscription has ended")
        return next(iter(self._bus._notices.messages_in([item])), None)


def _close_stream(stream: Stream, notices: Notices) -> None:
    notices.messages_in(stream.close())


class BaseBus:
    def __init__(self, connection: NativeClient, on_notice: OnNotice | None) -> None:
        self._connection = connection
        self._notices = Notices(on_notice)
        self._subscriptions: weakref.WeakSet[BaseSubscription] = weakref.WeakSet()

    @property
    def has_lane(self) -> bool:
        """Whether its messages go through shared memory."""
        return self._connection.has_lane()

    def __reduce__(self) -> NoReturn:
        raise Forked("a bus cannot be passed to another process; connect again there")


def close(connection: NativeClient, subscriptions: Iterable[BaseSubscription]) -> None:
    connection.close()
    for subscription in list(subscriptions):
        subscription.close()
