"""The command `toolvet trace export`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from toolvet.cli import run_async
from toolvet.cli.options import parse_headers
from toolvet.config import expand
from toolvet.core.errors import UsageError
from toolvet.core.files import write_atomically
from toolvet.core.trace import read
from toolvet.core.trace.reader import read_header

if TYPE_CHECKING:
    from toolvet.report.otel.otlp import Encoding


@click.command("export")
@click.argument("file", type=Path)
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Write here instead of stdout.")
@click.option("--endpoint", metavar="URL", help="Send to this collector, by OTLP over HTTP.")
@click.option(
    "--header", "headers", multiple=True, metavar="'NAME: VALUE'", help="A header for --endpoint. It may hold ${VAR}."
)
@click.option("--format", "encoding", type=click.Choice(["json", "protobuf"]), default="json", help="Default: json.")
@click.option("--service", default="toolvet", metavar="NAME", help="The service.name. Default: toolvet.")
@click.option("--content", is_flag=True, help="Include each call's arguments and result, masked as in the trace.")
def command(
    file: Path,
    output: Path | None,
    endpoint: str | None,
    headers: tuple[str, ...],
    encoding: "Encoding",
    service: str,
    content: bool,
) -> None:
    """Turn each request of a trace into an OpenTelemetry span.

    \b
    Examples:
      toolvet trace export session.jsonl -o spans.json
      toolvet trace export session.jsonl --endpoint http://localhost:4318
    """
    from toolvet.report.otel import otlp
    from toolvet.report.otel.spans import build_spans

    if output and endpoint:
        raise UsageError("give either --output or --endpoint.")
    bodies = otlp.encode_requests(build_spans(read_header(file), read(file), content=content), encoding, service)
    if endpoint:
        expanded = {name: expand(value) for name, value in parse_headers(headers).items()}
        run_async(otlp.post_requests(bodies, encoding, endpoint, expanded))
    elif output is None:
        sys.stdout.buffer.writelines(bodies)
    elif output.exists() and output.samefile(file):
        raise UsageError("--output names the trace itself, which would be overwritten. Name another file.")
    else:
        write_atomically(output, b"".join(bodies))
