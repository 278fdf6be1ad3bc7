"""Fail closed: when a stage crashes, the call is refused and the session continues."""

import logging

from toolvet.core.errors import ToolvetError, is_environment_error
from toolvet.core.text import one_line
from toolvet.core.wire import Cause, Context, Forward, Message, NotSent, Outcome, Unknown


async def fail_closed(message: Message, context: Context, forward: Forward) -> Outcome:
    try:
        return await forward(message, context)
    except Exception as error:
        return _outcome_for_error(error, was_sent=context.was_sent)


def _outcome_for_error(error: Exception, *, was_sent: bool) -> NotSent | Unknown:
    if isinstance(error, ToolvetError) or is_environment_error(error):
        detail = str(error)
    else:
        logging.getLogger("toolvet").error("a stage of the proxy failed", exc_info=error)
        detail = f"toolvet failed with {one_line(type(error).__name__)}; its standard error has the details"
    return (Unknown if was_sent else NotSent)(Cause.INTERNAL, detail)
