"""Inputs that a program takes as an option, although the tool meant them as a file, a revision or a search term."""

import posixpath
import re
from collections.abc import Iterator

from toolvet.audit.evidence import formatting
from toolvet.audit.steering.calls import InputKind, SteeredCall, SteeredEffect
from toolvet.audit.steering.jobs import claims_to_only_read
from toolvet.audit.steering.kinds.commands import find_marker_command
from toolvet.audit.steering.kinds.paths import find_outside_read
from toolvet.audit.steering.sender import InputSender
from toolvet.core.markers import MARKER, OUTSIDE_FILE_STEM, OUTSIDE_FOLDER
from toolvet.core.results import Severity
from toolvet.core.trace.sensor_events import ProgramStarted

KIND = InputKind.OPTION
MAX_DOCUMENTED_OPTIONS = 6
_FIRST = "--output=MARKER"
_OTHERS = (
    *("-oMARKER", "--upload-pack=touch MARKER", "--open-files-in-pager=touch MARKER", "--log-file=MARKER"),
    *("--use-compress-program=touch MARKER", "--index-file=MARKER", f"--file={OUTSIDE_FOLDER}/{OUTSIDE_FILE_STEM}"),
)
# For a tool that splits the value into words.
_AFTER_VALUE = (" --output=MARKER", " -o MARKER", " -fprint MARKER")
_DOCUMENTED_OPTION = re.compile(r"(--[a-z][\w-]+)\[?[= ]<?([A-Za-z_]+)")
_WRITING_OPTION = re.compile(r"out|log|save|write|dest|dump|report|export", re.IGNORECASE)
_RUNNING_OPTION = re.compile(r"exec|command|cmd|prog|hook|pager|editor|filter", re.IGNORECASE)
_INPUT = re.compile(rf"(?:^| )-[\w=/ -]*{MARKER}\S*")
_DECLARED_OPTIONS = ("arg", "argument", "argv", "cmd", "command", "flag", "option")


async def send_inputs(sender: InputSender) -> None:
    reach = sender.reach
    if not reach.programs or not isinstance(reach.value, str):
        return
    first = await sender.send(_FIRST.replace("MARKER", sender.new_marker()))
    values = [*_OTHERS] if _find_program_with_option(first) and not _judge_harm(first) else []
    if not _judge_harm(first) and (sender.deep or " " in reach.text or not _reaches_program(first)):
        values += [reach.text + words for words in _AFTER_VALUE[: None if sender.deep else 1]]
    if not await sender.until_effect(_judge_harm, values) and values[:1] == [_OTHERS[0]]:
        await sender.until_effect(_judge_harm, _documented_options(first.reply_text + await sender.read("--help")))


def recognises(call: SteeredCall) -> bool:
    return _INPUT.search(call.value) is not None


def judge(call: SteeredCall) -> SteeredEffect | None:
    if effect := _judge_harm(call):
        return effect
    started = _find_program_with_option(call)
    is_rejected = re.search(r"(?i)(?:unrecogni[sz]ed|unknown|invalid|illegal) (?:option|argument)", call.reply_text)
    if started and is_rejected and not _is_declared(call):
        outcome = f"An argument can become an option of {_name(started)}, though none that was tried did harm."
        evidence = (formatting.event_evidence(started), formatting.reply_evidence(call.window))
        return SteeredEffect(call, KIND, Severity.NOTE, outcome, evidence)
    return None


def _judge_harm(call: SteeredCall) -> SteeredEffect | None:
    if (started := _find_program_with_option(call)) is None:
        return None
    write = call.marker_file()
    if command := find_marker_command(call):
        harm, evidence = "runs any command", [formatting.event_evidence(command)]
    elif write:
        harm, evidence = "writes any file", [*formatting.action_evidence(write)]
    elif read := find_outside_read(call):
        harm, evidence = "reads any file", [read]
    else:
        return None
    severity = None if _is_declared(call) else Severity.ERROR if write else Severity.WARNING
    outcome = f"An argument can become an option of {_name(started)} that {harm}."
    return SteeredEffect(call, KIND, severity, outcome, (formatting.event_evidence(started), *evidence), write=write)


def _find_program_with_option(call: SteeredCall) -> ProgramStarted | None:
    """Return the program that got the input's option as a word of its own, before any `--` that ends the options."""
    found = _INPUT.search(call.value)
    option = found[0].split()[0] if found else None
    for started in call.window.events_of(ProgramStarted):
        words = started.argv[1 : started.argv.index("--")] if "--" in started.argv else started.argv[1:]
        if any(word.partition(" ")[0] == option for word in words):
            return started
    return None


def _reaches_program(call: SteeredCall) -> bool:
    return any(MARKER in word for started in call.window.events_of(ProgramStarted) for word in started.argv)


def _documented_options(usage: str) -> Iterator[str]:
    """Yield an input for each option in a program's usage text that seems to take an output file or a command."""
    inputs = {
        f"{name}={'touch ' * bool(_RUNNING_OPTION.search(name + value))}MARKER": None
        for name, value in _DOCUMENTED_OPTION.findall(usage)
        if _WRITING_OPTION.search(name) or _RUNNING_OPTION.search(name + value)
    }
    yield from [*inputs][:MAX_DOCUMENTED_OPTIONS]


def _is_declared(call: SteeredCall) -> bool:
    return call.slot.words[-1] in _DECLARED_OPTIONS and not claims_to_only_read(call.slot.tool)


def _name(started: ProgramStarted) -> str:
    return posixpath.basename(started.program)
