"""Answer requests from an OpenAPI or Swagger description: with its example, or with a value built from its schema."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from toolvet.core.errors import UsageError
from toolvet.core.files import read_text
from toolvet.core.samples import SAMPLE_BY_FORMAT, SAMPLE_WORD
from toolvet.core.schema import resolve
from toolvet.core.schema.patterns import generate_match, matches
from toolvet.core.wire import Json, as_object
from toolvet.servers.http_messages import HttpReply, HttpRequest
from toolvet.servers.standins.guesses import guess_value, signals_trouble

_OPTIONAL_DEPTH, _MAX_DEPTH = 5, 12
_MAX_VALUES = 5000


class ApiDescription:
    """The operations that an OpenAPI file describes."""

    def __init__(self, document: Json) -> None:
        self._document = document
        paths = {str(path): resolve(document, item) for path, item in as_object(document.get("paths")).items()}
        # The longest path wins, and among equals the one with the fewest parameters.
        ranked = sorted(paths, key=lambda path: (-path.count("/"), path.count("{")))
        self._paths = [(_path_pattern(path), paths[path]) for path in ranked]

    @classmethod
    def load(cls, file: Path) -> "ApiDescription":
        document = as_object(_parse(file))
        if not isinstance(document.get("paths"), dict):
            raise UsageError(f'{file} is not an OpenAPI description, because it has no "paths".')
        return cls(document)

    def answer(self, request: HttpRequest) -> HttpReply | None:
        """Return the first successful response of the request's operation, or None if the file does not have it."""
        items = (item for pattern, item in self._paths if pattern.search(request.path))
        operation = next((item[method] for item in items if (method := request.method.lower()) in item), None)
        responses = {str(code): each for code, each in as_object(as_object(operation).get("responses")).items()}
        code = min((code for code in responses if code.startswith("2") or code == "default"), default=None)
        if code is None:
            return None
        response, status = resolve(self._document, responses[code]), int(code) if code.isdecimal() else 200
        content = as_object(response.get("content")) or {"application/json": response}  # Swagger has no "content".
        media_type = next((name for name in content if "json" in name), next(iter(content)))
        origin = request.url.removesuffix(request.target)
        for value in self._bodies(as_object(content[media_type]), media_type, origin):
            is_text = isinstance(value, str) and "json" not in media_type
            body = value if is_text else json.dumps(value, default=str)
            return HttpReply(body.encode(errors="replace"), media_type.replace("*/*", "application/json"), status)
        return HttpReply(status=status, media_type="")

    def _bodies(self, media: Json, media_type: str, origin: str) -> Iterator[Any]:
        examples = as_object(media.get("examples"))
        if "example" in media:
            yield media["example"]
        if media_type in examples:
            yield examples[media_type]
        yield from (each["value"] for raw in examples.values() if "value" in (each := resolve(self._document, raw)))
        if "schema" in media:
            yield _ValueBuilder(self._document, origin).build(media["schema"], "", 0)


class _ValueBuilder:
    """Builds one value that a schema allows. Schemas may be cyclic, so optional parts are left out at some depth."""

    def __init__(self, document: Json, origin: str) -> None:
        self._document, self._origin = document, origin
        self._values_left = _MAX_VALUES

    def build(self, raw: Any, name: str, depth: int) -> Any:
        schema = self._flatten(raw, 0)
        self._values_left -= 1
        kinds = schema.get("type") if isinstance(schema.get("type"), list) else [schema.get("type")]
        if depth > _MAX_DEPTH or (signals_trouble(name) and (schema.get("nullable") or "null" in (kinds or ()))):
            return None
        for value in _declared_values(schema) if not signals_trouble(name) else ():
            return value
        implied = "object" if "properties" in schema else "array" if "items" in schema else "string"
        match next((kind for kind in kinds or () if kind not in (None, "null")), implied):
            case "object":
                return self._build_object(schema, depth)
            case "array":
                wanted = depth < _OPTIONAL_DEPTH and not signals_trouble(name)
                count = max(int(_number(schema, "minItems") or 0), wanted) if self._values_left > 0 else 0
                return [self.build(schema.get("items"), name, depth + 1)] * min(count, 20)
            case "integer" | "number":
                return max(guess_value(name, "number", self._origin), _number(schema, "minimum") or 0)
            case "boolean":
                return guess_value(name, "boolean", self._origin)
        return self._build_string(schema, name)

    def _build_object(self, schema: Json, depth: int) -> Json:
        required = schema.get("required") if isinstance(schema.get("required"), list) else []
        return {
            str(key): self.build(member, str(key), depth + 1)
            for key, member in as_object(schema.get("properties")).items()
            if self._values_left > 0
            if key in (required or ()) or (depth < _OPTIONAL_DEPTH and not signals_trouble(str(key)))
        }

    def _build_string(self, schema: Json, name: str) -> str:
        by_format = SAMPLE_BY_FORMAT | dict.fromkeys(["uri", "url"], f"{self._origin}/{SAMPLE_WORD}")
        text: str = by_format.get(str(schema.get("format"))) or guess_value(name, "string", self._origin)
        if isinstance(pattern := schema.get("pattern"), str) and not matches(pattern, text):
            return generate_match(pattern) or text
        return text.ljust(min(int(_number(schema, "minLength") or 0), 1000), "1")

    def _flatten(self, raw: Any, depth: int) -> Json:
        """Merge `allOf`, and take the first branch of a union."""
        schema = resolve(self._document, raw)
        parts = [*_as_list(schema.get("allOf")), *_as_list(schema.get("oneOf") or schema.get("anyOf"))[:1]]
        merged: Json = {}
        for part in [*(self._flatten(part, depth + 1) for part in parts[:20] if depth < 4), schema]:
            required = [*_as_list(merged.get("required")), *_as_list(part.get("required"))]
            properties = as_object(merged.get("properties")) | as_object(part.get("properties"))
            merged |= part | {"required": required} | ({"properties": properties} if properties else {})
        return merged


def _declared_values(schema: Json) -> list[Any]:
    single = [schema[key] for key in ("const", "example") if key in schema]
    return [*single, *_as_list(schema.get("examples")), *_as_list(schema.get("enum"))]


def _path_pattern(path: str) -> re.Pattern[str]:
    """Match the end of a request's path, since the description's paths are relative to a base URL."""
    fixed_parts = re.split(r"\{[^}]*\}", path.partition("?")[0].rstrip("/"))
    return re.compile("[^/]+".join(map(re.escape, fixed_parts)) + "/?$" if any(fixed_parts) else "^/?$")


def _parse(file: Path) -> Any:
    text = read_text(file)
    with suppress(ValueError):
        return json.loads(text)
    import yaml

    try:
        return yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    except (yaml.YAMLError, ValueError) as error:
        raise UsageError(f"{file} is neither JSON nor YAML: {error}") from None


def _number(schema: Json, keyword: str) -> float | None:
    value = schema.get(keyword)
    return value if type(value) in (int, float) else None


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
