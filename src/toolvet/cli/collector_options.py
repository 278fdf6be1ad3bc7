"""The options with which `toolvet proxy` streams to an OpenTelemetry collector."""

import os
from collections.abc import Sequence
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

from toolvet.cli.options import Callback, parse_headers
from toolvet.config import expand
from toolvet.core.errors import UsageError

if TYPE_CHECKING:
    from toolvet.report.otel.otlp import Encoding

_OPTIONS = (
    click.option("--otlp", metavar="URL", help="Stream calls and decisions to this collector, by OTLP over HTTP."),
    click.option("--otlp-header", multiple=True, metavar="'NAME: VALUE'", help="A header for it. It may hold ${VAR}."),
    click.option("--otlp-format", type=click.Choice(["json", "protobuf"]), help="Default: json."),
    click.option("--otlp-content", is_flag=True, help="Include arguments and results, masked as in the trace."),
)


def with_collector_options(callback: Callback) -> Callback:
    """Add the options to a command, and pass it a `Collector` or None as `collector`."""

    @wraps(callback)
    def wrapper(
        otlp: str | None, otlp_header: Sequence[str], otlp_format: "Encoding | None", otlp_content: bool, **kwargs: Any
    ) -> None:
        collector = None
        if otlp:
            from toolvet.report.otel.live import Collector

            headers = {name: expand(value) for name, value in parse_headers(otlp_header).items()}
            if not all(text.isprintable() for header in headers.items() for text in header):
                raise UsageError("--otlp-header holds a line break or another control character.")
            service = os.environ.get("OTEL_SERVICE_NAME") or "toolvet"
            collector = Collector(otlp, headers, otlp_format or "json", service, otlp_content)
        elif otlp_header or otlp_format or otlp_content:
            raise UsageError("--otlp-header, --otlp-format and --otlp-content go with --otlp URL.")
        callback(collector=collector, **kwargs)

    decorated: Callback = wrapper
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated
