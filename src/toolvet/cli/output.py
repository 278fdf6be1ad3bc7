"""Show a command's progress, print JSON, and write a command's report."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import click
import msgspec

from toolvet.cli.options import Callback
from toolvet.config import Config
from toolvet.core.files import write_atomically
from toolvet.core.results import Severity
from toolvet.core.text import one_line, printable_json
from toolvet.report import Format, render

if TYPE_CHECKING:
    from toolvet.report.publish import AnyReport
    from toolvet.report.terminal import SectionPrinter

_FILE_FORMATS: dict[Format, str] = {
    "junit": "JUnit XML",
    "sarif": "SARIF",
    "html": "one HTML page",
    "markdown": "Markdown",
}

_PROGRESS_INTERVAL_S = 5

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document and nothing else.")


def print_json(document: Any) -> None:
    click.echo(printable_json(msgspec.to_builtins(document)))


@contextmanager
def progress_line(*, logged: bool = False) -> Iterator[Callable[[str], None]]:
    """Yield a function that shows a status line on stderr until the block ends.

    Without a terminal it shows nothing or, if `logged` is set, prints a line every few seconds for a log in CI.
    """
    if not sys.stderr.isatty():
        yield _progress_logger() if logged else lambda _: None
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status("") as status:
        yield lambda text: status.update(Text(one_line(text), no_wrap=True, overflow="ellipsis"))


def _progress_logger() -> Callable[[str], None]:
    due_at = monotonic() + _PROGRESS_INTERVAL_S

    def log(text: str) -> None:
        nonlocal due_at
        if monotonic() >= due_at:
            due_at = monotonic() + _PROGRESS_INTERVAL_S
            click.echo(one_line(text), err=True)

    return log


class ReportOutput(NamedTuple):
    """The formats in which a command writes its report, and the least severity that makes the command fail."""

    as_json: bool
    files: dict[Format, Path]
    fail_on: Severity

    def write_and_exit(
        self,
        report: "AnyReport",
        config: Config | None,
        section: "SectionPrinter[AnyReport] | None" = None,
        lead: "SectionPrinter[AnyReport] | None" = None,
    ) -> NoReturn:
        """Apply the `accept` list, mask secrets, render every format that was asked for, and exit."""
        from toolvet.report import terminal
        from toolvet.report.publish import finalize_report
        from toolvet.report.repository import locate_in_repository

        report = finalize_report(report, config)
        if self.as_json:
            click.echo(render("json", report, self.fail_on), nl=False)
        else:
            terminal.print_report(report, section, lead=lead, fail_on=self.fail_on)
        for format, path in self.files.items():
            located = locate_in_repository(report, config) if format in ("sarif", "junit") else report
            write_atomically(path, render(format, located, self.fail_on).encode(errors="replace"))
        sys.exit(report.exit_code(self.fail_on))


def with_report_output(callback: Callback) -> Callback:
    """Add the report options and `--fail-on` to a command, and pass it a `ReportOutput` as `output`."""

    @wraps(callback)
    def wrapper(as_json: bool, fail_on: str, **kwargs: Any) -> None:
        files = {format: path for format in _FILE_FORMATS if (path := kwargs.pop(format))}
        callback(output=ReportOutput(as_json, files, Severity(fail_on)), **kwargs)

    decorated: Callback = click.option(
        "--fail-on",
        type=click.Choice(["error", "warning"]),
        default="error",
        help="The least severity that gives exit code 1. Default: error.",
    )(wrapper)
    for format, label in reversed(_FILE_FORMATS.items()):
        file_type = click.Path(dir_okay=False, path_type=Path)
        decorated = click.option(f"--{format}", type=file_type, metavar="FILE", help=f"Also write {label}.")(decorated)
    return json_option(decorated)
