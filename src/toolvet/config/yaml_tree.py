"""Parse YAML into a tree that keeps the line of each value and the text that was typed for it.

Aliases and `<<` merges are expanded here, within limits, so later code never meets a cycle or an alias bomb.
"""

import math
from pathlib import Path
from typing import Any, NamedTuple

from ruamel import yaml
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from toolvet.config.source import MAX_DEPTH, MAX_VALUES, MAX_YAML_BYTES, error_at, read_source, syntax_error_hint
from toolvet.config.yaml_render import TypedScalar
from toolvet.core.text import one_line

_CORE_TAG_PREFIX = "tag:yaml.org,2002:"
_TYPED_TAGS = {"null", "bool", "int", "float"}
_TEXT_TAGS = {"str", "timestamp", "value", "merge"}
"""Tags whose values stay strings. JSON has no dates, so a date is text until a field expects a date."""


class YamlNode(NamedTuple):
    """One YAML value, with its line and its original text."""

    value: Any
    """A JSON scalar, a list of nodes, or a dict of nodes."""
    line: int
    """The line of the value's key, or of the value itself if it has no key."""
    text: str | None = None
    """A scalar as it was typed, because the command arguments `1.10` and `007` differ from 1.1 and 7."""

    def to_json(self) -> Any:
        """Return the value as plain JSON data, without lines or original text."""
        if isinstance(self.value, dict):
            return {key: node.to_json() for key, node in self.value.items()}
        return [node.to_json() for node in self.value] if isinstance(self.value, list) else self.value

    def as_typed(self) -> Any:
        """Return the value as data that can be written again with the same meaning: numbers keep their spelling."""
        if isinstance(self.value, dict):
            return {key: node.as_typed() for key, node in self.value.items()}
        if isinstance(self.value, list):
            return [node.as_typed() for node in self.value]
        return self.value if isinstance(self.value, str) else TypedScalar(self.text or "")

    def member(self, key: str) -> "YamlNode | None":
        return self.value.get(key) if isinstance(self.value, dict) else None


def parse_yaml(path: Path, draft: str | None = None) -> YamlNode:
    """Parse the file, or a draft of its text that is not saved yet."""
    text = read_source(path, MAX_YAML_BYTES) if draft is None else draft
    parser = yaml.YAML(typ="safe", pure=True)
    parser.composer.warn_double_anchors = False
    try:
        root = parser.compose(text)
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        raise error_at(path, mark.line + 1, _explain_syntax_error(error, text), column=mark.column + 1) from None
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise error_at(path, line, f"the control character U+{error.character:04X} is not allowed in YAML") from None
    except RecursionError:
        raise error_at(path, 1, f"values are nested more than {MAX_DEPTH} deep") from None
    except (AssertionError, ValueError) as error:  # An unknown %YAML version; an escape beyond Unicode.
        raise error_at(path, parser.reader.line + 1, f"this is not valid YAML: {error}") from None
    return (
        YamlNode(None, 1, "")
        if root is None
        else _YamlTreeBuilder(path, parser).build_node(root, root.start_mark.line + 1, 0)
    )


def _explain_syntax_error(error: MarkedYAMLError, text: str) -> str:
    """Return the parser's error message, followed by the likely cause if one is known."""
    mark = error.problem_mark or error.context_mark
    line = "".join(text.split("\n")[mark.line : mark.line + 1])
    message = f"this is not valid YAML: {error.problem}"
    if error.context and error.context_mark and error.context_mark.line != mark.line:
        message += f" ({error.context} from line {error.context_mark.line + 1})"
    if cause := syntax_error_hint(text, mark.line + 1):
        return message + cause
    if "\t" in line[: mark.column + 1]:
        return f"{message}. Indent with spaces, not tabs"
    if "${" in line or "alias" in f"{error.context} {error.problem}":
        return f'{message}. Put quotes round a value that holds "${{" or starts with "*"'
    if "escape" in str(error.problem):
        return f"{message}. Put single quotes round a value that holds a backslash"
    return message


class _YamlTreeBuilder:
    """Converts the parser's nodes into a `YamlNode` tree, expanding aliases and merges within the limits."""

    def __init__(self, path: Path, parser: yaml.YAML) -> None:
        self._path = path
        self._parser = parser
        self._value_count = 0

    def build_node(self, source: yaml.Node, line: int, depth: int) -> YamlNode:
        self._value_count += 1
        if self._value_count > MAX_VALUES:
            raise error_at(self._path, line, f"with its aliases spelled out, the file has over {MAX_VALUES:,} values")
        if depth > MAX_DEPTH:
            raise error_at(self._path, line, f"values are nested more than {MAX_DEPTH} deep, or an alias holds itself")
        kind = str(source.tag).removeprefix(_CORE_TAG_PREFIX)
        if isinstance(source, yaml.MappingNode) and kind == "map":
            return YamlNode(self._build_members(source, depth + 1), line)
        if isinstance(source, yaml.SequenceNode) and kind == "seq":
            return YamlNode([self.build_node(item, item.start_mark.line + 1, depth + 1) for item in source.value], line)
        if isinstance(source, yaml.ScalarNode) and kind in _TYPED_TAGS | _TEXT_TAGS:
            text = self._scalar_text(source)
            return YamlNode(self._scalar_value(source) if kind in _TYPED_TAGS else text, line, text)
        raise error_at(self._path, line, f'the tag "{one_line(kind)}" is not supported. If it is text, quote it')

    def _scalar_text(self, source: yaml.ScalarNode) -> str:
        """Return a scalar's text with surrogate pairs joined.

        JSON that was pasted into YAML writes an emoji as two escapes, which the parser does not join.
        """
        try:
            return str(source.value).encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeDecodeError:
            problem = "an escape here is an unpaired surrogate. Type the character itself"
            raise error_at(self._path, source.start_mark.line + 1, problem) from None

    def _scalar_value(self, source: yaml.ScalarNode) -> Any:
        try:
            value = self._parser.constructor.construct_object(source)
        except (ValueError, LookupError):
            return source.value
        return source.value if isinstance(value, float) and not math.isfinite(value) else value

    def _build_members(self, source: yaml.MappingNode, depth: int) -> dict[str, YamlNode]:
        inherited: dict[str, YamlNode] = {}
        members: dict[str, YamlNode] = {}
        for key, value in source.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise error_at(self._path, line, "a key must be text. Put quotes round a value that starts with {")
            name, node = self._scalar_text(key), self.build_node(value, line, depth)
            if name.startswith("\xa0"):
                raise error_at(self._path, line, "this line is indented with no-break spaces (U+00A0). Use plain ones")
            if key.tag == f"{_CORE_TAG_PREFIX}merge":
                inherited = self._merge_mappings(node) | inherited
            elif name in members:
                raise error_at(self._path, line, f'"{one_line(name)}" was already given on line {members[name].line}')
            else:
                members[name] = node
        return inherited | members

    def _merge_mappings(self, node: YamlNode) -> dict[str, YamlNode]:
        parts = node.value if isinstance(node.value, list) else [node]
        if not all(isinstance(part.value, dict) for part in parts):
            raise error_at(self._path, node.line, '"<<" takes a mapping, or a list of mappings')
        return {key: value for part in reversed(parts) for key, value in part.value.items()}
