"""What `proxy` and `mock` share: the options for listening and for faults, and serving until a signal arrives."""

import asyncio
import gc
import signal
from collections.abc import Coroutine
from functools import wraps
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from toolvet.cli.options import Callback
from toolvet.core.errors import UsageError
from toolvet.core.text import one_line

if TYPE_CHECKING:
    from toolvet.proxy.definitions import DefinitionWatcher
    from toolvet.proxy.proxy import Proxy

_OPTIONS = (
    click.option("--listen", metavar="HOST:PORT", help="Serve over HTTP instead of stdio. Port 0 takes a free one."),
    click.option(
        "--allow-host", multiple=True, metavar="NAME", help="Also accept this name in the Host and Origin headers."
    ),
    click.option(
        "--drain",
        type=click.IntRange(0, 86_400),
        default=25,
        metavar="SECONDS",
        help="With --listen, how long open calls may go on after SIGTERM. Default: 25.",
    ),
    click.option("--seed", type=int, default=0, metavar="N", help="Decides which calls get a fault. Default: 0."),
    click.option(
        "--chaos",
        type=click.FloatRange(0, 1),
        default=0.0,
        metavar="RATE",
        help="Inject a random fault into this share of the calls.",
    ),
)


class ServeOptions(NamedTuple):
    """Where to serve a proxy (on stdio if there is no address), and how to inject random faults."""

    address: tuple[str, int] | None
    allowed_hosts: tuple[str, ...]
    seed: int
    chaos: float
    drain_s: int

    async def serve(self, proxy: "Proxy", *, has_faults: bool, definitions: "DefinitionWatcher | None" = None) -> None:
        if has_faults or self.chaos:
            click.echo(f"toolvet: injecting faults with --seed {self.seed}", err=True)
        gc.freeze()  # What is loaded by now lives until exit, and reference counting frees each call's objects.
        gc.set_threshold(20_000)
        async with proxy:
            watching = asyncio.create_task(definitions.watch()) if definitions else None
            try:
                await run_until_signal(
                    self._serve_http(proxy, *self.address, definitions) if self.address else self._serve_stdio(proxy)
                )
            finally:
                if watching:
                    watching.cancel()

    async def _serve_stdio(self, proxy: "Proxy") -> None:
        from toolvet.proxy.serve.standard_streams import take_standard_streams

        with take_standard_streams() as streams:
            await proxy.serve_stdio(proxy.servers[0], streams)

    async def _serve_http(self, proxy: "Proxy", host: str, port: int, definitions: "DefinitionWatcher | None") -> None:
        listener = await proxy.listen(host, port, allowed_hosts=self.allowed_hosts)
        listener.needs_restart = definitions.check if definitions else None
        loop, terminated, task = asyncio.get_running_loop(), asyncio.Event(), asyncio.current_task()
        assert task
        loop.add_signal_handler(signal.SIGTERM, lambda: task.cancel() if terminated.is_set() else terminated.set())
        for server in proxy.servers:
            click.echo(f"toolvet: serving {one_line(server)} at {listener.url(server)}", err=True)
        await terminated.wait()
        click.echo(f"toolvet: draining. Open calls have {self.drain_s} s to end.", err=True)
        if not await listener.drain(self.drain_s):
            click.echo("toolvet: some calls did not end in time, and are cut off.", err=True)


def with_serve_options(callback: Callback) -> Callback:
    """Add the options of `proxy` and `mock` to a command, and pass it a `ServeOptions` as `serving`."""

    @wraps(callback)
    def wrapper(
        listen: str | None, allow_host: tuple[str, ...], seed: int, chaos: float, drain: int, **kwargs: Any
    ) -> None:
        if chaos != chaos:  # click's range check lets NaN through.
            raise UsageError("--chaos takes a number from 0 to 1.")
        callback(
            serving=ServeOptions(None if listen is None else parse_address(listen), allow_host, seed, chaos, drain),
            **kwargs,
        )

    decorated: Callback = wrapper
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated


def parse_address(text: str) -> tuple[str, int]:
    host, _, port = text.strip().rpartition(":")
    if not (port.isascii() and port.isdecimal() and len(port) <= 5 and int(port) < 2**16):
        raise UsageError(f'--listen takes HOST:PORT, such as 127.0.0.1:8000, and not "{one_line(text)}".')
    return host.strip("[]") or "127.0.0.1", int(port)


async def run_until_signal(coroutine: Coroutine[Any, Any, None]) -> None:
    """Run the coroutine until it ends or a signal arrives. A signal is the normal way to stop, so it is no error."""
    loop, task = asyncio.get_running_loop(), asyncio.create_task(coroutine)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, task.cancel)
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()
