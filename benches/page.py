"""What scripts/bench measures, and how it writes that between the markers of the manual.

Each command's output is kept in its section's folder, and the command runs only if that is gone.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
import traceback
from collections.abc import Iterable
from pathlib import Path
from statistics import median
from typing import Any

ROUNDS, ROUND_TIME_MS = 7, 100
SIZES = {128: "128 B", 4096: "4 KiB", 65536: "64 KiB"}
NAMES = {"json": "JSON envelope", "broker": "socket", "nats": "NATS", "redis": "Redis"}
NAMES |= {"busy-poll": "socket, polling", "lane-busy-poll": "lane, polling"}

Blocks = dict[str, str]
Systems = dict[str, dict[str, float]]


class Run:
    """The commands of one section."""

    def __init__(self, folder: Path, is_smoke: bool) -> None:
        self.folder, self.is_smoke = folder, is_smoke
        self.commands: list[str] = []
        folder.mkdir(parents=True, exist_ok=True)

    def output(self, command: str, *words: str) -> str:
        """Runs `words`, which the page shows as `command`."""
        self.commands.append(command)
        file = self.folder / f"{len(self.commands)}.txt"
        if not file.exists():
            print(f"{self.folder.name}: {command}", file=sys.stderr)
            file.write_bytes(subprocess.check_output(words))
        return file.read_text()

    def script(self, name: str, rounds: int, seconds: float, skipped: int = 1) -> list[str]:
        arguments = ["1", "0.05"] if self.is_smoke else [str(rounds), str(seconds)]
        return self.output(f"{name} {rounds} {seconds}", name, *arguments).splitlines()[skipped:]

    def loadgen(self, arguments: str, *unlisted: str, smoke: str = "") -> Any:
        """Of a flag that is repeated, the last counts."""
        command, *own = arguments.split()
        usual = ["--json", f"--rounds={ROUNDS}", f"--round-time={ROUND_TIME_MS}ms"]
        brief = f"--rounds=1 --round-time=100ms {smoke}".split() if self.is_smoke else []
        words = [f"{os.environ['BUILT']}/fims-loadgen", command, *usual, *own, *unlisted, *brief]
        return json.loads(self.output(f"fims-loadgen {arguments}", *words))

    def table(self, heads: str, rows: Iterable[Iterable[Any]]) -> str:
        """Its corner has the section's first command."""
        return table(f"`{self.commands[0]}` | {heads}", rows)


def figure(value: float, digits: int = 3) -> str:
    rounded = f"{value:.{digits - 1}e}"
    return f"{float(rounded):,.{max(0, digits - 1 - int(rounded.split('e')[1]))}f}"


def span(values: Iterable[float], digits: int = 3) -> str:
    ordered = sorted(values)
    return " to ".join(dict.fromkeys(figure(ordered[end], digits) for end in (0, -1)))


def table(heads: str, rows: Iterable[Iterable[Any]]) -> str:
    cells = [(c if isinstance(c, str) else figure(c) for c in row) for row in rows]
    lines = [f"| {heads} |", "|---|" + "---:|" * heads.count("|")]
    return "\n".join(lines + [f"| {' | '.join(row)} |" for row in cells])


def prose(text: str) -> str:
    return textwrap.fill(" ".join(text.split()), 110, break_on_hyphens=False)


def scenarios(report: Any, *kinds: str) -> list[tuple[Any, Systems]]:
    """The scenarios of these kinds, each with its systems' medians."""
    found: dict[str, Systems] = {}
    for row in (row for row in report["results"] if row["scenario"]["kind"] in kinds):
        found.setdefault(json.dumps(row["scenario"]), {})[row["system"]] = row["median"]
    return [(json.loads(scenario), systems) for scenario, systems in found.items()]


def rates(report: Any) -> Iterable[tuple[str, Systems]]:
    """The scenarios that the tables show. The chart has the other sizes too."""
    for scenario, systems in scenarios(report, "throughput", "site-mix"):
        if scenario["kind"] == "site-mix":
            yield "site mix", systems
        elif scenario["body_bytes"] in SIZES:
            yield f"{SIZES[scenario['body_bytes']]} to {scenario['subscribers']}", systems


def over(systems: Systems, one: str, other: str, key: str = "per_second") -> float:
    return systems[one][key] / systems[other][key]


def growth(series: list[tuple[Any, Systems]], key: str) -> float:
    """From our broker's first scenario to its last."""
    return series[-1][1]["broker"][key] / series[0][1]["broker"][key]


def compare(run: Run) -> Blocks:
    report = run.loadgen("compare --peers", f"--svg={run.folder}/chart.svg")
    conditions = report["conditions"]
    races = [systems for _, systems in scenarios(report, "throughput", "site-mix")]
    (_, trip), (_, one_way) = scenarios(report, "round-trip", "fixed-rate")
    pairs = [(one, "json") for one in ("relay", "broker", "batched", "lane")]
    pairs += [("lane", peer) for peer in ("nats", "redis", "iceoryx2")]
    throughput = [
        [name, *(over(systems, *pair) if pair[1] in systems else "" for pair in pairs)]
        for name, systems in rates(report)
    ]
    columns = [(one, key) for one in (trip, one_way) for key in ("p50_us", "p99_us")]
    latency = [
        [NAMES.get(name, name), *(one[name][key] if name in one else "" for one, key in columns)]
        for name in trip
    ]
    losses = []
    for rival in ("iceoryx2", "batched", "broker", "relay", "nats", "redis", "json"):
        lost = [over(one, "lane", rival) < 1 for one in races if rival in one]
        lost += [over(one, "lane", rival, "p50_us") > 1 for one in (trip, one_way) if rival in one]
        if any(lost):
            losses.append(f"{sum(lost)} to {NAMES.get(rival, rival)}")
    routing, subscribing = (
        span(growth(both[at : at + 2], "server_cpu_ns_each") for at in (0, 2))
        for both in (scenarios(report, "routing"), scenarios(report, "subscribing"))
    )
    workers = scenarios(report, "workers")
    peers = re.sub(":| server v=", " ", "; ".join(conditions["peers"]))
    return {
        "machine": prose(f"""{conditions["cpu"]}, {len(os.sched_getaffinity(0))} cores, Linux
            {conditions["kernel"].split("-")[0]}; {peers}. Unless its
            command says otherwise, a figure is the median of {ROUNDS} rounds of {ROUND_TIME_MS}
            ms."""),
        "throughput": run.table(
            "Relay | Socket | Batched | Lane | Lane/NATS | /Redis | /iceoryx2", throughput
        ),
        "latency": table("µs | Round trip p50 | p99 | One way p50 | p99", latency),
        "losses": prose(
            f"Of `compare`'s {len(races) + 2} scenarios, a lane lost {', '.join(losses) or 'none'}."
        ),
        "scale": prose(f"""In `compare`, {workers[-1][0]["workers"]} workers deliver
            {figure(growth(workers, "per_second"))} times what one does. Among 100,000
            subscriptions, routing takes {routing} times the CPU that it takes among 1,000, and
            subscribing {subscribing} times."""),
        "over-json": span((over(one, "lane", "json") for one in races), 2),
        "over-peers": span((over(one, "lane", p) for one in races for p in ("nats", "redis")), 2),
    }


def libfims(run: Run) -> Blocks:
    rows: list[list[Any]] = []
    for line in run.script("scripts/bench-libfims", ROUNDS, 0.25):
        name, *columns, _ = line.rsplit(maxsplit=5)
        plain, *ours = map(float, columns)
        name = name.replace(": deliveries a second", "").replace(": microseconds", ", µs")
        rows.append([name, plain, *(one / plain for one in ours)])
    heads = "Plain socket | `FIMS_LANE=off` | Descriptor | Lane"
    return {"libfims": run.table(heads, rows), "over-plain": figure(rows[0][-1], 2)}


def python(run: Run) -> Blocks:
    lines = [line.replace(",", "").split() for line in run.script("scripts/bench-python", 3, 1)]
    rows: list[list[Any]] = [[f"`{name}`", float(rate), float(trip)] for name, rate, trip in lines]
    return {"python": run.table("Deliveries a second | Round trip, µs", rows)}


def printed_table(run: Run, script: str, rounds: int, seconds: float) -> list[list[str]]:
    """The heads and the rows of a script that prints a table in Markdown."""
    lines = [line for line in run.script(script, rounds, seconds, 0) if "---" not in line]
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]


def binding(run: Run, language: str) -> Blocks:
    """As for C++, the columns after the plain socket are multiples of it."""
    (_, *heads, _), *lines = printed_table(run, f"scripts/bench-{language}", 5, 0.25)
    rows: list[list[Any]] = []
    for name, plain, *others, _ in lines:
        name = re.sub("[:,] deliveries a second", "", name).replace(": microseconds", ", µs")
        rows.append([name, float(plain), *(float(one) / float(plain) for one in others)])
    gain = figure(rows[0][1 + heads.index("Lane")], 2)
    return {language: run.table(" | ".join(heads), rows), f"{language}-over-plain": gain}


def go(run: Run) -> Blocks:
    return binding(run, "go")


def node(run: Run) -> Blocks:
    return binding(run, "node")


def black_box(run: Run) -> Blocks:
    _, *lines = printed_table(run, "scripts/bench-black-box", 3, 2)
    rows: list[list[Any]] = [
        [f"{int(rate):,} a second", float(sent), float(megabytes), *rest]
        for rate, sent, megabytes, *rest in lines
    ]
    return {
        "black-box": run.table("Sent a second | MB a second | Cores | Lost | Compression", rows)
    }


def processes(run: Run) -> Blocks:
    names = {3: "Busy host's round trip", 5: "Step's time", 6: "Step's CPU"}
    found = run.loadgen("processes", "--size=128")
    rows = [
        [name, *(median(found[at][key]) for key in ("socket", "lane"))]
        for at, name in names.items()
    ]
    return {"processes": run.table("Socket, µs | Lane", rows)}


def stopped(run: Run) -> Blocks:
    flags = "--stopped 0,1 --round-time 500ms"
    full, steady = (
        figure(growth(scenarios(run.loadgen(f"{command} {flags}"), kind), "p99_us"))
        for command, kind in [("throughput", "throughput"), ("latency", "fixed-rate")]
    )
    text = f"""A stopped subscriber multiplies another's p99 by {full} in `throughput` and {steady}
        in `latency`, with `{flags}`."""
    return {"stopped": prose(text)}


def freshness(run: Run) -> Blocks:
    rows = []
    for row in run.loadgen("freshness --duration 1min", smoke="--duration=2s"):
        both = [row["pubs"], row["commands"]]
        ages = [max(one[key] or 0 for one in both) for key in ("median_s", "oldest_s")]
        rows.append([re.sub("--.*", r"`\g<0>`", row["limits"].replace("none", "No limits")), *ages])
    return {"freshness": run.table("Median age, s | Oldest", rows)}


def waits(run: Run) -> Blocks:
    late = span((row["median_late_us"] for row in run.loadgen("waits")), 2)
    text = f"The blocking client's waits of 1 to 100 ms end {late} µs late (`{run.commands[0]}`)."
    return {"waits": prose(text)}


def last_values(run: Run) -> Blocks:
    found = run.loadgen("last-values --duration 300ms", smoke="--values=1000")
    keys = ("reader", "read_ms", "usual_p99_us", "meanwhile_p99_us")
    rows = [[row[key] for key in keys] for row in found]
    [(_, mix)] = scenarios(run.loadgen("mix --systems broker,retaining"), "site-mix")
    share = figure(over(mix, "retaining", "broker"))
    text = f"With `--retain /` the site mix keeps {share} of its rate (`mix --systems retaining`)."
    heads = "All read, ms | Bystander's p99, µs | Meanwhile"
    return {"last-values": f"{run.table(heads, rows)}\n\n{prose(text)}"}


def drivers(run: Run) -> Blocks:
    loads = {
        "A batched message of 128 B": "throughput --systems batched",
        "A lone message of 128 B": "throughput --systems broker",
        "Waking each of 8 on sockets": "latency --systems broker --subscribers 8 --rate 2000",
        "Waking each of 8 on lanes": "latency --systems lane --subscribers 8 --rate 2000",
    }

    def cpu_ns(load: str, driver: str) -> float:
        report = run.loadgen(f"{load} --io {driver}", "--rounds=1")
        [(_, systems)] = scenarios(report, "throughput", "fixed-rate")
        return float(systems.popitem()[1]["server_cpu_ns_each"])

    rows = []
    for name, load in loads.items():
        rounds = range(1 if run.is_smoke else ROUNDS)
        turns = [[cpu_ns(load, one) for one in ("epoll", "uring", "uring-5.10")] for _ in rounds]
        epoll, *others = (median(one) for one in zip(*turns))
        rows.append([f"{name}: `{load}`", epoll, *(one / epoll for one in others)])
    return {
        "drivers": table(
            "`fims-loadgen ... --io DRIVER` | `epoll`, ns | `uring` | `uring-5.10`", rows
        )
    }


def encryption(run: Run) -> Blocks:
    report = run.loadgen("throughput --size 128,4KiB,64KiB --systems json,broker,lane --encrypted")
    pairs = [("json-encrypted", "json"), ("sealed", "broker"), ("lane-sealed", "lane")]
    pairs.append(("lane-sealed", "json-encrypted"))
    rows = [
        [name.removesuffix(" to 1"), *(over(one, *pair) for pair in pairs)]
        for name, one in rates(report)
    ]
    return {"encryption": run.table("JSON | Socket | Lane | Lane/JSON", rows)}


def takeovers(run: Run) -> Blocks:
    rows, brief = [], "--takeovers=2 --backlog=1MiB --clients=20 --rate=500"
    for flags in ("", "--backlog 200MiB --takeovers 10", "--clients 1000 --takeovers 10"):
        found = run.loadgen(f"takeover {flags}".strip(), smoke=brief)
        name, pauses = f"`{flags}`" if flags else "Defaults", found["pauses_ms"]
        rows.append([name, median(pauses), max(pauses), max(found["undisturbed_ms"])])
    return {"takeovers": run.table("Median pause | Longest | Without", rows)}


def bridge(run: Run) -> Blocks:
    report = run.loadgen("bridge --size 128,64KiB")
    rows = [
        [name, one["bridged"]["per_second"], over(one, "bridged", "nats")]
        for name, one in rates(report)
    ]
    [(_, trip)] = scenarios(report, "round-trip")
    text = f"A round trip takes {figure(over(trip, 'bridged', 'nats', 'p50_us'))} times NATS's."
    return {"bridge": f"{run.table('Deliveries a second | Bridge/NATS', rows)}\n\n{text}"}


LANGUAGES = [libfims, go, node, python]
MEASURES = [processes, stopped, freshness, waits, last_values, drivers, encryption, takeovers]
SECTIONS = {one.__name__: one for one in [compare, *LANGUAGES, *MEASURES, black_box, bridge]}


def write(blocks: Blocks, page: Path, folder: Path) -> None:
    """A block that is missing says so, rather than keep the figures of another run."""

    def fill(found: re.Match[str]) -> str:
        return f"{found[1]}{blocks.get(found[2], 'The last run did not measure this.')}\n"

    marked = re.compile(r"(<!--bench:(\S+)-->\n).*?(?=<!--/bench-->)", re.DOTALL)
    text, count = marked.subn(fill, page.read_text())
    if count == 0:
        sys.exit(f"{page} has no markers")
    (folder / page.name).write_text(text)


def main() -> None:
    parser = argparse.ArgumentParser(usage="scripts/bench [--smoke] [SECTION...]")
    parser.add_argument("results", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--smoke", action="store_true")
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    arguments = parser.parse_intermixed_args()
    if not SECTIONS.keys() >= set(arguments.sections):
        parser.error(f"the sections are {', '.join(SECTIONS)}")
    for name in arguments.sections or SECTIONS:
        shutil.rmtree(arguments.results / name, ignore_errors=True)
    blocks, failed = {}, []
    for name, section in SECTIONS.items():
        try:
            blocks.update(section(Run(arguments.results / name, arguments.smoke)))
        except Exception:
            traceback.print_exc()
            failed.append(name)
    top, docs = [arguments.results] * 2 if arguments.smoke else [Path(), Path("docs")]
    if "compare" not in failed:
        shutil.copy(arguments.results / "compare/chart.svg", docs)
    if not {"compare", "libfims", "go", "node"} & set(failed):
        blocks["headline"] = prose(f"""With one `send` for each message, it delivers
            **{blocks["over-json"]} times** as many messages as a broker with a JSON envelope, and
            {blocks["over-peers"]} times as many as NATS or Redis. On our libraries, and with no
            change to its source, a program sends small messages {blocks["over-plain"]} times as
            fast as on a plain socket in C++, {blocks["go-over-plain"]} times in Go and
            {blocks["node-over-plain"]} times in Node.js.""")
    write(blocks, Path("docs/performance.md"), docs)
    write(blocks, Path("README.md"), top)
    if failed:
        sys.exit(f"These failed. To measure them alone: scripts/bench {' '.join(failed)}")


if __name__ == "__main__":
    main()
