"""Find the tools that a scenario's checks name and that no server lists, and the names that were probably meant."""

import re
from collections.abc import Iterator, Mapping
from difflib import SequenceMatcher
from fnmatch import fnmatchcase

from toolvet import config

_NEAR = 0.8
"""`delete_ordr` and `delete_order` score above this, and `delete_user` and `create_order` below."""


def find_unknown_tools(
    patterns: list[str], offered: Mapping[str, Mapping[str, str]]
) -> Iterator[tuple[str, str | None]]:
    """Yield each pattern that fits no listed tool, with the listed tool that has nearly its name, if one does."""
    tools = [(server, tool) for server, names in offered.items() for tool in names]
    for pattern in patterns:
        server_pattern, _, wanted = pattern.partition("/")
        is_list_known = any(fnmatchcase(server, server_pattern) for server in offered)
        if is_list_known and not any(config.matches_tool([pattern], *tool) for tool in tools):
            scores = {
                f"{server}/{tool}": (_nearness(wanted, tool), fnmatchcase(server, server_pattern))
                for server, tool in tools
            }
            nearest = max(scores, key=scores.__getitem__, default=None)
            yield pattern, nearest if nearest and scores[nearest][0] >= _NEAR else None


def _nearness(wanted: str, listed: str) -> float:
    """Rate two names from 0 to 1. Case, separators and the order of letters count for nothing."""
    one, other = (re.sub(r"[\W_]", "", name).lower() for name in (wanted, listed))
    parts = [other]
    if wanted.endswith("*"):
        parts += [other[: len(one)], other[: len(one) + 1]]
    if wanted.startswith("*"):
        parts += [other[-len(one) :], other[-len(one) - 1 :]]
    return max(1.0 if sorted(one) == sorted(part) else SequenceMatcher(None, one, part).ratio() for part in parts)
