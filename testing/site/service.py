"""The site's Python service. check.py says what each service does."""

import contextlib
import itertools
import sys

import fims

with fims.connect("python") as bus:
    messages = bus.subscribe("/site")
    bus.send("set", "/forbidden", 0)
    for number in itertools.count(1):
        with contextlib.suppress(fims.Disconnected):
            bus.send("set", "/site/python", number)
            sys.stdout.write(f"sent {number}\n")
        for _ in range(8):
            with contextlib.suppress(fims.Timeout):
                message = messages.receive(0.001)
                sys.stdout.write(f"heard {message.uri} {message.text()}\n")
