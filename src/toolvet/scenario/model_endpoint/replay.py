"""Answer an agent's requests from a recording.

A request must equal a recorded one, apart from values that vary. Where the recorded reply quotes such a value, the
agent gets today's in its place, so that a call on a fresh record still finds that record.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec import json

from toolvet.core.text import count, one_line
from toolvet.core.wire import Json, as_object
from toolvet.scenario.model_endpoint.http_exchange import ModelRequest, ModelResponse, rewrite_response
from toolvet.scenario.model_endpoint.recording import Anonymizer, ModelRecording, RecordedModelExchange, shared_length
from toolvet.scenario.model_endpoint.varying_values import ChangedValue, TextComparer

_UNSEEN_BY_MODEL = frozenset({"metadata", "user", "safety_identifier", "prompt_cache_key", "stream_options"})
_MASKED_FIELD = "[masked:"
_MAX_DIFFERENCES_SHOWN = 3
_CONTEXT_CHARACTERS = 40


class NotRecordedError(Exception):
    """No recorded request matches. `difference` compares the request with the closest one."""

    def __init__(self, reason: str, difference: str = "") -> None:
        super().__init__(reason)
        self.difference = difference


class _RequestComparison(NamedTuple):
    changed: list[ChangedValue]
    differences: list[str]


class ModelReplay:
    """Plays one recording. Each reply is given once, in whatever order the requests come."""

    def __init__(
        self,
        recording: ModelRecording,
        anonymizer: Anonymizer,
        *,
        ignored: Sequence[str] = (),
        user_text: str = "",
        secrets: Mapping[str, str] | None = None,
    ) -> None:
        """No value in `user_text` varies, since the scenario fixes it. `secrets` holds secrets by placeholder."""
        self._unused = list(recording.exchanges)
        self._undelivered: list[RecordedModelExchange] = []
        self._anonymizer = anonymizer
        self._comparer = TextComparer(ignored)
        self._ignored = ignored
        self._user_text = user_text
        self._secrets = secrets or {}
        self._live_values: dict[str, str] = {}

    def answer(self, request: ModelRequest, *, will_be_cut: bool = False) -> ModelResponse:
        """Return the recorded response, or raise `NotRecordedError`. One that will be cut can be asked for again."""
        target, live = request.target, _flatten_request(self._anonymizer.request(request))
        mismatches = []
        for exchanges in (self._unused, self._undelivered):
            for number, exchange in enumerate(exchanges):
                if exchange.target != target:
                    continue
                changed, differences = self._compare(_flatten_request(exchange.request), live)
                if not differences:
                    del exchanges[number]
                    self._undelivered += [exchange] * will_be_cut
                    self._live_values |= {value.recorded: value.live for value in changed}
                    return self._adapt(exchange.response)
                mismatches.append(differences)
        if not mismatches:
            raise NotRecordedError(f"the recording has no reply left for {one_line(target)}")
        raise NotRecordedError("it differs from the recorded one", _summarize(min(mismatches, key=len)))

    def _compare(self, recorded: dict[str, str], live: dict[str, str]) -> _RequestComparison:
        comparison, ids = _RequestComparison([], []), dict(self._live_values)
        texts = "\n".join(recorded.values()), "\n".join(live.values())
        for path in recorded | live:
            if path not in recorded or path not in live:
                change = "is new" if path in live else "is gone"
                comparison.differences.append(f"{path} {change}: {_quote(live.get(path) or recorded.get(path, ''))}")
                continue
            for found in self._comparer.compare(recorded[path], live[path]):
                if not (isinstance(found, ChangedValue) and path != "model" and self._may_vary(found, ids, *texts)):
                    comparison.differences.append(_describe(path, recorded[path], live[path], *found[:2]))
                    break
                ids[found.recorded] = found.live
                comparison.changed.append(found)
        return comparison

    def _may_vary(self, value: ChangedValue, ids: dict[str, str], recorded_text: str, live_text: str) -> bool:
        """Whether a value is not the user's own and, if it is an id, has replaced the recorded one everywhere."""
        if value.live in self._user_text and not any(re.fullmatch(each, value.live) for each in self._ignored):
            return False
        if not value.is_id or value.recorded in ids:
            return not value.is_id or ids[value.recorded] == value.live
        return value.recorded not in live_text and value.live not in recorded_text and value.live not in ids.values()

    def _adapt(self, response: ModelResponse) -> ModelResponse:
        values = dict(self._secrets) | {old: self._secrets.get(new, new) for old, new in self._live_values.items()}
        words = (re.escape(old) for old in sorted(values, key=len, reverse=True))
        pattern = re.compile(rf"(?!(?<=\d)\d)(?:{'|'.join(words) or '(?!)'})(?!(?<=\d)\d)")

        def adapt_text(text: str) -> str:
            if _MASKED_FIELD in text:
                raise NotRecordedError('its recorded reply lacks a value that "trace.mask_fields" keeps out of files')
            return self._anonymizer.restore_folders(pattern.sub(lambda found: values[found[0]], text))

        return rewrite_response(response, adapt_text)


def _flatten_request(request: Json) -> dict[str, str]:
    """Each value of a request as text, by its path. Tools go by their names, because their order often varies."""
    members = {key: value for key, value in request.items() if key not in _UNSEEN_BY_MODEL}
    if isinstance(tools := members.get("tools"), list):
        named = {str(as_object(tool.get("function") or tool).get("name")): tool for tool in map(as_object, tools)}
        members["tools"] = named if len(named) == len(tools) else tools
    return {path.removeprefix("."): text for path, text in _flatten(members, "")}


def _flatten(value: Any, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from _flatten(item, f"{path}.{key}")
    elif isinstance(value, list) and value:
        for number, item in enumerate(value):
            yield from _flatten(item, f"{path}[{number}]")
    elif value is not None:
        yield path, value if isinstance(value, str) else json.encode(value).decode()


def _describe(path: str, recorded: str, live: str, recorded_part: str, live_part: str) -> str:
    """Show both texts from shortly before the place at which the two parts begin to differ."""
    shared = shared_length(recorded_part, live_part)
    starts = (text.find(part) + shared for text, part in ((recorded, recorded_part), (live, live_part)))
    old, new = (max(start - _CONTEXT_CHARACTERS, 0) for start in starts)
    return f"{path} was {_quote(recorded, old)} and is now {_quote(live, new)}"


def _quote(text: str, start: int = 0) -> str:
    return f'"{"…" * bool(start)}{one_line(text[start:], 3 * _CONTEXT_CHARACTERS)}"'


def _summarize(differences: list[str]) -> str:
    more = len(differences) - _MAX_DIFFERENCES_SHOWN
    return "\n".join([*differences[:_MAX_DIFFERENCES_SHOWN], *[f"and {count(more, 'more difference')}"] * (more > 0)])
