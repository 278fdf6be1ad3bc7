"""Measure toolvet beside its peers. `make speed` installs them and runs all of it."""

import argparse
import asyncio
import inspect
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter

import uvloop

from benchmarks.corpus.isolation import isolate
from benchmarks.programs import TOOLVET, free_port, listening
from benchmarks.speed.clients import HttpClient, StdioClient, big, echo, stdio_client
from benchmarks.speed.commands import audit, replay, trial
from benchmarks.speed.contestants import BARE_TOOLS, FASTMCP, RELAY, SERVER, supergateway, toolvet_proxy
from benchmarks.speed.ratios import compare, interleave, show, verdict
from benchmarks.speed.scale import scale, streaming

FLAT_MIB = 1.0


def stdio(scratch: Path, rounds: int) -> None:
    """A call over stdio: the median round trip. The policy has 20 rules, validation and budgets.

    Each call meets two conditions. A write is also journalled before it is sent and after its reply.
    """
    commands = {
        "direct": SERVER,
        "relay": RELAY,
        "toolvet traced": toolvet_proxy(scratch, policy=False),
        "toolvet with policy": toolvet_proxy(scratch, policy=True),
        "toolvet, writes": toolvet_proxy(scratch, policy=True),
        "FastMCP": FASTMCP,
    }

    def batch(client: StdioClient, tool: str) -> float:
        ends, times = perf_counter() + 0.2, []
        while len(times) < 20 or perf_counter() < ends:
            times.append(client.round_trip_s(*echo(tool)))
        return median(times)

    with ExitStack() as stack:
        clients = {name: stack.enter_context(stdio_client(command)) for name, command in commands.items()}
        tools = dict.fromkeys(clients, "echo") | {"toolvet, writes": "save"}
        samples = interleave({name: partial(batch, client, tools[name]) for name, client in clients.items()}, rounds)
    show(samples, "µs", 1e6)
    compare(samples, "toolvet traced", "relay", at_most=1)
    compare(samples, "toolvet with policy", "relay", at_most=1.5)
    compare(samples, "toolvet, writes", "relay", at_most=3)
    compare(samples, "toolvet with policy", "FastMCP", at_most=0.1)


def http(scratch: Path, rounds: int) -> None:
    """Calls a second over Streamable HTTP, 8 in flight, to a stdio server."""
    commands: dict[str, Callable[..., Sequence[object]]] = {
        "supergateway": supergateway,
        "toolvet traced": partial(toolvet_proxy, scratch, policy=False),
        "toolvet with policy": partial(toolvet_proxy, scratch, policy=True),
    }
    with ExitStack() as stack, asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        clients = {}
        for name, command in commands.items():
            stack.enter_context(listening(command(port=(port := free_port())), port))
            clients[name] = HttpClient(port)

        def batch(client: HttpClient, calls: int = 1000) -> float:
            return runner.run(client.calls_a_second(calls, in_flight=8))

        for client in clients.values():
            batch(client, 5000)  # Node needs this long to compile its hot path.
        samples = interleave({name: partial(batch, client) for name, client in clients.items()}, rounds)
    show(samples, "calls a second")
    compare(samples, "toolvet traced", "supergateway")
    compare(samples, "toolvet with policy", "supergateway", at_least=1.5)


def tools(scratch: Path, rounds: int) -> None:
    """Listing a server's tools once, from the start of the process to its end."""

    def once(command: Sequence[object]) -> float:
        began = perf_counter()
        done = subprocess.run(list(map(str, command)), capture_output=True, check=True, cwd=scratch)
        if b"other_17" not in done.stdout:
            raise RuntimeError(f"the tools were not listed: {done.stdout[:500]!r}")
        return perf_counter() - began

    ours = [*TOOLVET, "tools"]
    commands = {
        "bare script": BARE_TOOLS,
        "toolvet tools": [*ours, "--", *SERVER],
        "toolvet tools --json": [*ours, "--json", "--", *SERVER],
    }
    samples = interleave({name: partial(once, command) for name, command in commands.items()}, rounds)
    show(samples, "ms", 1e3)
    compare(samples, "toolvet tools", "bare script", at_most=3)
    compare(samples, "toolvet tools --json", "bare script", at_most=3)


def large(scratch: Path, rounds: int) -> None:
    """A reply of 10 MiB over stdio."""
    with stdio_client(RELAY) as relay, stdio_client(toolvet_proxy(scratch, policy=False)) as ours:
        contestants = {
            "relay": lambda: relay.round_trip_s(*big(10 * 2**20)),
            "toolvet traced": lambda: ours.round_trip_s(*big(10 * 2**20)),
        }
        samples = interleave(contestants, rounds)
    show(samples, "ms", 1e3)
    compare(samples, "toolvet traced", "relay", at_most=3)


def memory(scratch: Path, rounds: int) -> None:
    """The proxy's resident memory after 10,000 calls over stdio, and after 100,000 more."""
    for name, policy in (("toolvet traced", False), ("toolvet with policy", True)):
        with stdio_client(toolvet_proxy(scratch, policy=policy)) as client:
            before, after = (_resident_mib_after(client, calls) for calls in (10_000, 100_000))
        target = f"target at most {FLAT_MIB:g} MiB more: {verdict(after - before <= FLAT_MIB)}"
        print(f"  {name:<24}{before:>10.1f} MiB, then {after:.1f} MiB; {target}")


def _resident_mib_after(client: StdioClient, calls: int) -> float:
    for _ in range(calls):
        client.round_trip_s(*echo())
    status = Path(f"/proc/{client.process.pid}/status").read_text()
    return int(status.partition("RssAnon:")[2].split()[0]) / 1024


def main() -> None:
    measures = {
        measure.__name__: measure
        for measure in (stdio, http, tools, large, memory, trial, replay, audit, scale, streaming)
    }
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("only", nargs="*", metavar="MEASURE", help=f"any of {', '.join(measures)}; by default all")
    parser.add_argument("--rounds", type=int, default=21)
    options = parser.parse_args()
    if not set(options.only) <= set(measures) or options.rounds < 2:
        parser.error(f"the measures are {', '.join(measures)}, and each needs at least two rounds")
    isolate()
    for name in options.only or measures:
        print(f"{name}: {inspect.getdoc(measures[name])}", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            measures[name](Path(scratch), options.rounds)


main()
