"""A client for the fims message bus. `fims.aio` has the same for asyncio.

with fims.connect("commissioning") as bus:
    print(bus.request("get", "/ess/1/soc", timeout=2).json())
"""

from . import aio
from ._blocking import Bus, Subscription, connect
from ._common import PRESENCE, Notice
from ._errors import Closed, Denied, Disconnected, Error, Forked, Invalid, NoResponders, Timeout
from ._native import Message

__all__ = [
    "PRESENCE",
    "Bus",
    "Closed",
    "Denied",
    "Disconnected",
    "Error",
    "Forked",
    "Invalid",
    "Message",
    "NoResponders",
    "Notice",
    "Subscription",
    "Timeout",
    "aio",
    "connect",
]
