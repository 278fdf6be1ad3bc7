"""Say in words how the code on this machine differs from the code that was approved."""

from collections.abc import Iterator, Mapping, Sequence

from toolvet.core.errors import ToolvetError
from toolvet.core.text import one_line

_MAX_NAMED = 5


class CodeChangedError(ToolvetError):
    """Code differs from what it should be. The message names the differences."""

    def __init__(self, changes: Sequence[str]) -> None:
        more = [f"and {len(changes) - _MAX_NAMED:,} more"] if len(changes) > _MAX_NAMED else []
        super().__init__("; ".join([*(one_line(change, 300) for change in changes[:_MAX_NAMED]), *more]))


class NotFetchedError(ToolvetError):
    """The code that an approval pins is not in toolvet's cache."""


def describe_changes(expected: Mapping[str, str], found: Mapping[str, str]) -> Iterator[str]:
    """Compare two tables of hashes by name."""
    for name in sorted({*expected, *found}):
        if name not in found:
            yield f"{name} is missing"
        elif name not in expected:
            yield f"{name} was added"
        elif found[name] != expected[name]:
            yield f"{name} was changed"


def describe_package_changes(pinned: Mapping[str, str], found: Mapping[str, str]) -> Iterator[str]:
    """Name the packages that the pin does not allow. One that this machine does not need may be absent."""
    for name, text in sorted(found.items()):
        if name not in pinned:
            yield f"{name} is not in the approval"
        elif text.split()[:2] != pinned[name].split()[:2]:
            yield f"{name} is {text}, and {pinned[name]} was approved"
