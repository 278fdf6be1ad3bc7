"""The last step before a report is shown or stored: mark accepted findings, and mask secrets."""

from datetime import date

from msgspec import convert, structs, to_builtins

from toolvet.config import Config, known_secrets
from toolvet.core.results import Report, Result, State
from toolvet.core.trace import Masker


def finalize_report(report: Report, config: Config | None) -> Report:
    """Return a copy of the report with accepted findings marked, missing locations filled in, and secrets masked."""
    if config:
        results = [_add_location(_apply_acceptance(result, config, date.today()), config) for result in report.results]
        report = structs.replace(report, results=results)
    masker = Masker(known_secrets(config) if config else ())
    return convert(masker.without_secrets(to_builtins(report)), Report)


def _apply_acceptance(result: Result, config: Config, today: date) -> Result:
    covering = [each for each in config.accept if result.state is State.FINDING and each.covers(result)]
    for acceptance in covering:
        if acceptance.until is None or today <= acceptance.until:
            until = f" (until {acceptance.until})" if acceptance.until else ""
            return structs.replace(result, accepted=acceptance.reason + until)
    if covering:
        return structs.replace(result, message=f"{result.message} (Its acceptance ended on {covering[0].until}.)")
    return result


def _add_location(result: Result, config: Config) -> Result:
    server = config.servers.get(result.server or "")
    return structs.replace(result, location=server.origin) if server and not result.location else result
