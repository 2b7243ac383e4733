"""Runs a small site, sealed and under access rules, through ten takeovers and a restart.

Each service sends one command that the rules deny. It then sends numbered commands to /site/NAME
for ever, and hears the others'. It prints "sent NUMBER" for each send that succeeds, and "heard URI
NUMBER", into the same file as its library's notices. scripts/test-site builds the services.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

SOURCE = Path(__file__).parent
SERVICES = {
    "cpp": ["fims", "run", "--", "./cpp"],
    "go": ["./go"],
    "node": ["fims", "run", "--", "node", str(SOURCE / "service.cjs")],
    "python": ["python3", "-u", str(SOURCE / "service.py")],
}
PAIRS = [(sender, receiver) for sender in SERVICES for receiver in SERVICES if sender != receiver]
PATIENCE_S = 60

Marks = dict[str, int]


def log(name: str) -> str:
    """The whole lines that a process has printed."""
    return Path(f"{name}.log").read_text().rpartition("\n")[0]


def numbers(name: str, pattern: str) -> list[int]:
    return [int(number) for number in re.findall(pattern, log(name), re.MULTILINE)]


def sent(sender: str) -> list[int]:
    return numbers(sender, r"^sent (\d+)$")


def heard(sender: str, receiver: str) -> list[int]:
    return numbers(receiver, rf"^heard /site/{sender} (\d+)$")


def notices(name: str) -> list[str]:
    return [line for line in log(name).splitlines() if not line.startswith(("sent ", "heard "))]


def wait_until(what: str, holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not holds():
        assert time.monotonic() < deadline, f"it never held that {what}"
        time.sleep(0.02)


def all_say(pattern: str) -> None:
    wait_until(f"all say {pattern}", lambda: all(re.search(pattern, log(it)) for it in SERVICES))


def mark() -> Marks:
    """Waits for ten more sends of each service, and gives the number of the last."""
    counts = {name: len(sent(name)) + 10 for name in SERVICES}
    wait_until("all send", lambda: all(len(sent(name)) >= counts[name] for name in SERVICES))
    return {name: sent(name)[-1] for name in SERVICES}


def heard_mark() -> Marks:
    marks = mark()
    wait_until("all hear", lambda: all(max([0, *heard(*it)]) >= marks[it[0]] for it in PAIRS))
    return marks


def assert_all_arrived(after: Marks, up_to: Marks) -> None:
    for sender, receiver in PAIRS:
        span = range(after[sender] + 1, up_to[sender] + 1)
        owed = [number for number in sent(sender) if number in span]
        got = [number for number in heard(sender, receiver) if number in span]
        assert got == owed != [], f"{receiver} missed {set(owed) - set(got)} from {sender}"


def run(processes: contextlib.ExitStack) -> None:
    def start(name: str, command: list[str]) -> subprocess.Popen[bytes]:
        with open(f"{name}.log", "ab") as output:
            process = subprocess.Popen(command, stdout=output, stderr=output)
        processes.enter_context(process)
        processes.callback(process.kill)
        return process

    def start_broker(name: str, *flags: str) -> subprocess.Popen[bytes]:
        process = start(name, ["fims_server", "--access-file", str(SOURCE / "access.toml"), *flags])
        wait_until(f"{name} listens", lambda: "listening on" in log(name))
        return process

    subprocess.run(["fims", "keygen", "site.key"], check=True, capture_output=True)
    os.environ.update(FIMS_KEY_FILE="site.key", FIMS_RECONNECT="1")
    broker = start_broker("broker")
    for name, command in SERVICES.items():
        start(name, command)
    all_say("denied.*/forbidden")
    unsealed = {**os.environ, "FIMS_KEY_FILE": ""}
    subprocess.run(["fims", "send", "set", "/site/plain", "1"], env=unsealed, check=True)
    all_say("/site/plain.*not sealed")

    began = heard_mark()
    for number in range(10):
        old, broker = broker, start_broker(f"successor-{number}", "--takeover")
        assert old.wait(PATIENCE_S) == 0
        taken_over = heard_mark()
    assert_all_arrived(began, taken_over)
    stats = json.loads(subprocess.check_output(["fims", "stats", "--json"]))
    assert {it["name"] for it in stats["clients"] if it["has_lane"]} >= SERVICES.keys()
    assert not any(stats["outbound"]["shed"].values())
    for name in SERVICES:
        assert len(notices(name)) == 2, f"{name} has noticed a takeover"

    # All that is sent to a stopped broker dies with it.
    broker.send_signal(signal.SIGSTOP)
    os.waitpid(broker.pid, os.WUNTRACED)
    stopped, killed = mark(), mark()
    broker.kill()
    broker.wait()
    start_broker("restarted")
    all_say("is back, and what was sent meanwhile was missed")
    back = mark()
    assert_all_arrived(back, heard_mark())

    for sender, receiver in PAIRS:
        got = heard(sender, receiver)
        assert got == sorted(set(got)), f"{receiver} heard {sender} twice or out of order"
        assert "heard /site/plain" not in log(receiver)
        missed = {it for it in sent(sender) if taken_over[sender] < it <= back[sender]} - set(got)
        [reported] = numbers(sender, r"(\d+) (?:sent )?messages.* lost")
        assert killed[sender] - stopped[sender] <= reported <= len(missed), (sender, reported)
    print("The site has passed, with this many sends:", {it: len(sent(it)) for it in SERVICES})


if __name__ == "__main__":
    try:
        with contextlib.ExitStack() as stack:
            run(stack)
    except BaseException:
        for file in sorted(Path().glob("*.log")):
            print(f"--- {file}", *notices(file.stem)[-20:], sep="\n")
        raise
