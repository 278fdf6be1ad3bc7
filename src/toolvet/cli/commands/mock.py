from functools import partial
from pathlib import Path

import click

from toolvet.cli import run_async
from toolvet.cli.serving import ServeOptions, with_serve_options
from toolvet.config import Config
from toolvet.core.errors import UsageError
from toolvet.core.text import one_line

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command()
@click.argument("trace", type=_FILE)
@click.argument("server", required=False)
@click.option("--replies", type=_FILE, metavar="FILE", help="YAML with replies to add or override, and faults.")
@click.option("--ignore", multiple=True, metavar="ARGUMENT", help="Match calls whatever this argument holds.")
@with_serve_options
def command(
    trace: Path, server: str | None, replies: Path | None, ignore: tuple[str, ...], serving: ServeOptions
) -> None:
    """Serve the replies recorded in a trace, with no real server and no side effects.

    A call that was never recorded gets an error that names the most similar recorded call.

    \b
    Examples:
      toolvet mock cases.jsonl
      toolvet mock cases.jsonl --listen 127.0.0.1:8000 --ignore request_id
      toolvet mock cases.jsonl --replies replies.yaml --chaos 0.1
    """
    from toolvet.core.trace import Trace
    from toolvet.proxy.proxy import Proxy
    from toolvet.servers.replay import Recording

    recording = Recording.load(trace, replies, ignore)
    if server is not None:
        recording.require_server(server)
    servers = recording.servers if server is None else [server]
    if serving.address is None and len(servers) > 1:
        raise UsageError(f"stdio carries one server. Name it, or pass --listen: {one_line(', '.join(servers))}.")
    config = Config(folder=Path.cwd(), servers={}, faults=recording.overrides.faults)
    endpoints = {name: partial(recording.endpoint, name) for name in servers}
    proxy = Proxy(config, Trace(), endpoints=endpoints, seed=serving.seed, chaos=serving.chaos)
    run_async(serving.serve(proxy, has_faults=bool(config.faults)))
