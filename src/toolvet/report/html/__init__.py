"""The HTML report: one file that can be mailed. It has no script and loads nothing, and its CSP forbids both."""

import base64
import hashlib
from datetime import UTC, datetime

from markupsafe import Markup

from toolvet import __version__
from toolvet.core.results import Report, Severity
from toolvet.report.html.templating import jinja_environment, read_stylesheet
from toolvet.report.html.view import ReportView

__all__ = ["ReportView", "jinja_environment", "read_stylesheet", "render"]


def render(report: Report, fail_on: Severity) -> str:
    style = read_stylesheet()
    return (
        jinja_environment()
        .get_template("page.html")
        .render(
            view=ReportView(report, fail_on),
            style=Markup(style),
            style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
            version=__version__,
            now=datetime.now(UTC),
        )
    )
