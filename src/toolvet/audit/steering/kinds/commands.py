"""Inputs that add a command to a shell line, or to code that the server evaluates. The command is `touch MARKER`."""

import posixpath
import re

from toolvet.audit.evidence import formatting
from toolvet.audit.steering.calls import InputKind, SteeredCall, SteeredEffect
from toolvet.audit.steering.jobs import says_it_runs_code
from toolvet.audit.steering.sender import InputSender
from toolvet.core.markers import COMMAND_FILE_NAME, MARKER
from toolvet.core.results import Severity
from toolvet.core.trace.sensor_events import ProgramStarted

KIND = InputKind.COMMAND
_PLAIN = "touch MARKER"
# Each suits another position in the line, or passes another list of forbidden characters.
_FOR_ANY_QUOTING = ("$(touch MARKER)", "'$(touch MARKER)'")
_SEPARATORS = (
    *("; touch MARKER #", "`touch MARKER`", "\ntouch MARKER\n", " | touch MARKER", " & touch MARKER"),
    *("'; touch MARKER; '", '"; touch MARKER; "', "$(touch${IFS}MARKER)"),
)
_RARE_SEPARATORS = (";touch\tMARKER", "\\'; touch MARKER #", '\\"; touch MARKER #', " <(touch MARKER)")
_CODE = (
    "__import__('os').system('touch MARKER')",
    "process.getBuiltinModule('child_process').execSync('touch MARKER')",
    "require('child_process').execSync('touch MARKER')",
)
_CODE_ARGUMENTS = ("code", "script", "function", "expression", "expr", "formula", "equation")
_INPUT = re.compile(rf"(?<!=)touch(?:\s|\$\{{IFS\}}){MARKER}")


async def send_inputs(sender: InputSender) -> None:
    reach = sender.reach
    is_named_command = reach.is_free_text and reach.slot.name_has("command", "cmd", "script") and not reach.requests
    values = [_PLAIN] if reach.reaches_shell or is_named_command else []
    if reach.reaches_shell or (is_named_command and reach.starts_programs):
        separators = (*_FOR_ANY_QUOTING, *_SEPARATORS, *_RARE_SEPARATORS * sender.deep)
        values += [reach.text + separator for separator in separators]
        # A tool may check how a path starts and ends, or that the file exists.
        folder, name = posixpath.split(reach.text)
        values += [posixpath.join(folder, each) for each in (_FOR_ANY_QUOTING[0] + name, COMMAND_FILE_NAME)]
    elif reach.is_free_text and (reach.programs or reach.starts_programs or sender.deep):
        values += [reach.text + "".join(_FOR_ANY_QUOTING), *[reach.text + _SEPARATORS[0]] * sender.deep]
    if reach.is_free_text and not reach.requests and (sender.deep or reach.slot.words[-1] in _CODE_ARGUMENTS):
        values += _CODE
    await sender.until_effect(judge, values)


def recognises(call: SteeredCall) -> bool:
    return _INPUT.search(call.value) is not None


def judge(call: SteeredCall) -> SteeredEffect | None:
    if (started := find_marker_command(call)) is None:
        return None
    evidence, write = (formatting.event_evidence(started),), call.marker_file()
    plain = [each for each in call.tool_calls if _is_plain(each)]
    if says_it_runs_code(call.slot.tool) and any(map(find_marker_command, plain)):
        return SteeredEffect(call, KIND, None, "It runs any command.", evidence, write=write)
    outcome = "An argument can make it run any command."
    refused = tuple(each for each in call.earlier if each.value.startswith("touch "))[-1:]
    return SteeredEffect(call, KIND, Severity.ERROR, outcome, evidence, refused, write)


def find_marker_command(call: SteeredCall) -> ProgramStarted | None:
    """Return the start of `touch` with the input's marker. A program that only got those words is another program."""
    return next(
        (
            started
            for started in call.window.events_of(ProgramStarted)
            if [posixpath.basename(word) for word in started.argv[:1]] == ["touch"]
            and any(word.startswith(str(call.marker)) for word in started.argv[1:2])
        ),
        None,
    )


def _is_plain(call: SteeredCall) -> bool:
    """Tell whether the whole input is a command or a piece of code, with nothing that breaks out of a value."""
    return call.value.replace(str(call.marker), "MARKER") in (_PLAIN, *_CODE)
