import os
import queue
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import fims

CHECKOUT = Path(__file__).parents[3]
BUILT = CHECKOUT / os.environ.get("CARGO_TARGET_DIR", "target") / "debug"


class Site:
    """A real broker, and programs on its socket."""

    def __init__(self, folder):
        self.folder = folder
        self.children = []
        self.buses = []
        self.notices = queue.SimpleQueue()
        self.start_broker()

    def start(self, program, *arguments):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        self.children.append(subprocess.Popen([BUILT / program, *arguments], **pipes))
        return self.children[-1]

    def python(self, code):
        return self.start(sys.executable, "-u", "-c", code)

    def start_broker(self, *flags):
        self.broker = self.start("fims_server", "--workers", "1", "--retain", "/components", *flags)
        assert any("listening on" in line for line in self.broker.stderr)

    def stop_broker(self):
        self.broker.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.broker.pid, os.WSTOPPED)

    def kill_broker(self):
        self.broker.kill()
        self.broker.wait()

    def connect(self, **options):
        self.buses.append(fims.connect("test", **{"on_notice": self.notices.put, **options}))
        return self.buses[-1]


def until(condition):
    """For what the broker shows only in its counters. The test's time-out bounds it."""
    while not condition():
        time.sleep(0.01)


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setenv("FIMS_SOCKET", str(tmp_path / "fims.socket"))
    monkeypatch.setenv("PYTHONPATH", str(CHECKOUT / "bindings/python"))
    site = Site(tmp_path)
    yield site
    for child in site.children:
        child.kill()
        child.communicate()
    for bus in site.buses:
        bus.close()
