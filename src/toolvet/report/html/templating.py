"""The templates and the style sheet, for the report and for any other page that shows results.

Every value that a template prints is escaped, and its invisible characters are spelled out. No template has a
script or a `style` attribute, so all of them work under a strict content security policy.
"""

from functools import cache
from importlib.resources import files

from jinja2 import BaseLoader, ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from toolvet.core.text import clip, count, format_duration, format_percent, format_utc, visible
from toolvet.report import evidence, outline, sections, service_text
from toolvet.report.advice import advice_for
from toolvet.report.html import charts
from toolvet.report.html.steps import MAX_TEXT_CHARS


@cache
def jinja_environment(*extra_loaders: BaseLoader) -> Environment:
    """Return the Jinja environment. Templates from `extra_loaders` can import the report's macros."""
    jinja = Environment(
        loader=ChoiceLoader([*extra_loaders, PackageLoader("toolvet.report.html")]),
        autoescape=True,
        finalize=_make_visible,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    jinja.globals |= {"charts": charts, "evidence": evidence, "outline": outline, "sections": sections, "count": count}
    jinja.globals |= {"service_text": service_text, "advice_for": advice_for, "max_step_chars": MAX_TEXT_CHARS}
    jinja.filters |= {
        "clip": clip,
        "percent": format_percent,
        "duration": format_duration,
        "utc": format_utc,
        "words": _underscores_to_spaces,
    }
    return jinja


def read_stylesheet() -> str:
    return (files("toolvet.report.html") / "templates/style.css").read_text(encoding="utf-8")


def _make_visible(value: object) -> str:
    if isinstance(value, Markup):  # This is a macro's output, whose values are already escaped.
        return value
    return "" if value is None else visible(str(value))


def _underscores_to_spaces(name: str) -> str:
    return name.replace("_", " ")
