"""Awaiting the native client's operations on an event loop."""

from __future__ import annotations

import asyncio
import itertools
from typing import TypeVar

from ._native import Operation, Wakeups

Result = TypeVar("Result")

CALLS_PER_TURN = 256
"""Calls that need no wait would otherwise keep the loop's other tasks from running."""


class Driver:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._wakeups = Wakeups()
        self._tokens = itertools.count()
        self._sleeping: dict[int, asyncio.Future[None]] = {}
        self._calls = 0

    def must_yield(self) -> bool:
        self._calls += 1
        return self._calls % CALLS_PER_TURN == 0

    async def run(self, operation: Operation[Result]) -> Result:
        token = next(self._tokens)
        try:
            while (result := operation.poll(self._wakeups, token)) is None:
                await self._sleep(token)
            return result[0]
        finally:
            operation.cancel()

    async def _sleep(self, token: int) -> None:
        if not self._sleeping:
            self._loop.add_reader(self._wakeups, self._wake)
        woken = self._sleeping[token] = self._loop.create_future()
        try:
            await woken
        finally:
            del self._sleeping[token]
            if not self._sleeping:
                self._loop.remove_reader(self._wakeups)

    def _wake(self) -> None:
        for token in self._wakeups.take():
            woken = self._sleeping.get(token)
            if woken and not woken.done():
                woken.set_result(None)
