import os
from contextlib import AbstractAsyncContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import click

from toolvet.cli import run_async
from toolvet.cli.collector_options import with_collector_options
from toolvet.cli.options import (
    ServerCommand,
    finds_config,
    select_server,
    select_servers,
    server_overrides,
    with_config,
)
from toolvet.cli.serving import ServeOptions, with_serve_options
from toolvet.config import Config, require_consent
from toolvet.core.errors import UsageError
from toolvet.core.text import visible

if TYPE_CHECKING:
    from toolvet.core.trace import Trace
    from toolvet.proxy.guard import Guard
    from toolvet.proxy.serve import Caller
    from toolvet.report.otel.live import Collector


@click.command(cls=ServerCommand)
@click.argument("servers", nargs=-1, metavar="[SERVER]...")
@click.option(
    "--trace",
    "trace_path",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Record here. Default: a file in .toolvet/traces.",
)
@click.option("--identity", metavar="NAME", help="Who is calling, for the policy and the trace.")
@click.option("--task-id", metavar="ID", help="The task that budgets and flow rules belong to.")
@click.option("--dry-run", is_flag=True, help="Record the policy's decisions, and enforce none.")
@click.option(
    "--find-config",
    is_flag=True,
    expose_value=False,
    callback=finds_config,
    help="Look for the file of -c in the folders above too, up to the top of the repository.",
)
@with_serve_options
@with_collector_options
@with_config
def command(
    config: Config,
    servers: tuple[str, ...],
    trace_path: Path | None,
    identity: str | None,
    task_id: str | None,
    dry_run: bool,
    serving: ServeOptions,
    collector: "Collector | None",
) -> None:
    """Relay between a client and its servers, to record, enforce the policy and inject faults.

    On stdio it serves one server. With --listen it serves each at /NAME/mcp, and at /NAME/sse for older clients.

    \b
    Examples:
      toolvet proxy cases --trace cases.jsonl
      toolvet proxy --listen 127.0.0.1:8000
      toolvet proxy --chaos 0.1 --seed 7 -- python server.py
    """
    from toolvet.proxy.serve import Caller
    from toolvet.proxy.tracing import open_trace

    if serving.address is None and len(servers) > 1:
        raise UsageError("stdio carries one server. Name only one, or pass --listen.")
    names = select_servers(config, servers) if serving.address else [select_server(config, next(iter(servers), None))]
    require_consent(config, names)
    with open_trace(config, names, trace_path, serving.seed) as trace:
        guard = _build_guard(config, names, trace, Caller(identity, task_id), dry_run)
        run_async(_serve(config, names, trace, guard, serving, collector))


def _build_guard(
    config: Config, names: list[str], trace: "Trace", caller: "Caller", dry_run: bool
) -> "AbstractAsyncContextManager[Guard]":
    from toolvet.proxy.enforcement import enforce

    return enforce(config, trace, servers=names, caller=caller, dry_run=dry_run, request=os.environ.get("TOOLVET_TASK"))


async def _serve(
    config: Config,
    names: list[str],
    trace: "Trace",
    guard_context: "AbstractAsyncContextManager[Guard]",
    serving: ServeOptions,
    collector: "Collector | None",
) -> None:
    from toolvet.core.trace import Notice
    from toolvet.proxy.definitions import DefinitionWatcher
    from toolvet.proxy.proxy import Proxy

    def notify(topic: str, text: str) -> None:
        trace.emit(Notice(topic=topic, text=text))
        _warn(trace.masker.text(text))

    async with _stream_spans(trace, collector), guard_context as guard:
        proxy = Proxy(
            config, trace, servers=names, seed=serving.seed, chaos=serving.chaos, guard=guard, show_stderr=True
        )
        for mistake in proxy.mistakes:
            _warn(f"calls to one server will fail: {mistake}")
        if serving.address:
            click.echo(f"toolvet: recording to {trace.path}", err=True)
        definitions = DefinitionWatcher(config, names, notify, server_overrides())
        await serving.serve(proxy, has_faults=bool(config.faults), definitions=definitions)


def _stream_spans(trace: "Trace", collector: "Collector | None") -> AbstractAsyncContextManager[None]:
    if collector is None:
        return nullcontext()
    from toolvet.report.otel.live import SpanStream

    return SpanStream(trace, collector, _warn).running()


def _warn(text: str) -> None:
    click.echo(f"toolvet: {visible(text)}", err=True)
