"""The last step before a report is shown or stored: mark accepted findings, and mask secrets."""

from datetime import date
from enum import Enum
from typing import Any, TypeVar

from msgspec import UNSET, Struct, structs, to_builtins

from toolvet.config import Config, known_secrets
from toolvet.core.results import Evidence, Report, Result, State
from toolvet.core.trace import Masker

AnyReport = TypeVar("AnyReport", bound=Report)


def finalize_report(report: AnyReport, config: Config | None) -> AnyReport:
    """Return a copy of the report with accepted findings marked, missing locations filled in, and secrets masked."""
    if config:
        results = [_add_location(_apply_acceptance(result, config, date.today()), config) for result in report.results]
        report = structs.replace(report, results=results)
    masked: AnyReport = _mask(report, Masker(known_secrets(config) if config else ()))
    return masked


def _mask(value: Any, masker: Masker) -> Any:
    """Mask all text in a typed value. Field names and enum members are our own words, so they stay as they are."""
    match value:
        case Enum():
            return value
        case Evidence():  # Its `old` and `new` may hold anything, so they become JSON first.
            fields = {name: item for name, item in structs.asdict(value).items() if item is not UNSET}
            return Evidence(**{name: masker.without_secrets(to_builtins(item)) for name, item in fields.items()})
        case Struct():
            fields = {name: _mask(item, masker) for name, item in structs.asdict(value).items()}
            return structs.replace(value, **fields)
        case dict():
            return {_mask(key, masker): _mask(item, masker) for key, item in value.items()}
        case list() | tuple() | set() | frozenset():
            return type(value)(_mask(item, masker) for item in value)
        case _:
            return masker.without_secrets(value)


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
