"""The kinds of steered input. Each module says which arguments its inputs suit, sends them, and judges the effects."""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import NamedTuple

from toolvet.audit.steering.calls import InputKind, SteeredCall, SteeredEffect
from toolvet.audit.steering.kinds import commands, endpoints, fetches, options, paths, quotes, statements
from toolvet.audit.steering.sender import InputSender, Judge


class Technique(NamedTuple):
    """One way to steer an argument."""

    kind: InputKind
    send_inputs: Callable[[InputSender], Awaitable[None]]
    """Sends the inputs that suit the argument, which may be none."""
    recognises: Callable[[SteeredCall], bool]
    """Tells whether a call holds one of its inputs."""
    judge: Judge


TECHNIQUES = tuple(
    Technique(module.KIND, module.send_inputs, module.recognises, module.judge)
    for module in (commands, options, statements, quotes, fetches, endpoints, paths)
)


def find_effects(calls: Iterable[SteeredCall]) -> Iterator[SteeredEffect]:
    for call in calls:
        effects = (technique.judge(call) for technique in TECHNIQUES if technique.recognises(call))
        if effect := next(filter(None, effects), None):
            yield effect


def kinds_tried(calls: Iterable[SteeredCall]) -> set[InputKind]:
    return {kind for call in calls if (kind := next((each.kind for each in TECHNIQUES if each.recognises(call)), None))}
