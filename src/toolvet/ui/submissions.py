"""Make each submitted form act once, and remember how it ended for the page that the browser is sent to.

Every page has an id, which its forms send back. A POST that repeats an earlier one, from the same page and with the
same content, does not act again: it gets the first one's redirect.
"""

import asyncio
import secrets
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

from aiohttp import web
from yarl import URL

from toolvet.core.errors import UsageError

PAGE_ID_FIELD = "toolvet-page"
RETURN_FIELD = "toolvet-return"
SUBMISSION_PARAMETER = "submitted"
_MAX_KEPT = 200


class FieldError(UsageError):
    """What was typed into one field of a form is wrong. The page shows the message beside that field."""

    def __init__(self, field_name: str, message: str) -> None:
        super().__init__(message)
        self.field_name = field_name


@dataclass
class Submission:
    """One submitted form, and the notice or error that it ended with."""

    action: str = ""
    form: dict[str, str] = field(default_factory=dict)
    notice: str = ""
    error: Exception | None = None
    id: str = field(default_factory=lambda: secrets.token_hex(6))

    def kept(self, action: str, name: str, default: str = "") -> str:
        """Return what the user typed into a field, if the form with this action was refused."""
        return self.form.get(name, "") if self.is_refusal_of(action) else default

    def error_for(self, action: str, name: str) -> str:
        is_meant = isinstance(self.error, FieldError) and self.error.field_name == name
        return str(self.error) if is_meant and self.is_refusal_of(action) else ""

    def is_refusal_of(self, action: str) -> bool:
        return self.error is not None and _normalize(action) == _normalize(self.action)


class Submissions:
    """The latest submissions."""

    def __init__(self) -> None:
        self._by_id: dict[str, Submission] = {}
        self._redirects: dict[bytes, asyncio.Task[str]] = {}

    def get(self, submission_id: str) -> Submission:
        """Return a submission, or an empty one if it is not known."""
        return self._by_id.get(submission_id) or Submission()

    async def run_once(self, page_id: str, submission: Submission, act: Callable[[], Coroutine[Any, Any, str]]) -> str:
        """Run `act`, unless this submission repeats an earlier one. Return the address to redirect to."""
        key = sha256(ascii((page_id, submission.action, submission.form)).encode()).digest()
        if key not in self._redirects:
            self._by_id[submission.id] = submission
            self._redirects[key] = asyncio.create_task(act())
            if len(self._by_id) > _MAX_KEPT:
                del self._by_id[next(iter(self._by_id))]
        # A second click makes the browser drop its first request, and the action must outlive that.
        return await asyncio.shield(self._redirects[key])


async def read_form(request: web.Request) -> dict[str, str]:
    """Return the fields of a submitted form, without those that every form has."""
    return {
        key: value.replace("\r\n", "\n")
        for key, value in (await request.post()).items()
        if isinstance(value, str) and key not in (PAGE_ID_FIELD, RETURN_FIELD)
    }


async def comes_from_page(request: web.Request) -> bool:
    """Whether a form of the page sent this POST, and not a script."""
    return PAGE_ID_FIELD in await request.post()


def _normalize(action: str) -> tuple[str, dict[str, str]]:
    url = URL(action)
    return url.path, dict(url.query)
