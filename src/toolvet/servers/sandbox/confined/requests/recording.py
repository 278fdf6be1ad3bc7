"""Record a confined server's real traffic, masked, in the HAR format from which a stand-in answers."""

import asyncio
import json
import re
from base64 import b64encode
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import h11

from toolvet import __version__
from toolvet.config.secrets import is_secret_name
from toolvet.config.services import ServiceSettings, find_service
from toolvet.core.errors import ToolvetError
from toolvet.core.files import read_text, write_atomically
from toolvet.core.trace import Masker
from toolvet.core.wire import Json
from toolvet.servers.http_messages import HttpRequest
from toolvet.servers.standins.recording import REPLAYED_HEADERS

MAX_RECORDED_BYTES = 2**20
MAX_ENTRIES = 500

_REQUEST_HEADERS = ("content-type", "soapaction", "x-amz-target")
_FORM_FIELD = re.compile(r"(?<![\w-])([\w-]+)=[^&\s\"]+")
# A stand-in needs the tokens that lead to a further page, and they are no credentials.
_HARMLESS_NAME = re.compile(r"page|next|cursor|continuation|^keys?$|(?:issue|project|sort)_?keys?$", re.IGNORECASE)
_MASK = "masked"
_SAVE_DELAY_S = 2


class TrafficRecorder:
    """Collects the exchanges with each service that has a `record` file, and adds them to that file."""

    def __init__(
        self, services: Mapping[str, ServiceSettings], folder: Path, masker: Masker, warn: Callable[[str], None]
    ) -> None:
        self._services = {host: settings for host, settings in services.items() if settings.record}
        self._folder, self._masker, self._warn = folder, masker, warn
        self._pending: dict[Path, list[Json]] = {}
        self._timer: asyncio.TimerHandle | None = None

    def wants(self, request: HttpRequest) -> bool:
        is_small = request.complete and len(request.body) <= MAX_RECORDED_BYTES
        return bool(self._services) and is_small and self._file_for(request) is not None

    def add(self, request: HttpRequest, head: h11.Response, body: bytes) -> None:
        if (file := self._file_for(request)) and len(entries := self._pending.setdefault(file, [])) < MAX_ENTRIES:
            entries.append(self._build_entry(request, head, body))
            self._timer = self._timer or asyncio.get_running_loop().call_later(_SAVE_DELAY_S, self.save)

    def save(self) -> None:
        """Add what was collected to the files. A file that is not a recording is left as it is."""
        pending, self._pending, self._timer = self._pending, {}, None
        for file, entries in pending.items():
            try:
                _add_entries(file, entries)
            except (OSError, ToolvetError) as error:
                self._warn(f"its traffic was not recorded in {file}: {error}")
            except (ValueError, LookupError, TypeError):
                self._warn(f"its traffic was not recorded, because {file} exists and is not in the HAR format")

    def _file_for(self, request: HttpRequest) -> Path | None:
        name = find_service(self._services, request.host, request.port).record
        return self._folder / name if name else None

    def _build_entry(self, request: HttpRequest, head: h11.Response, body: bytes) -> Json:
        headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
        sent = {
            "method": request.method,
            "url": self._mask_text(request.url),
            "headers": self._headers({name.lower(): value for name, value in request.headers}, _REQUEST_HEADERS),
        }
        if request.body:
            sent["postData"] = self._content(request.body, request.header("content-type"))
        reply = {
            "status": head.status_code,
            "headers": self._headers(headers, REPLAYED_HEADERS),
            "content": self._content(body, headers.get("content-type", "")),
        }
        return {"startedDateTime": datetime.now(UTC).isoformat(), "request": sent, "response": reply}

    def _headers(self, headers: Mapping[str, str], kept: tuple[str, ...]) -> Any:
        return [{"name": name, "value": self._mask_text(headers[name])} for name in kept if name in headers]

    def _content(self, body: bytes, media_type: str) -> Any:
        with suppress(ValueError, RecursionError):
            masked = self._masker.value(_mask_members(json.loads(body)))
            return {"mimeType": media_type, "text": json.dumps(masked, ensure_ascii=False)}
        with suppress(UnicodeError):
            return {"mimeType": media_type, "text": self._mask_text(body.decode())}
        is_clean = not self._masker.holds_secret(body.decode(errors="replace"))
        return {"mimeType": media_type, "text": b64encode(body * is_clean).decode(), "encoding": "base64"}

    def _mask_text(self, text: str) -> str:
        return self._masker.text(_FORM_FIELD.sub(lambda f: f"{f[1]}={_MASK}" if _is_secret(f[1]) else f[0], text))


def _is_secret(name: str) -> bool:
    return is_secret_name(name) and not _HARMLESS_NAME.search(name)


def _mask_members(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            name: _MASK if isinstance(member, str) and _is_secret(name) else _mask_members(member)
            for name, member in value.items()
        }
    return [_mask_members(item) for item in value] if isinstance(value, list) else value


def _add_entries(file: Path, entries: list[Json]) -> None:
    """Add entries to a recording. A new reply takes the place of an earlier one to the same request."""
    from filelock import FileLock

    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(file.with_name(f".{file.name}.lock")):
        empty = {"log": {"version": "1.2", "creator": {"name": "toolvet", "version": __version__}, "entries": []}}
        archive: Json = json.loads(read_text(file)) if file.exists() else empty
        kept = archive["log"]["entries"]
        places = {json.dumps(entry["request"]): index for index, entry in enumerate(kept)}
        for entry in entries:
            if (index := places.setdefault(json.dumps(entry["request"]), len(kept))) < max(len(kept), MAX_ENTRIES):
                kept[index : index + 1] = [entry]
        write_atomically(file, json.dumps(archive, indent=1).encode() + b"\n", private=not file.exists())
