"""Check and lock a server's resources and prompts, which `lock` and `check` read without being given probes."""

from collections.abc import Iterator

from msgspec.structs import replace

from toolvet.contract.check.observation import ServerObservation
from toolvet.contract.drift import add_locations
from toolvet.contract.drift.content import compare_content
from toolvet.contract.lock import LockedProbe, LockedServer
from toolvet.contract.lock_file import LockFile
from toolvet.core.prompt_injection.search import find_injections
from toolvet.core.results import Check, Evidence, Reason, Result, Severity
from toolvet.core.text import count
from toolvet.servers.content.reading import judge_reads
from toolvet.servers.content.requests import GET_PROMPT, names_content


def lock_content(observation: ServerObservation) -> tuple[LockedProbe, ...]:
    """Return the last read of each item in locked form. What the server did at start-up belongs to its probes."""
    reads = replace(observation, probe_results=observation.content_results, later_samples=observation.content_repeats)
    locked = filter(None, map(reads.to_locked_probe, range(len(reads.probe_results))))
    return tuple(
        replace(
            read,
            effects=read.effects and tuple(effect for effect in read.effects if not effect.endswith(" at start-up")),
            operations=read.operations and tuple(each for each in read.operations if not each.at_start),
        )
        for read in locked
    )


def check_content(observation: ServerObservation) -> list[Result]:
    """Report the items that cannot be read, and those whose text holds a prompt injection."""
    if observation.inventory is None:
        return []
    health = judge_reads("health.content", observation.name, observation.inventory, observation.content_attempts)
    results = (*health, *_find_injections(observation))
    return [replace(result, tool=observation.placeholders(result.tool)) for result in results]


def compare_with_locked_content(observation: ServerObservation, entry: LockedServer, lock: LockFile) -> list[Result]:
    current = lock_content(observation)
    results = [
        result
        for pointer, found in compare_content(observation.name, entry.content, current)
        for result in add_locations(found, lock, pointer)
    ]
    if unlocked := {read.tool for read in current} - {read.tool for read in entry.content}:
        message = f"The lock holds no reply of {count(len(unlocked), 'resource or prompt', 'resources or prompts')}. "
        message += "Run `toolvet lock`."
        results.append(Check("contract.content", observation.name).not_tested(Reason.EVIDENCE_MISSING, message))
    return results


def _find_injections(observation: ServerObservation) -> Iterator[Result]:
    own_tools = [*((observation.declared and observation.declared.tools) or ())]
    for result in (*observation.probe_results, *observation.content_results):
        if names_content(name := result.probe.tool) and result.call and result.call.reply:
            for injection in find_injections(result.text, own_tools):
                # A prompt is the server's own words. A resource may only pass on what somebody else wrote.
                severity = injection.severity if name.startswith(GET_PROMPT) else Severity.WARNING
                yield Check("protocol.hidden_instructions", observation.name, name).finding(
                    severity, f"Its text {injection.description}.", [Evidence("text", injection.excerpt)]
                )
