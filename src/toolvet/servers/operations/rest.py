"""Decide from an HTTP request's method and path whether it reads or writes.

The method is only the starting point, because searches are sent by POST and some APIs delete by GET. The last word of
the path, and the names of the body's fields, confirm or overrule it.
"""

import re
from collections.abc import Collection, Sequence

from toolvet.core.trace.sensor_events import OperationEffect
from toolvet.servers.operations import vocabulary
from toolvet.servers.operations.actions import action_effect, has_second_writing_verb, significant_words
from toolvet.servers.operations.vocabulary import is_plural, words_of

FETCHING_METHODS = frozenset({"GET", "HEAD"})
_READING_METHODS = frozenset({"OPTIONS", "PROPFIND", "QUERY", "REPORT", "SEARCH"})
_WRITING_METHODS = frozenset(
    {"COPY", "DELETE", "LOCK", "MKCOL", "MOVE", "PATCH", "PROPPATCH", "PURGE", "PUT", "UNLOCK"}
)

_FORMAT_SUFFIX = re.compile(r"\.(?:json|xml|php|aspx?|ashx|cgi|jsp|do|action)$")
_API_VERSION = re.compile(r"v\d[\w.]*|\d{4}-\d\d(?:-\d\d)?|\d{1,2}\.\d{1,2}")
_GENERATED_ID = re.compile(
    r"""-?\d[\d.]* | [A-Z][A-Z\d]*-\d+ | (?=.*\d)[\da-fA-F-]{7,} | [A-Z]{1,3}\d[A-Z\d]{3,}
      | [A-Za-z]+[-_]\d+ | (?=(?:.*\d[A-Za-z]){2})[\w:-]{8,} | (?=.*\d{4})[\w:-]+""",
    re.VERBOSE,
)
_RPC_SEGMENT = re.compile(r"(?:[A-Za-z]\w*\.)+(?P<dotted>[A-Za-z]\w*)|.*:(?P<custom>[a-z][A-Za-z]+)")
_FILE_EXTENSION = re.compile(r"[a-z\d]{1,4}")
_MAX_SEGMENT = 500
# After an item, as in `POST /accounts/7/validate`, these may be something that is done to the item.
_ACTS_ON_AN_ITEM = frozenset(
    {"calculate", "check", "compute", "download", "fetch", "inspect", "simulate", "suggest", "validate"}
)
_STORED_QUESTIONS = frozenset({"card", "cards", "looks", "queries", "query", "report", "reports", "searches", "views"})
_SEARCHES = frozenset({"search", "query", "count", "lookup", "find"})


def path_effect(method: str, segments: Sequence[str], fields: Collection[str]) -> OperationEffect:
    """Return the effect of a request. `segments` are those of its path, where `{name}` stands for any value."""
    if method in _READING_METHODS or method in _WRITING_METHODS:
        return "reads" if method in _READING_METHODS else "writes"
    route = [_FORMAT_SUFFIX.sub("", each) for each in with_id_parameters([each[:_MAX_SEGMENT] for each in segments])]
    route = [segment for segment in route if segment and not _API_VERSION.fullmatch(segment)]
    if method in FETCHING_METHODS:
        return _fetch_effect(route, fields)
    return (
        _post_effect(route, [name for name in fields if not name.startswith("?")]) if method == "POST" else "undecided"
    )


def with_id_parameters(segments: Sequence[str]) -> list[str]:
    """Replace each segment that looks like a generated id by `{id}`."""
    return [
        _with_id_parameter(segment) if not is_api_version(segments, index) else segment
        for index, segment in enumerate(segments)
    ]


def is_api_version(segments: Sequence[str], index: int) -> bool:
    """Tell whether a segment is the API's version, as in `/v1`, `/rest/api/2` or `/2/files`."""
    segment, before = segments[index], [earlier for earlier in segments[:index] if earlier]
    if segment.isdigit():
        return len(segment) <= 2 and (not before or before[-1] in ("api", "rest")) and index < len(segments) - 1
    if not _API_VERSION.fullmatch(segment):
        return False
    return segment[0] == "v" or (len(before) <= 2 and not any(map(is_plural, before[-1:])))


def _with_id_parameter(segment: str) -> str:
    stem = _FORMAT_SUFFIX.sub("", segment)
    if (rpc := _RPC_SEGMENT.fullmatch(stem)) and rpc["custom"]:
        stem = stem.rpartition(":")[0]
    return "{id}" + segment[len(stem) :] if _GENERATED_ID.fullmatch(stem) else segment


def _is_parameter(segment: str) -> bool:
    return segment.startswith("{") and ":" not in segment


def _procedure(segment: str) -> str | None:
    """Return the procedure that a segment calls in the style of `chat.delete` or `{id}:cancel`, if it calls one."""
    found = _RPC_SEGMENT.fullmatch(segment)
    return found and (found["dotted"] or found["custom"])


def _fetch_effect(route: list[str], fields: Collection[str]) -> OperationEffect:
    named = [segment for segment in route if not _is_parameter(segment)]
    if not named:
        return "reads"
    effect = _fetched_segment_effect(named[-1], names_an_item=_is_parameter(route[-1]))
    if effect != "reads":
        return effect
    # The verb may be followed by a value that we cannot recognise as one, as in `/tickets/delete/printer`.
    if len(named) > 1 and named[-2].lower() in vocabulary.WRITING_VERBS - {"saved"}:
        return "undecided" if named[-1] in vocabulary.REPORT_NOUNS else "writes"
    has_verb = any(word.removeprefix("?").lower() in vocabulary.WRITING_VERBS - {"saved"} for word in (*named, *fields))
    return "undecided" if has_verb else "reads"


def _fetched_segment_effect(segment: str, names_an_item: bool) -> OperationEffect:
    if procedure := _procedure(segment):
        effect = action_effect(procedure)
        is_plain = _FILE_EXTENSION.fullmatch(procedure) or is_plural(procedure.lower())
        return "reads" if effect == "undecided" and is_plain else effect
    words = significant_words(segment) or ("",)
    if has_second_writing_verb(words):
        return "writes"
    if words[0] in vocabulary.READING_VERBS | vocabulary.AMBIGUOUS_READING_VERBS | {"saved"}:
        return "reads"
    if words[0] in vocabulary.WRITING_VERBS or words[-1] in vocabulary.WRITING_VERBS - {"saved"}:
        return "undecided" if words[-1] in vocabulary.REPORT_NOUNS | {"ons"} else "writes"
    is_verb_phrase = words[0] in vocabulary.AMBIGUOUS_WRITING_VERBS or (words[0] == "post" and len(words) > 1)
    names_things = is_plural(words[-1]) or words[-1] in vocabulary.REPORT_NOUNS or (names_an_item and len(words) > 1)
    return "undecided" if is_verb_phrase and not names_things else "reads"


def _post_effect(route: list[str], fields: Sequence[str]) -> OperationEffect:
    named = [segment for segment in route if not _is_parameter(segment)]
    if not named:
        return "writes" if route and (_carries_content(fields) or "fields" in fields) else "undecided"
    if (procedure := _procedure(named[-1])) or (len(named) > 1 and "." in named[-2] and named[-1][0].isupper()):
        return action_effect(procedure or named[-1])
    words = significant_words(named[-1]) or ("",)
    follows_item = len(route) > 1 and _is_parameter(route[-2])
    if words == ("read",) and route[-2:-1] in (["batch"], ["bulk"]):
        return "reads"
    if words in (("run",), ("execute",)) and follows_item and len(named) > 1 and named[-2] not in _STORED_QUESTIONS:
        return "writes"
    if effect := _verb_effect(words, fields, follows_item):
        return effect
    if len(named) > 1 and named[-2] in vocabulary.WRITING_VERBS:
        return "writes"
    if len(route) > 1 and route[-2] in _SEARCHES:
        return "reads" if _asks_question(fields) and not _carries_content(fields, ignoring="fields") else "undecided"
    return _noun_effect(words[-1], fields)


def _verb_effect(words: Sequence[str], fields: Sequence[str], follows_item: bool) -> OperationEffect | None:
    """Return the effect that the verb in the last segment of a POST states, or None if there is no verb."""
    first, last = words[0], words[-1]
    if has_second_writing_verb(words) or first in vocabulary.WRITING_VERBS:
        return "writes"
    if first in _ACTS_ON_AN_ITEM and follows_item:
        return "undecided"
    if first in vocabulary.READING_VERBS:
        stores_a_query = first in ("search", "query") and (len(words) > 1 or "title" in fields)
        return "undecided" if stores_a_query and _carries_content(fields, ignoring="fields") else "reads"
    if first in vocabulary.AMBIGUOUS_READING_VERBS:
        is_mark = first in ("read", "view", "select", "scan") and (follows_item or not fields or len(words) == 1)
        is_thing = _carries_content(fields, ignoring="fields") or "name" in fields or last in ("in", "out")
        return "undecided" if is_mark or is_thing else "reads"
    if not vocabulary.WRITING_VERBS.isdisjoint(words):
        return "writes"
    if last in vocabulary.READING_VERBS:
        return "reads"
    if not vocabulary.AMBIGUOUS_WRITING_VERBS.isdisjoint((first, last)):
        return "undecided" if words == ("resolve",) and not follows_item else "writes"
    return None


def _noun_effect(noun: str, fields: Sequence[str]) -> OperationEffect:
    """Return the effect of a POST to a thing. By convention it creates the thing, unless its body is a question."""
    if _carries_content(fields):
        return "writes"
    if noun in vocabulary.UNTELLING_WORDS or noun in vocabulary.REPORT_NOUNS - {"replies"} or _only_asks(fields):
        return "undecided"
    return "writes" if is_plural(noun) or noun in vocabulary.RECORD_NOUNS else "undecided"


def _top_names(fields: Sequence[str]) -> set[str]:
    return {name.partition(".")[0] for name in fields}


def _carries_content(fields: Sequence[str], ignoring: str = "") -> bool:
    """Tell whether a body holds something to store. A lone `name`, or `fields` as a list, may be a question too."""
    top = _top_names(fields) & vocabulary.CONTENT_FIELDS - {ignoring} - ({"fields"} if "fields" in fields else set())
    return len(top) > 1 or not top.isdisjoint({"title", "subject", "records", "fields"})


def _asks_question(fields: Sequence[str]) -> bool:
    return any(not vocabulary.QUESTION_FIELDS.isdisjoint(words_of(name)) for name in _top_names(fields))


def _only_asks(fields: Sequence[str]) -> bool:
    names = _top_names(fields)
    if not names.isdisjoint({"q", "query", "filter", "filters", "keyword", "keywords"}):
        return names.isdisjoint(vocabulary.CONTENT_FIELDS - {"fields"})
    return bool(names - {"from", "to", "start", "end", "order", "token", "size", "count", "page"}) and all(
        vocabulary.QUESTION_FIELDS.issuperset(words_of(name)) for name in names
    )
