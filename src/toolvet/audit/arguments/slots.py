"""A tool's input schema as a tree of slots, which are the positions that can hold a value.

Schemas come from the server, so they may be cyclic, huge or invalid. Reading one never raises and always ends.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from toolvet.audit.arguments.suggestions import find_quoted, find_suggestions
from toolvet.audit.guesses import word_list
from toolvet.audit.words import ToolStage, extract_nouns, guess_stage, split_words, word_set
from toolvet.core.wire import Json, as_object
from toolvet.core.wire.hints import Hints

MAX_DEPTH = 7
MAX_MEMBERS = 60
MAX_DESCRIPTION = 4000

SlotPath = tuple[str | int, ...]
"""The keys and indexes that lead from the top of the arguments to one value."""


@dataclass(frozen=True, eq=False)
class DeclaredTool:
    """A tool's declaration, with its slots and with guesses about what the tool does."""

    declaration: Json
    unlisted: tuple[SlotPath, ...] = ()
    """The places of required values that the schema omits, and that errors have asked for."""

    @cached_property
    def name(self) -> str:
        return str(self.declaration.get("name"))

    @cached_property
    def description(self) -> str:
        return _as_description(self.declaration.get("description"))

    @cached_property
    def hints(self) -> Hints:
        return Hints.of(self.declaration)

    @cached_property
    def nouns(self) -> frozenset[str]:
        return extract_nouns(self.name)

    @cached_property
    def schema(self) -> Json:
        return as_object(self.declaration.get("inputSchema"))

    @cached_property
    def root(self) -> "Slot":
        return Slot(self, (), _flatten_schema(self.schema, self.schema), required=True)

    @cached_property
    def stage(self) -> ToolStage:
        stage = guess_stage(self.name, self.description)
        if self.hints.read_only and stage is not ToolStage.CREATE:
            stage = ToolStage.READ
        needs_nothing = not any(slot.required for slot in self.root.members)
        return ToolStage.LIST if stage is ToolStage.READ and needs_nothing else stage

    @property
    def only_reads(self) -> bool:
        return self.hints.read_only or self.stage in (ToolStage.LIST, ToolStage.READ)

    @cached_property
    def selects_context(self) -> bool:
        """Whether the name says that the tool chooses where other tools work, as `set_working_dir` does."""
        words = split_words(self.name)
        selects = any(word in word_list("gates", "selecting") for word in words)
        return selects and any(word in word_list("gates", "contexts") for word in words[-2:])

    def with_required(self, places: list[SlotPath]) -> "DeclaredTool":
        return replace(self, unlisted=(*self.unlisted, *places))

    def slots(self, arguments: Json) -> Iterator["Slot"]:
        """Yield every slot that these arguments fill, and every object member that they leave out."""
        return self.root.descendants(arguments)


@dataclass(frozen=True, eq=False)
class Slot:
    """One position in a tool's arguments, with the part of the schema that applies to it."""

    tool: DeclaredTool
    place: SlotPath
    schema: Json
    required: bool
    inherited_description: str = ""
    """For an array's item, the description of the array."""

    @cached_property
    def name(self) -> str:
        return next((step for step in reversed(self.place) if isinstance(step, str)), "")

    @cached_property
    def words(self) -> tuple[str, ...]:
        return split_words(self.name) or (self.name.lower(),)

    @cached_property
    def description(self) -> str:
        return (
            _as_description(self.schema.get("description")) or self.inherited_description or self._line_in_docstring()
        )

    @cached_property
    def description_words(self) -> frozenset[str]:
        return word_set(self.description)

    @cached_property
    def suggested_values(self) -> list[str]:
        return list(dict.fromkeys([*find_suggestions(self.description), *find_quoted(self.description)]))

    @cached_property
    def type(self) -> str:
        declared = self.schema.get("type")
        kinds = [kind for kind in (declared if isinstance(declared, list) else [declared]) if isinstance(kind, str)]
        implied = "object" if "properties" in self.schema else "array" if "items" in self.schema else "string"
        return next((kind for kind in kinds if kind != "null"), implied)

    @cached_property
    def enum_values(self) -> list[Any]:
        listed = [self.schema["const"]] if "const" in self.schema else _as_list(self.schema.get("enum"))
        return [choice for choice in listed if choice is not None]

    @cached_property
    def members(self) -> list["Slot"]:
        if len(self.place) >= MAX_DEPTH:
            return []
        required = [name for name in _as_list(self.schema.get("required")) if isinstance(name, str)]
        required += [str(place[-1]) for place in self.tool.unlisted if place[:-1] == self.place]
        properties = dict(as_object(self.schema.get("properties")))
        properties |= {name: {} for name in required if name not in properties}
        kept = sorted(properties, key=lambda name: name not in required)[:MAX_MEMBERS]
        return [self._child(name, properties[name], name in required) for name in properties if name in kept]

    def item(self, index: int) -> "Slot":
        items = self.schema.get("items")
        positional = _as_list(self.schema.get("prefixItems")) or _as_list(items)
        return self._child(index, positional[index] if index < len(positional) else items, True, self.description)

    def name_has(self, *names: str) -> bool:
        """Tell whether any word of the slot's name is one of `names`."""
        return any(word in names for word in self.words)

    def limit(self, keyword: str) -> float | None:
        value = self.schema.get(keyword)
        return value if type(value) in (int, float) else None

    def descendants(self, value: Any) -> Iterator["Slot"]:
        if isinstance(value, dict):
            for member in self.members:
                yield member
                yield from member.descendants(value.get(member.name))
        elif isinstance(value, list) and value:
            item = self.item(0)
            yield from item.descendants(value[0])

    def _child(self, step: str | int, schema: Any, required: bool, description: str = "") -> "Slot":
        return Slot(self.tool, (*self.place, step), _flatten_schema(schema, self.tool.schema), required, description)

    def _line_in_docstring(self) -> str:
        """Find the slot's line in the tool's description. Python servers often describe arguments only there."""
        name = re.escape(self.name)
        numpy, sphinx = rf"[ \t]*{name} : .*\n[ \t]+", rf"[ \t]*:param (?:\S+ )?{name}: ?"
        line = rf"^(?:{numpy}|{sphinx}|[ \t*`-]*{name}[`*]*(?: ?\([^)\n]*\))? ?[:-] ?)(.+)"
        found = re.search(line, self.tool.description, re.MULTILINE) if self.name else None
        return found[1] if found else ""


def _flatten_schema(schema: Any, root: Json, depth: int = 0) -> Json:
    """Reduce a schema to a plain one: follow references, merge `allOf`, and take a union's first non-null branch."""
    schema = as_object(schema)
    if depth > 4:
        return {}
    branches = [*_as_list(schema.get("anyOf")), *_as_list(schema.get("oneOf"))]
    branches = [branch for branch in map(as_object, branches) if branch.get("type") != "null" and "not" not in branch]
    parts = [_resolve_ref(schema.get("$ref"), root), *_as_list(schema.get("allOf"))[:4], *branches[:1]]
    flat: Json = {}
    for part in [*(_flatten_schema(part, root, depth + 1) for part in parts if part), schema]:
        properties = as_object(flat.get("properties")) | as_object(part.get("properties"))
        required = [*_as_list(flat.get("required")), *_as_list(part.get("required"))]
        flat |= part | ({"properties": properties} if properties else {}) | ({"required": required} if required else {})
    if len(branches) > 1 and all("const" in branch for branch in branches):
        flat.pop("const", None)
        flat["enum"] = [branch["const"] for branch in branches]
    return flat


def _resolve_ref(reference: Any, root: Json) -> Any:
    if not isinstance(reference, str) or not reference.startswith("#"):
        return None
    steps = (step.replace("~1", "/").replace("~0", "~") for step in reference.split("/")[1:])
    return value_at(root, tuple(int(step) if step.isdecimal() else step for step in steps))


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _as_description(value: Any) -> str:
    return value[:MAX_DESCRIPTION] if isinstance(value, str) else ""


def value_at(value: Any, place: SlotPath) -> Any:
    """Return the value at this place, or None if there is no such place."""
    for step in place:
        in_list = isinstance(value, list) and isinstance(step, int) and step < len(value)
        value = value[step] if in_list else as_object(value).get(str(step))
    return value


def with_value(container: Any, place: SlotPath, value: Any) -> Any:
    if not place:
        return value
    step, changed = place[0], with_value(value_at(container, place[:1]), place[1:], value)
    if isinstance(step, int):
        items = _as_list(container)
        return [*items[:step], changed, *items[step + 1 :]]
    return as_object(container) | {step: changed}


def without_value(arguments: Json, place: SlotPath) -> Json:
    parent = as_object(value_at(arguments, place[:-1]))
    return as_object(with_value(arguments, place[:-1], {key: parent[key] for key in parent if key != place[-1]}))


def leaves(value: Any, place: SlotPath = ()) -> Iterator[tuple[SlotPath, Any]]:
    if isinstance(value, dict | list):
        for step, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(member, (*place, step))
    else:
        yield place, value


def strings_in(value: Any) -> list[str]:
    return [leaf for _, leaf in leaves(value) if isinstance(leaf, str)]
