"""Find where each value of a YAML document stands in its text, without expanding aliases."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from ruamel import yaml

from toolvet.config.yaml_render import BlockStyle


@dataclass
class YamlSpan:
    """The characters of one YAML value, from its anchor, if it has one, to the end of its content."""

    kind: Literal["mapping", "list", "scalar", "alias"]
    start: int
    end: int
    column: int
    """For a block collection, the column of its keys or dashes."""
    anchor: str | None = None
    is_flow: bool = False
    text: str | None = None
    children: list["YamlSpan"] = field(default_factory=list)
    """A list's items, or a mapping's keys and values in turn."""

    @property
    def is_block(self) -> bool:
        return self.kind in ("mapping", "list") and not self.is_flow

    def pairs(self) -> list[tuple["YamlSpan", "YamlSpan"]]:
        return list(zip(self.children[::2], self.children[1::2], strict=True)) if self.kind == "mapping" else []

    def pair(self, name: str) -> tuple["YamlSpan", "YamlSpan"] | None:
        """Return the key and the value of this name, if the mapping itself holds them and does not inherit them."""
        return next(((key, value) for key, value in self.pairs() if key.text == name), None)


def find_spans(text: str) -> YamlSpan:
    """Return the span of the document, which must be valid YAML that is not empty."""
    events = yaml.YAML(typ="safe", pure=True).parse(text)
    first = next(event for event in events if isinstance(event, yaml.NodeEvent))
    return _read_span(text, first, events)


def find_block_style(root: YamlSpan) -> BlockStyle:
    """Return the indentation of the document's first nested mapping and of its first nested list."""
    steps = dict(reversed(list(_indent_steps(root))))
    indent = steps.get("mapping", 2)
    return BlockStyle(indent, steps.get("list", indent))


def _indent_steps(span: YamlSpan) -> Iterator[tuple[str, int]]:
    for _, value in span.pairs():
        if value.is_block:
            yield value.kind, value.column - span.column
            yield from _indent_steps(value)


def _read_span(text: str, event: Any, events: Iterator[Any]) -> YamlSpan:
    start, end = event.start_mark.index, event.end_mark.index
    if isinstance(event, yaml.AliasEvent):
        return YamlSpan("alias", start, end, event.start_mark.column)
    if isinstance(event, yaml.ScalarEvent):
        return YamlSpan("scalar", start, end, event.start_mark.column, event.anchor, text=event.value)
    is_mapping = isinstance(event, yaml.MappingStartEvent)
    span = YamlSpan("mapping" if is_mapping else "list", start, end, 0, event.anchor, bool(event.flow_style))
    # The event of a list that is not indented below its key ends after the first dash, and others end before it.
    span.column = event.end_mark.column - (not is_mapping and text[end - 1] == "-")
    while not isinstance(event := next(events), yaml.CollectionEndEvent):
        child = _read_span(text, event, events)
        if is_mapping and len(span.children) % 2 and child.start == child.end:
            child.start = child.end = _after_colon(text, span.children[-1].end)
        span.children.append(child)
    span.end = event.end_mark.index if span.is_flow else span.children[-1].end
    return span


def _after_colon(text: str, key_end: int) -> int:
    """Return the position of an omitted value. The parser may place it beyond the comments that follow the key."""
    rest = text[key_end:].lstrip(" \t")
    return len(text) - len(rest) + 1 if rest.startswith(":") else key_end
