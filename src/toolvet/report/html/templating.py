"""The templates and the style sheet, for the report and for any other page that shows results.

Every value that a template prints is escaped, and its invisible characters are spelled out. No template has a
script or a `style` attribute, so all of them work under a strict content security policy.
"""

from functools import cache
from importlib.resources import files

from jinja2 import BaseLoader, ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from toolvet.report import evidence, outline, sections
from toolvet.report.html import charts
from toolvet.text import clip, count, visible


@cache
def environment(*own_templates: BaseLoader) -> Environment:
    """Return the Jinja environment. Templates from `own_templates` can import the report's macros."""
    jinja = Environment(
        loader=ChoiceLoader([*own_templates, PackageLoader("toolvet.report.html")]),
        autoescape=True,
        finalize=_inert,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    jinja.globals |= {"charts": charts, "evidence": evidence, "outline": outline, "sections": sections, "count": count}
    jinja.filters |= {"clip": clip, "percent": charts.percent, "words": _words}
    return jinja


def stylesheet() -> str:
    return (files("toolvet.report.html") / "templates/style.css").read_text(encoding="utf-8")


def _inert(value: object) -> str:
    if isinstance(value, Markup):  # This is a macro's output, whose values are already escaped.
        return value
    return "" if value is None else visible(str(value))


def _words(name: str) -> str:
    return name.replace("_", " ")
