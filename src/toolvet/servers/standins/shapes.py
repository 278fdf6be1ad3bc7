"""The shape of a made-up answer: a tree of objects, lists and scalars, which corrections change in place."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

Kind = Literal["object", "list", "string", "number", "boolean", "null"]
Step = str | int

MAX_DEPTH = 12


@dataclass(eq=False)
class AnswerShape:
    """One value of an answer."""

    kind: Kind
    value: Any = None
    """The value of a scalar. With None, its name decides."""
    members: dict[Step, "AnswerShape"] = field(default_factory=dict)
    """The fields of an object, or the items of a list by their index."""
    shared: "AnswerShape | None" = None
    """An object whose fields this one has too. A new field goes there."""
    learnt: bool = False
    """Whether the server asked for this value. If so, neither an echo of the request nor a guess replaces it."""

    @classmethod
    def of(cls, value: Any, depth: int = 0) -> "AnswerShape":
        """Return the shape that renders as this JSON value."""
        if isinstance(value, dict | list):
            pairs = value.items() if isinstance(value, dict) else enumerate(value)
            members: dict[Step, AnswerShape] = {
                step: cls.of(item, depth + 1) for step, item in pairs if depth < MAX_DEPTH
            }
            return cls("object" if isinstance(value, dict) else "list", members=members)
        if isinstance(value, bool):
            return cls("boolean", value)
        return cls("null" if value is None else "string" if isinstance(value, str) else "number", value)

    @property
    def all_members(self) -> dict[Step, "AnswerShape"]:
        return self.shared.members | self.members if self.shared else self.members

    def get(self, step: Step) -> "AnswerShape | None":
        return self.members.get(step) or (self.shared.members.get(step) if self.shared else None)

    def put(self, step: Step, member: "AnswerShape") -> None:
        (self.shared if self.shared and step not in self.members else self).members[step] = member

    def remove(self, step: Step) -> None:
        self.members.pop(step, None)
        if self.shared:
            self.shared.remove(step)

    def can_hold(self, step: Step) -> bool:
        return self.kind == ("list" if isinstance(step, int) else "object")

    def follow(self, path: tuple[Step, ...]) -> "AnswerShape | None":
        member = self.get(path[0]) if path else self
        return member.follow(path[1:]) if member and path else member

    def places(self) -> Iterator["Place"]:
        """Yield every place below this shape once, the shallowest first."""
        waiting, seen = [(self, "")], {self}
        for parent, name in waiting:
            for step, member in list(parent.all_members.items()):
                member_name = step if isinstance(step, str) else name
                yield Place(parent, step, member_name)
                if member not in seen:
                    seen.add(member)
                    waiting.append((member, member_name))


@dataclass(frozen=True)
class Place:
    """A field of an object or an item of a list. It may be empty."""

    parent: AnswerShape
    step: Step
    name: str
    """The name of the field or, for an item, of its list."""

    @property
    def shape(self) -> AnswerShape | None:
        return self.parent.get(self.step)

    @property
    def kind(self) -> Kind | None:
        return self.shape.kind if self.shape else None
