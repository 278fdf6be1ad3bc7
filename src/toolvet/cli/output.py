"""Show a command's progress, print JSON, and write a command's report."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import click
import msgspec

from toolvet.cli.options import Callback
from toolvet.config import Config
from toolvet.files import write_atomically
from toolvet.report import Format, render
from toolvet.results import Report, Severity
from toolvet.text import one_line

if TYPE_CHECKING:
    from toolvet.report.terminal import Section

_FILES: dict[Format, str] = {"junit": "JUnit XML", "sarif": "SARIF", "html": "one HTML page", "markdown": "Markdown"}

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document and nothing else.")


def print_json(document: Any) -> None:
    """Print a JSON document in ASCII, so that no control character from a server reaches the terminal."""
    import json

    click.echo(json.dumps(msgspec.to_builtins(document), indent=2))


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Yield a function that shows a status line on stderr until the block ends. It shows nothing without a terminal."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status("") as status:
        yield lambda text: status.update(Text(one_line(text), no_wrap=True, overflow="ellipsis"))


class Output(NamedTuple):
    """The formats in which a command writes its report, and the least severity that makes the command fail."""

    as_json: bool
    files: dict[Format, Path]
    fail_on: Severity

    def finish(self, report: Report, config: Config | None, section: "Section | None" = None) -> NoReturn:
        """Apply the `accept` list, mask secrets, render every format that was asked for, and exit."""
        from toolvet.report import terminal
        from toolvet.report.publish import publishable

        report = publishable(report, config)
        if self.as_json:
            click.echo(render("json", report, self.fail_on), nl=False)
        else:
            terminal.show(report, section, fail_on=self.fail_on)
        for format, path in self.files.items():
            write_atomically(path, render(format, report, self.fail_on).encode(errors="replace"))
        sys.exit(report.exit_code(self.fail_on))


def judges(callback: Callback) -> Callback:
    """Add the report options and `--fail-on` to a command, and pass it a `ReportOutput` as `output`."""

    @wraps(callback)
    def with_output(as_json: bool, fail_on: str, **others: Any) -> None:
        files = {format: path for format in _FILES if (path := others.pop(format))}
        callback(output=Output(as_json, files, Severity(fail_on)), **others)

    decorated: Callback = click.option(
        "--fail-on",
        type=click.Choice(["error", "warning"]),
        default="error",
        help="The least severity that gives exit code 1. Default: error.",
    )(with_output)
    for format, what in reversed(_FILES.items()):
        file = click.Path(dir_okay=False, path_type=Path)
        decorated = click.option(f"--{format}", type=file, metavar="FILE", help=f"Also write {what}.")(decorated)
    return json_option(decorated)
