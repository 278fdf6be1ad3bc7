"""Say what to do next about a result. The advice for each check is in advice.toml.

Advice is looked up when a report is written and is never stored, so an old dossier or run gets today's.
"""

import tomllib
from fnmatch import fnmatchcase
from functools import cache
from importlib.resources import files

from toolvet.core.results import Result, Severity


def advice_for(result: Result) -> str | None:
    """Return the advice for an error, a warning or a failed sensor. Notes and accepted findings need none."""
    if result.severity is Severity.NOTE or result.accepted is not None:
        return None
    by_check = _read_advice().get(result.state, {})
    by_pattern = (text for pattern, text in by_check.items() if fnmatchcase(result.check, pattern))
    return by_check.get(result.check) or next(by_pattern, None)


@cache
def _read_advice() -> dict[str, dict[str, str]]:
    return tomllib.loads((files("toolvet.report") / "advice.toml").read_text(encoding="utf-8"))
