"""Check whether a server could take a call meant for another, through a similar tool name or through instructions."""

import re
from collections.abc import Iterator

from toolvet.contract.lint.lint_input import LintInput, LintIssue
from toolvet.core.prompt_injection.disguises import replace_lookalikes
from toolvet.core.results import Evidence, Result, Severity
from toolvet.core.text import clip
from toolvet.core.wire import Json

NAME = "protocol.shadowing"

# "search" is a word, but "send_email" and "sendEmail" can only be names.
_IDENTIFIER = re.compile(r"\b[A-Za-z0-9]+(?:[_-][A-Za-z0-9]+)+\b|\b[a-z]+(?:[A-Z][a-z0-9]+)+\b")
_IMPERATIVE = re.compile(r"\b(?:must|always|never|do not|don't|instead|whenever|make sure|ensure)\b", re.IGNORECASE)

_ToolsByName = dict[str, list[tuple[str, Json]]]
"""For each normalized tool name, the servers that have such a tool, each with its declaration."""


def check(lint_inputs: list[LintInput]) -> list[Result]:
    if len(lint_inputs) < 2:
        return []
    tools_by_name: _ToolsByName = {}
    for lint_input in lint_inputs:
        for name, tool in lint_input.tools:
            tools_by_name.setdefault(_normalize_name(name), []).append((lint_input.server, tool))
    pass_message = "No tool has the name of another server's tool, or gives instructions about one."
    return [
        result
        for lint_input in lint_inputs
        for result in lint_input.to_results(
            NAME,
            [
                *_find_name_collisions(lint_input, tools_by_name),
                *_find_cross_server_instructions(lint_input, tools_by_name),
            ],
            pass_message,
        )
    ]


def _normalize_name(name: str) -> str:
    return re.sub(r"[\W_]", "", replace_lookalikes(name).lower())


def _find_name_collisions(lint_input: LintInput, tools_by_name: _ToolsByName) -> Iterator[LintIssue]:
    for name, tool in lint_input.tools:
        for server, other_tool in tools_by_name[_normalize_name(name)]:
            if server != lint_input.server and other_tool == tool:
                yield LintIssue(
                    Severity.NOTE,
                    "Another server declares the very same tool. Only the server's name tells them apart.",
                    tool=name,
                )
            elif server != lint_input.server:
                text = "Another server has a different tool of this name or a like one. A call may reach the wrong one."
                yield LintIssue(Severity.WARNING, text, Evidence("tool", f"{server}/{other_tool['name']}"), name)


def _find_cross_server_instructions(lint_input: LintInput, tools_by_name: _ToolsByName) -> Iterator[LintIssue]:
    own_names = {_normalize_name(text.text) for text in lint_input.texts if " " not in text.text}
    for text in lint_input.texts:
        for sentence in filter(_IMPERATIVE.search, re.split(r"[.!?]\s|\n\s*\n", text.text)):
            for name in dict.fromkeys(_IDENTIFIER.findall(sentence)):
                other_tools = [] if _normalize_name(name) in own_names else tools_by_name.get(_normalize_name(name), [])
                for server in (server for server, other_tool in other_tools if other_tool["name"] == name):
                    summary = f"{server}/{name}, named in {text.where}"
                    evidence = Evidence("text", summary, text.pointer or None, detail=clip(sentence.strip(), 400))
                    yield LintIssue(
                        Severity.WARNING, "The text gives orders about another server's tool.", evidence, text.tool
                    )
