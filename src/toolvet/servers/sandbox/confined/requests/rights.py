"""Decide whether an operation is among those that an approval grants. Nothing here does any I/O."""

import re
from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import unquote

from toolvet.core.trace.sensor_events import Operation
from toolvet.core.wire import Json
from toolvet.servers.operations import operation_shape, with_parameters
from toolvet.servers.operations.bodies import leaves
from toolvet.servers.operations.vocabulary import words_of
from toolvet.servers.request_grants import GrantedOperation

_PARAMETER = re.compile(r"\{([^{}/]*)\}")
_DOT_SEGMENT = re.compile(r"[/\\]\.\.?(?:[/\\; ]|$)")
_TOKEN_ENDPOINT = re.compile(
    r"(?:POST|GET) (?:\S*/(?:o?auth\d?|oidc|(?:openid-)?connect|identity))?(?:/api)?(?:/v[\d.]+)?/(?:access_?)?token/?",
    re.IGNORECASE,
)
# The value of a parameter with one of these words may span several segments of a path.
_PATH_WORDS = frozenset({"branch", "directory", "file", "filename", "folder", "key", "path", "ref", "tag"})
_REPOSITORY_WORDS = frozenset({"project", "repo", "repository"})


def find_grant(
    granted: Iterable[GrantedOperation], host: str, operation: Operation, arguments: Json
) -> GrantedOperation | None:
    """Return the grant that covers an operation which a call with these arguments sends."""
    if _DOT_SEGMENT.search(unquote(operation.name)):  # The service would act on another path than the one that matches.
        return None
    named = with_parameters(operation, arguments)
    return next((grant for grant in granted if grant.host == host and _covers(grant, operation, named)), None)


def agrees_with_arguments(grant: GrantedOperation, operation: Operation, arguments: Json) -> bool:
    """Tell whether each parameter of the grant that is named after an argument has that argument's value."""
    given = {name.rpartition(".")[2] for name, text in leaves(arguments) if text}
    values = {text.casefold().strip("/") for _, text in leaves(arguments)}
    found = _pattern(grant.operation, spans_segments=True).fullmatch(operation.name)
    parameters = zip(_PARAMETER.findall(grant.operation), found.groups() if found else (), strict=False)
    return all(unquote(value).casefold() in values for name, value in parameters if name in given)


def is_oauth_token_request(operation: Operation) -> bool:
    """Tell whether a sign-in goes to an OAuth token endpoint, and not to a path such as `/runners/7/reset_token`."""
    has_grant_type = not operation.fields.keys().isdisjoint({"grant_type", "?grant_type"})
    return has_grant_type and _TOKEN_ENDPOINT.fullmatch(operation.name) is not None


def _covers(grant: GrantedOperation, sent: Operation, named: Operation) -> bool:
    is_from_arguments = operation_shape(named.name) == operation_shape(grant.operation)
    if grant.effect == "reads":
        # `GET /topics/{topic}` still reads when the caller asks for the topic "delete".
        return is_from_arguments and named.effect != "writes" and _matches(grant, sent, spans_segments=False)
    if (named.deletes and not grant.deletes) or (named.effect == "writes" and grant.effect != "writes"):
        return False
    return _matches(grant, sent, spans_segments=is_from_arguments)


def _matches(grant: GrantedOperation, sent: Operation, spans_segments: bool) -> bool:
    return _pattern(grant.operation, spans_segments).fullmatch(sent.name) is not None


@lru_cache(4096)
def _pattern(name: str, spans_segments: bool) -> re.Pattern[str]:
    parts = _PARAMETER.split(name)
    return re.compile(
        "".join(
            f"({_value_pattern(part, spans_segments)})" if index % 2 else re.escape(part)
            for index, part in enumerate(parts)
        )
    )


def _value_pattern(parameter: str, spans_segments: bool) -> str:
    words = set(words_of(parameter)) if spans_segments else set()
    if words & _PATH_WORDS:
        return "[^ ]+"
    return "[^/ ]+(?:/[^/ ]+)?" if words & _REPOSITORY_WORDS else "[^/ ]+"
