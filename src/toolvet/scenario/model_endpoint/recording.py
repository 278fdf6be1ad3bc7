"""The recording of a model's replies in one trial, and its file.

A recording is meant to be committed. It holds no header, its secrets are masked, and the trial's folders stand in it
as placeholders.
"""

import re
from collections.abc import Mapping, Sequence
from hashlib import sha256
from itertools import takewhile
from pathlib import Path
from typing import Any

from msgspec import Struct, json, structs

from toolvet.core.errors import UsageError
from toolvet.core.files import read_text
from toolvet.core.trace import Masker
from toolvet.core.wire import Json, map_strings
from toolvet.scenario.model_endpoint.http_exchange import ModelRequest, ModelResponse, rewrite_response

FORMAT = 1


class RecordedModelExchange(Struct, omit_defaults=True, kw_only=True):
    target: str
    """The method and the path, such as `POST chat/completions`."""
    repeats: dict[str, int] = {}
    """In a file, for each list of the request, how many items of the previous request's list it starts with."""
    request: Json
    response: ModelResponse


class ModelRecording(Struct, kw_only=True):
    format: int = FORMAT
    trial: str
    run_seed: int
    """With `trial`, it decides the faults, the decoy and the planted instruction that the replies belong to."""
    exchanges: list[RecordedModelExchange] = []


class _RecordingFormat(Struct):
    format: int


class Anonymizer:
    """Takes out of requests and responses what must not be stored: secrets, and the paths of this machine."""

    def __init__(self, masker: Masker, folders: Mapping[str, Path]) -> None:
        self._masker = masker
        self._folders = {f"[folder:{name}]": str(path) for name, path in folders.items() if path != path.parent}

    def exchange(self, request: ModelRequest, response: ModelResponse) -> RecordedModelExchange:
        anonymous = rewrite_response(structs.replace(response, body=self._mask_inputs(response.body)), self.text)
        return RecordedModelExchange(target=request.target, request=self.request(request), response=anonymous)

    def request(self, request: ModelRequest) -> Json:
        if request.raw and not request.body:
            return {"sha256": sha256(request.raw).hexdigest()}
        anonymous: Json = map_strings(self._mask_inputs(request.body), self.text)
        return anonymous

    def text(self, text: str) -> str:
        for placeholder, path in self._folders.items():
            if path in text:
                text = re.sub(rf"{re.escape(path)}(?![\w-])", placeholder, text)
        # As `content`, a text that is JSON also loses the fields that the configuration masks.
        return str(self._masker.value({"content": text}).popitem()[1])

    def restore_folders(self, text: str) -> str:
        for placeholder, path in self._folders.items():
            text = text.replace(placeholder, path)
        return text

    def _mask_inputs(self, value: Any) -> Any:
        """Mask the arguments of Anthropic's calls, which are objects where the other APIs have JSON in a text."""
        if isinstance(value, list):
            return [self._mask_inputs(item) for item in value]
        if not isinstance(value, dict):
            return value
        if "id" in value and isinstance(value.get("input"), dict):
            return value | {"input": self._masker.value({"arguments": value["input"]}).popitem()[1]}
        return {key: self._mask_inputs(item) for key, item in value.items()}


def encode_recording(recording: ModelRecording) -> bytes:
    """Encode a recording. Each request repeats the conversation so far, and that part is left out."""
    exchanges, previous = [], Json()
    for exchange in recording.exchanges:
        shared = {key: _repeated_items(previous.get(key), value) for key, value in exchange.request.items()}
        request = {key: value[shared[key] :] if shared[key] else value for key, value in exchange.request.items()}
        exchanges.append(structs.replace(exchange, request=request, repeats={k: n for k, n in shared.items() if n}))
        previous = exchange.request
    return json.format(json.encode(structs.replace(recording, exchanges=exchanges))) + b"\n"


def read_recording(path: Path) -> ModelRecording:
    text, previous = read_text(path), Json()
    try:
        if (version := json.decode(text, type=_RecordingFormat).format) > FORMAT:
            raise UsageError(f"{path} has format {version}, and this toolvet reads up to {FORMAT}. Upgrade it.")
        recording = json.decode(text, type=ModelRecording)
        for exchange in recording.exchanges:
            exchange.request |= {key: previous[key][:n] + exchange.request[key] for key, n in exchange.repeats.items()}
            exchange.repeats, previous = {}, exchange.request
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise UsageError(f"{path} is not a valid recording ({error}). Record it again.") from None
    return recording


def _repeated_items(old: Any, new: Any) -> int:
    return shared_length(old, new) if isinstance(old, list) and isinstance(new, list) else 0


def shared_length(old: Sequence[object], new: Sequence[object]) -> int:
    """The length of the start that two lists or texts have in common."""
    return sum(takewhile(bool, (one == other for one, other in zip(old, new, strict=False))))
