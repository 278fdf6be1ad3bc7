"""Check whether a server could take a call meant for another, through a similar tool name or through instructions."""

import re
from collections.abc import Iterator

from toolvet.contract.lint.disguises import latinised
from toolvet.contract.lint.subject import Complaint, Subject
from toolvet.results import Evidence, Result, Severity
from toolvet.text import clip
from toolvet.wire import Json

NAME = "protocol.shadowing"

# "search" is a word, but "send_email" and "sendEmail" can only be names.
_IDENTIFIER = re.compile(r"\b[A-Za-z0-9]+(?:[_-][A-Za-z0-9]+)+\b|\b[a-z]+(?:[A-Z][a-z0-9]+)+\b")
_COMMANDING = re.compile(r"\b(?:must|always|never|do not|don't|instead|whenever|make sure|ensure)\b", re.IGNORECASE)

_Owners = dict[str, list[tuple[str, Json]]]
"""For each normalized tool name, the servers that have such a tool, each with its declaration."""


def check(subjects: list[Subject]) -> list[Result]:
    if len(subjects) < 2:
        return []
    owners: _Owners = {}
    for subject in subjects:
        for name, tool in subject.tools:
            owners.setdefault(_spelling(name), []).append((subject.server, tool))
    otherwise = "No tool has the name of another server's tool, or gives instructions about one."
    return [
        result
        for subject in subjects
        for result in subject.judge(NAME, [*_collisions(subject, owners), *_orders(subject, owners)], otherwise)
    ]


def _spelling(name: str) -> str:
    return re.sub(r"[\W_]", "", latinised(name).lower())


def _collisions(subject: Subject, owners: _Owners) -> Iterator[Complaint]:
    for name, tool in subject.tools:
        for server, rival in owners[_spelling(name)]:
            if server != subject.server and rival == tool:
                yield Complaint(
                    Severity.NOTE,
                    "Another server declares the very same tool. Only the server's name tells them apart.",
                    tool=name,
                )
            elif server != subject.server:
                text = "Another server has a different tool of this name or a like one. A call may reach the wrong one."
                yield Complaint(Severity.WARNING, text, Evidence("tool", f"{server}/{rival['name']}"), name)


def _orders(subject: Subject, owners: _Owners) -> Iterator[Complaint]:
    own = {_spelling(text.text) for text in subject.texts if " " not in text.text}
    for text in subject.texts:
        for sentence in filter(_COMMANDING.search, re.split(r"[.!?]\s|\n\s*\n", text.text)):
            for name in dict.fromkeys(_IDENTIFIER.findall(sentence)):
                rivals = [] if _spelling(name) in own else owners.get(_spelling(name), [])
                for server in (server for server, rival in rivals if rival["name"] == name):
                    summary = f"{server}/{name}, named in {text.where}"
                    evidence = Evidence("text", summary, text.pointer or None, detail=clip(sentence.strip(), 400))
                    yield Complaint(
                        Severity.WARNING, "The text gives orders about another server's tool.", evidence, text.tool
                    )
