"""Waiting for the native client's operations on an event loop, which then does the reading."""

from __future__ import annotations

import asyncio
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial

from ._common import Result
from ._errors import Forked
from ._native import NativeClient, Operation

Wake = Callable[[], object]

CALLS_PER_TURN = 256
"""Calls that need no wait would otherwise keep the loop's other tasks from running."""


class Driver(ABC):
    """Reads for the operations that sleep on one loop, and only while there are any."""

    def __init__(self, connection: NativeClient) -> None:
        self._wakeups = connection.wakeups()
        self._sleeping: dict[int, list[Wake]] = {}
        self._is_listening = False
        self._calls = 0

    def must_yield(self) -> bool:
        self._calls += 1
        return self._calls % CALLS_PER_TURN == 0

    def listen(self, is_listening: bool) -> None:
        if self._is_listening != is_listening:
            self._is_listening = is_listening
            self._set_readers(is_listening)

    @abstractmethod
    def _set_readers(self, is_listening: bool) -> None:
        """Has the loop call `_read` for the descriptors, or no longer."""

    def _add_sleeper(self, token: int, wake: Wake) -> None:
        if not self._sleeping:
            self._wakeups.watch(True)
            self.listen(True)
        self._sleeping.setdefault(token, []).append(wake)

    def _remove_sleeper(self, token: int, wake: Wake) -> None:
        if wake in (wakes := self._sleeping.get(token, [])):
            wakes.remove(wake)
            if not wakes:
                del self._sleeping[token]
        if not self._sleeping:
            self._wakeups.watch(False)

    def _read(self) -> None:
        # The readers stay from one wait to the next, until input comes that nobody awaits.
        if not self._sleeping:
            self.listen(False)
            return
        try:
            tokens = self._wakeups.read()
        except Forked:
            tokens = list(self._sleeping)
        for token in tokens:
            for wake in self._sleeping.pop(token, ()):
                wake()


class AsyncioDriver(Driver):
    def __init__(self, connection: NativeClient) -> None:
        super().__init__(connection)
        self._loop = asyncio.get_running_loop()

    async def run(self, operation: Operation[Result]) -> Result:
        try:
            while not isinstance(step := operation.poll(self._wakeups), tuple):
                woken = self._loop.create_future()
                wake = partial(_resolve, woken)
                timer = self._loop.call_later(step, wake) if step < math.inf else None
                self._add_sleeper(operation.token, wake)
                try:
                    await woken
                finally:
                    self._remove_sleeper(operation.token, wake)
                    if timer:
                        timer.cancel()
            return step[0]
        finally:
            operation.cancel()

    def _set_readers(self, is_listening: bool) -> None:
        for descriptor in self._wakeups.descriptors():
            if is_listening:
                self._loop.add_reader(descriptor, self._read)
            else:
                self._loop.remove_reader(descriptor)


def _resolve(woken: asyncio.Future[None]) -> None:
    if not woken.done():
        woken.set_result(None)
