"""The blocking style's waits in a program that gevent has patched."""

from __future__ import annotations

import math

import gevent
from gevent.event import Event

from ._blocking import Bus
from ._common import NOTICE_INTERVAL, OnNotice, Result, Session
from ._driver import Driver
from ._native import NativeClient, Operation

READABLE = 1

BRIEFLY = 1e-9
"""Unlike a sleep of zero, this lets the hub look at its descriptors and timers."""


def connect_cooperatively(connecting: Operation[NativeClient], on_notice: OnNotice | None) -> Bus:
    try:
        while not isinstance(step := connecting.poll(None), tuple):
            gevent.sleep(step)
    finally:
        connecting.cancel()
    driver = GeventDriver(step[0])
    bus = Bus(step[0], on_notice, driver.run)
    gevent.spawn(_watch, bus._session, driver)
    return bus


def _watch(session: Session, driver: Driver) -> None:
    while session.is_open:
        session.tell_notices()
        gevent.sleep(NOTICE_INTERVAL)
    driver.listen(False)


class GeventDriver(Driver):
    def __init__(self, connection: NativeClient) -> None:
        super().__init__(connection)
        self._hub = gevent.get_hub()
        self._readers = [self._hub.loop.io(fd, READABLE) for fd in self._wakeups.descriptors()]

    def run(self, operation: Operation[Result]) -> Result:
        # A thread of the pool blocks no other greenlet, and the hub itself cannot switch.
        if gevent.get_hub() is not self._hub or gevent.getcurrent() is self._hub:
            return operation.wait()
        try:
            if self.must_yield():
                gevent.sleep(BRIEFLY)
            while not isinstance(step := operation.poll(self._wakeups), tuple):
                woken = Event()
                self._add_sleeper(operation.token, woken.set)
                try:
                    woken.wait(step if step < math.inf else None)
                finally:
                    self._remove_sleeper(operation.token, woken.set)
            return step[0]
        finally:
            operation.cancel()

    def _set_readers(self, is_listening: bool) -> None:
        for reader in self._readers:
            if is_listening:
                reader.start(self._read)
            else:
                reader.stop()
