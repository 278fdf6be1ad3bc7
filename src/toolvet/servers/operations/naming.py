"""Turn the values in an operation's name into parameters: `DELETE /repos/ada/site` is `DELETE /repos/{owner}/{repo}`.

An operation is recorded with its real path. Only whoever knows the tool call can say which parts came from arguments.
"""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple
from urllib.parse import unquote

from msgspec.structs import replace

from toolvet.core.trace.sensor_events import Operation, OperationEffect
from toolvet.core.wire import Json
from toolvet.servers.operations import vocabulary
from toolvet.servers.operations.bodies import leaves
from toolvet.servers.operations.rest import FETCHING_METHODS, is_api_version, path_effect, with_id_parameters
from toolvet.servers.operations.vocabulary import words_of

_HTTP_NAME = re.compile(r"(?P<method>[A-Z]+) (?P<path>/\S*)(?P<action> .+)?")
_PARAMETER = re.compile(r"\{[^{}/]*\}")
_SEPARATOR = re.compile(r"(\.{2,3}|[:,;=()']|\.(?=[a-z]{2,5}$))")
_ROUTING_WORDS = frozenset({"action", "command", "endpoint", "method", "operation", "path", "route", "uri", "url"})
_WRITING_VERBS = vocabulary.WRITING_VERBS | vocabulary.AMBIGUOUS_WRITING_VERBS
_ADDING_VERBS = frozenset({"add", "append", "create", "insert", "send"})
_VERBS = vocabulary.WRITING_VERBS | vocabulary.READING_VERBS | vocabulary.AMBIGUOUS_READING_VERBS


class _Argument(NamedTuple):
    name: str
    value: str


def with_parameters(operation: Operation, arguments: Json) -> Operation:
    """Return the operation with each part of its path that came from an argument, or is an id, as a parameter."""
    if not (found := _HTTP_NAME.fullmatch(operation.name)):
        return operation
    raw = found["path"].split("/")
    segments = [unquote(segment) for segment in raw]
    values = _list_arguments(arguments)
    if found["method"] not in FETCHING_METHODS:  # `merge` in `PUT /pulls/7/merge` stays, whatever argument equals it.
        values = [each for each in values if each.value not in _WRITING_VERBS]
    template = ["", *_substitute(segments[1:], values)]
    # A segment that stays is shown as it was sent, so that an encoded space or slash does not change the name's form.
    encoded = dict(zip(segments, raw, strict=True))
    path = "/".join(encoded.get(segment, segment.replace(" ", "%20")) for segment in with_id_parameters(template))
    effect = _template_effect(operation, found["method"], segments, template) if not found["action"] else None
    return replace(
        operation,
        name=f"{found['method']} {path}{found['action'] or ''}",
        effect=effect or operation.effect,
        deletes=operation.deletes and effect in (None, "writes"),
    )


def operation_shape(name: str) -> str:
    """Return a key that is equal for two names that differ only in what their parameters are called."""
    return _PARAMETER.sub("{}", name)


def only_adds(operation: Operation) -> bool:
    """Tell whether a writing operation plainly creates something, and so replaces or removes nothing."""
    words = words_of(_PARAMETER.sub("", operation.name))
    if operation.deletes or words[0] in ("put", "patch", "delete") or operation.name.endswith("}"):
        return False
    verbs = set(words) & _WRITING_VERBS
    return verbs <= _ADDING_VERBS and (bool(verbs) or words[0] == "post")


def is_vouched_for(operation: Operation, vouched: Iterable[str]) -> bool:
    """Tell whether an undecided operation is one that the user says only reads.

    In each of the `vouched` names, a parameter stands for one segment of the path and `*` for any text. An operation
    that is known to write cannot be vouched for.
    """
    return operation.effect == "undecided" and any(_matches(operation.name, pattern) for pattern in vouched)


def _matches(name: str, pattern: str) -> bool:
    glob = _PARAMETER.sub("?*", pattern.strip().replace("[", "[[]").replace("?", "[?]"))
    return fnmatchcase(name, glob) and ("*" in pattern or name.count("/") == pattern.count("/"))


def _list_arguments(arguments: Json) -> list[_Argument]:
    listed = []
    for name, text in leaves(arguments):
        url = re.match(r"https?://[\w.:-]+/([^?#]*)", text)
        value = unquote(url[1] if url else text).casefold()
        if value.strip("/") and value not in ("true", "false"):
            parameter = re.sub(r"[^\w-]", "_", name.rpartition(".")[2])
            listed += [_Argument(parameter, spelling) for spelling in dict.fromkeys([value, value.strip("/")])]
    return listed


def _substitute(segments: list[str], arguments: list[_Argument]) -> list[str]:
    template: list[str] = []
    used: set[str] = set()
    index = 0
    while index < len(segments):
        matching = [each for each in arguments if _length_at(segments, index, each.value)]
        if argument := _best(matching, used, template[-1] if template else ""):
            template.append(f"{{{argument.name}}}")
            index += _length_at(segments, index, argument.value)
        else:
            template.append(_substitute_parts(segments[index], arguments, used))
            index += 1
    return template


def _length_at(segments: Sequence[str], index: int, value: str) -> int:
    """Return how many segments from `index` on spell the value. That is 0 if they do not."""
    if segments[index].casefold() == value:
        return int(not is_api_version(segments, index))
    length = value.count("/") + 1
    return length if length > 1 and "/".join(segments[index : index + length]).casefold() == value else 0


def _substitute_parts(segment: str, arguments: list[_Argument], used: set[str]) -> str:
    """Substitute the parts of a segment such as `main...topic`, `7.json` or `7:cancel`."""
    parts = _SEPARATOR.split(segment)
    for index, part in enumerate(parts if len(parts) > 1 else ()):
        matching = [each for each in arguments if each.value == part.casefold() and part not in _VERBS]
        if (argument := _best(matching, used, "")) and parts[index - 1 : index] != ["."]:
            parts[index] = f"{{{argument.name}}}"
    return "".join(parts)


def _best(matching: list[_Argument], used: set[str], previous: str) -> _Argument | None:
    """Choose among arguments with one value: one not yet used, and one named like the collection before it."""
    if not matching:
        return None
    stems = {word[:4] for word in words_of(previous)} if not previous.startswith("{") else set()

    def rank(argument: _Argument) -> tuple[int, bool, bool]:
        words = words_of(argument.name)
        is_related = any(word[:4] in stems for word in words) and not {"id", "number", "key", "iid"}.isdisjoint(words)
        return -len(argument.value), argument.name in used, not is_related

    best = min(matching, key=rank)
    used.add(best.name)
    return best


def _template_effect(
    operation: Operation, method: str, segments: list[str], template: list[str]
) -> OperationEffect | None:
    """Return the effect anew if the word that decided it was only an argument's value, or else None.

    `GET /docs/{topic}` deletes nothing when the topic is "delete", but `GET /api/{action}` may.
    """
    literal, general = (path_effect(method, each, operation.fields) for each in (segments, template))
    parameters = [segment for segment in template if segment.startswith("{")]
    routes = any(not _ROUTING_WORDS.isdisjoint(words_of(parameter)) for parameter in parameters)
    if operation.signs_in or literal != operation.effect or literal == general or routes:
        return None
    return general if literal == "undecided" else "undecided"
