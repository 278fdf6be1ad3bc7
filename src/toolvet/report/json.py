"""The JSON report. Every result has every key, and text appears exactly as it was observed."""

import msgspec

from toolvet import __version__
from toolvet.core.results import Report, Severity, plain_report
from toolvet.core.text import printable_json
from toolvet.report.advice import advice_for

FORMAT = 1


def render(report: Report, fail_on: Severity) -> str:
    document = {
        "format": FORMAT,
        "toolvet": __version__,
        "command": report.command,
        "exit_code": report.exit_code(fail_on),
        "incomplete": report.incomplete,
        "results": [msgspec.structs.asdict(result) | {"advice": advice_for(result)} for result in report.results],
        **plain_report(report).sections,
    }
    return printable_json(msgspec.to_builtins(document)) + "\n"
