"""Change one value of a YAML document by inserting text, so that every other character stays as the user typed it.

A parser that loads and dumps cannot promise that: it respells scalars and moves comments. Each function here returns a
candidate text, which the caller must parse and compare, because an anchor can carry a change to other places.
"""

import re
from collections.abc import Sequence
from typing import Any

from toolvet.config.yaml_render import fits_on_one_line, flow_members, flow_text, indented
from toolvet.config.yaml_spans import YamlSpan, find_block_style, find_spans

_LINE_BREAK = re.compile(r"\r\n|\r|\n")
_REST_OF_LINE = re.compile(r"[^\r\n]*")
_COMMENT_LINE = re.compile(r"(?:\r\n|\r|\n)( *)#[^\r\n]*")


class YamlSplicer:
    """Makes one change to the text of a YAML document whose root is a mapping."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._root = find_spans(text)
        self._style = find_block_style(self._root)
        self._is_json = self._root.is_flow and all(text[key.start] == '"' for key, _ in self._root.pairs())
        self._line_break = found[0] if (found := _LINE_BREAK.search(text)) else "\n"

    def write(self, keys: Sequence[str], document: dict[str, Any], appended: list[Any] | None = None) -> str:
        """Return the text with the value at `keys` as `document` has it. `appended` is the new end of a list there."""
        parent, wanted = self._root, document
        for depth, name in enumerate(keys, 1):
            wanted, is_last = wanted[name], depth == len(keys)
            if (pair := parent.pair(name)) is None:
                return self._add_members(parent, {name: wanted})
            key, value = pair
            if is_last and appended and value.kind == "list" and value.children:
                return self._add_members(value, appended)
            if value.kind == "alias" and not is_last:
                return self._extend_alias(value, {keys[depth]: wanted[keys[depth]]})
            if is_last or value.kind != "mapping" or not value.children:
                return self._replace_value(parent, key, value, wanted)
            parent = value
        return self._text

    def detach_anchor(self, keys: Sequence[str]) -> str:
        """Turn the first anchored mapping on the way to `keys`, `a: &x ...`, into `a: {<<: &x ...}`.

        The data stays the same, and a key that is then added to `a` does not reach those who use the anchor.
        """
        parent = self._root
        for name in keys[:-1]:
            if (pair := parent.pair(name)) is None or pair[1].kind != "mapping":
                break
            if pair[1].anchor:
                return self._merge_into_new_mapping(parent, pair[1])
            parent = pair[1]
        return self._text

    def _merge_into_new_mapping(self, parent: YamlSpan, value: YamlSpan) -> str:
        if value.is_flow:
            return self._splice(value.start, value.end, f"{{<<: {self._text[value.start : value.end]}}}")
        # The new key fits between the two present levels of indentation, so that no other line has to move.
        column = (parent.column + value.column + 1) // 2
        if column == value.column:
            return self._text
        start = len(self._text[: value.start].rstrip(" "))
        return self._splice(start, start, self._new_lines(["<<:"], column))

    def _extend_alias(self, alias: YamlSpan, members: dict[str, Any]) -> str:
        added = ", ".join(flow_members(members, as_json=False))
        return self._splice(alias.start, alias.end, f"{{<<: {self._text[alias.start : alias.end]}, {added}}}")

    def _replace_value(self, parent: YamlSpan, key: YamlSpan, value: YamlSpan, wanted: Any) -> str:
        start = len(self._text[: value.start].rstrip(" \t"))
        end = max(start, len(self._text[: value.end].rstrip()))
        if value.is_block:
            start = self._text.index(":", key.end) + 1
            comment = self._text[start : self._line_end(start)]
            comment = comment if comment.lstrip().startswith("#") else ""
            end = self._line_end(end)
        else:
            comment = ""
        if parent.is_flow or fits_on_one_line(wanted):
            space = self._text[start : value.start] if value.start < value.end and not value.is_block else " "
            colon = ":" if value.end == key.end else ""
            return self._splice(start, end, colon + space + flow_text(wanted, as_json=self._is_json) + comment)
        position = self._after_comments(end, parent.column)
        lines = self._new_lines(self._style.lines_below_key(wanted), parent.column)
        return self._splice(start, position, comment + self._text[end:position] + lines)

    def _add_members(self, collection: YamlSpan, members: dict[str, Any] | list[Any]) -> str:
        if collection.is_flow:
            return self._add_flow_members(collection, flow_members(members, as_json=self._is_json))
        position = self._after_comments(collection.end, collection.column)
        return self._splice(position, position, self._new_lines(list(self._style.lines(members)), collection.column))

    def _add_flow_members(self, collection: YamlSpan, members: list[str]) -> str:
        if not collection.children:
            return self._splice(collection.end - 1, collection.end - 1, ", ".join(members))
        last, end = collection.children[-2 if collection.kind == "mapping" else -1], collection.children[-1].end
        margin = _LINE_BREAK.split(self._text[collection.start : last.start])[-1]
        if margin.strip():
            return self._splice(end, end, "".join(f", {member}" for member in members))
        lines = ",".join(self._line_break + margin + member for member in members)
        rest = self._text[end : self._line_end(end)]
        if re.fullmatch(r"\s*,\s*(#.*)?", rest):
            return self._splice(end, end + len(rest), f"{rest}{lines},")
        closes_later = end + len(rest) < collection.end
        return self._splice(end, end + len(rest), f",{rest}{lines}" if closes_later else f",{lines}{rest}")

    def _line_end(self, position: int) -> int:
        """Return the end of the line on which a value ends. A block scalar ends after its last line break."""
        if self._text[position - 1] in "\r\n":
            return position - (2 if self._text.endswith("\r\n", 0, position) else 1)
        rest = _REST_OF_LINE.match(self._text, position)
        return rest.end() if rest else position

    def _after_comments(self, position: int, column: int) -> int:
        """Return the end of this line, or of the comments below it that are indented beyond the column."""
        position = self._line_end(position)
        while (comment := _COMMENT_LINE.match(self._text, position)) and len(comment[1]) > column:
            position = comment.end()
        return position

    def _new_lines(self, lines: list[str], column: int) -> str:
        return "".join(self._line_break + line for line in indented(lines, column))

    def _splice(self, start: int, end: int, new_text: str) -> str:
        return self._text[:start] + new_text + self._text[end:]
