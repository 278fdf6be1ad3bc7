"""Render a `Report`. Each format is a module with a `render` function, imported only when it is needed."""

from importlib import import_module
from typing import Literal

from toolvet.core.results import Report, Severity

Format = Literal["json", "junit", "sarif", "markdown", "html"]


def render(format: Format, report: Report, fail_on: Severity = Severity.ERROR) -> str:
    text: str = import_module(f"toolvet.report.{format}").render(report, fail_on)
    return text
