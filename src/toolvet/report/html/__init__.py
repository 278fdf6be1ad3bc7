"""The HTML report: one file that can be mailed. It has no script and loads nothing, and its CSP forbids both."""

import base64
import hashlib
from datetime import UTC, datetime

from markupsafe import Markup

from toolvet import __version__
from toolvet.report.html.templating import environment, stylesheet
from toolvet.report.html.view import View
from toolvet.results import Report, Severity

__all__ = ["View", "environment", "render", "stylesheet"]


def render(report: Report, fail_on: Severity) -> str:
    style = stylesheet()
    return (
        environment()
        .get_template("page.html")
        .render(
            view=View(report, fail_on),
            style=Markup(style),
            style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
            version=__version__,
            now=datetime.now(UTC),
        )
    )
