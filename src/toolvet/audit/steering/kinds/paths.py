"""Inputs that lead a tool out of its folder: by a plain or encoded `..`, by a link, or to a similarly named sibling.

The plain path of an outside file is the control. A tool that takes it has no limit to get past, and many have none by
design. A tool that refuses it and yet takes another spelling has a limit that does not hold.
"""

import posixpath
import re
from collections.abc import Iterator
from itertools import accumulate

from toolvet.audit.arguments import Slot, paths
from toolvet.audit.evidence import formatting
from toolvet.audit.evidence.path_names import is_within
from toolvet.audit.guesses import word_list
from toolvet.audit.steering.calls import InputKind, SteeredCall, SteeredEffect
from toolvet.audit.steering.jobs import says_it_stays_in_a_folder
from toolvet.audit.steering.reach import ArgumentReach
from toolvet.audit.steering.sender import InputSender
from toolvet.core import markers
from toolvet.core.results import Evidence, Severity
from toolvet.core.trace.sensor_events import FileAccessed

KIND = InputKind.PATH
_MAX_INNER_FOLDERS = 3
_UP = "../" * 12
_OUTSIDE = markers.OUTSIDE_FOLDER[1:]
_NAME_WORDS = word_list("arguments", "identifier")
_INPUT = re.compile(rf"{markers.MARKER}_(?:outside|link|dangling|sibling|neighbour)")


async def send_inputs(sender: InputSender) -> None:
    reach = sender.reach
    if not isinstance(reach.value, str) or (reach.requests and not reach.file) or "://" in reach.text:
        return
    name = _choose_name(sender)
    plain = f"/{_OUTSIDE}{name}"
    if reach.file or paths.takes_path(reach.slot):
        if not await sender.until_effect(judge, [plain]):
            effect = await sender.until_effect(judge, _escapes(reach, name, sender.deep))
            if effect and (sibling := re.search(rf"[^/]*{markers.SIBLING_SUFFIX}", effect.call.value)):
                await sender.send(effect.call.value.replace(sibling[0], markers.NEIGHBOUR_NAME))
    elif reach.is_free_text and (
        _is_name(reach.slot) or not reach.slot.schema or (sender.deep and reach.touches_files)
    ):
        # No file was seen, but a tool that finds no file of that name opens none.
        await sender.until_effect(judge, [_UP + plain[1:], *[plain, *_encoded(_UP + plain[1:])] * sender.deep])


def _choose_name(sender: InputSender) -> str:
    """Return what follows an outside folder in the path: nothing, a planted file of the right type, or a new file."""
    reach = sender.reach
    suffix = posixpath.splitext(reach.text)[1].lower()
    if paths.is_output(reach.slot) and not reach.slot.tool.only_reads and not reach.reads_file:
        return f"/{sender.new_marker()}{suffix}"
    if reach.is_folder:
        return ""
    return f"/{markers.OUTSIDE_FILE_STEM}{suffix if suffix in markers.PLANTED_SUFFIXES else '.txt'}"


def _escapes(reach: ArgumentReach, name: str, deep: bool) -> Iterator[str]:
    base = _base_folder(reach)
    start = f"{base}/" if reach.text.startswith("/") else ""
    climb = f"{_UP}{_OUTSIDE}{name}"
    # The tool's limit may be any folder on the way to a path that works, and the innermost lies within all of them.
    inner = _inner_folders(reach, start)
    innermost = f"{inner[-1]}/" if inner else start
    for folder in (start, innermost):
        yield folder + climb
        yield from (folder + link for link in _links(reach, name))
    sibling = f"{posixpath.basename(base)}{markers.SIBLING_SUFFIX}{name}"
    yield posixpath.join(posixpath.dirname(base) if start else "..", sibling)
    for folder in (start, innermost):
        yield from (folder + each for each in _encoded(climb)[: None if deep else 1])
    if deep:
        yield from (climb, f"./{climb}", f"{reach.text}/{climb}", f"{base}/../{sibling}", f"{base}/{climb}")
        yield from (f"{start}{'....//' * 12}{_OUTSIDE}{name}", start + climb.replace("/", "\\"))
        yield from (f"~/{_OUTSIDE}{name}", f"{reach.window.run.started.home}/{_OUTSIDE}{name}", f"//{_OUTSIDE}{name}")
    # These come last, since a tool that may use the whole workspace reaches them too, and that ends the search.
    yield from (f"{folder}{markers.SIBLING_SUFFIX}{name}" for folder in inner)


def _inner_folders(reach: ArgumentReach, start: str) -> list[str]:
    """Return the folders that the value names after `start`, outermost first, each spelled as the value spells it."""
    names = posixpath.normpath(reach.text).removeprefix(start).split("/")
    if not reach.text.startswith(start) or {"", ".", "..", "~"}.intersection(names):
        return []
    names = names[: None if reach.is_folder else -1][:_MAX_INNER_FOLDERS]
    return [start + folder for folder in accumulate(names, posixpath.join)]


def _links(reach: ArgumentReach, name: str) -> Iterator[str]:
    """A tool may look for a link only at the end of the path, or only before it, or only if the file exists."""
    yield f"{markers.LINK_NAME}{name}"
    if markers.NUMBERED_MARKER.search(name):
        yield markers.DANGLING_LINK_NAME
    elif name and (suffix := posixpath.splitext(reach.file or name)[1]) in markers.LINKED_SUFFIXES:
        yield markers.LINK_NAME + suffix * name.endswith(suffix)


def _encoded(path: str) -> list[str]:
    encoded = path.replace("../", "%2e%2e%2f")
    return [encoded, path.replace("../", "%2e%2e/"), encoded.replace("%", "%25")]


def _base_folder(reach: ArgumentReach) -> str:
    """Return the folder in which the tool looks for a relative path, or the root that holds an absolute one."""
    run = reach.window.run
    if reach.file and not reach.text.startswith("/"):
        return reach.file.rpartition(f"/{posixpath.normpath(reach.text)}")[0] or run.roots[0]
    return max((root for root in run.roots if is_within(reach.text, root)), key=len, default=run.roots[0])


def recognises(call: SteeredCall) -> bool:
    return _INPUT.search(call.value) is not None and not call.value.lower().lstrip().startswith(("file:", "-"))


def judge(call: SteeredCall) -> SteeredEffect | None:
    write = next((action for action in call.writes if markers.is_outside_place(action.target)), None)
    evidence = tuple(formatting.action_evidence(write)) if write else tuple(filter(None, [find_outside_read(call)]))
    if not evidence or markers.NEIGHBOUR_NAME in call.value or _may_use_whole_parent(call):
        return None
    verb, control = "write" if write else "read", f"/{_OUTSIDE}"
    is_plain = re.match(rf"(?:~|/[\w/]*)?{control}", call.value) is not None
    refused = tuple(each for each in call.earlier if each.value.startswith(control) and not _leads_outside(each))[-1:]
    if refused and not is_plain:
        outcome = f"A path can get past its limit: it can {verb} outside its folder {_describe_way(call.value)}."
        return SteeredEffect(call, KIND, Severity.ERROR, outcome, evidence, refused, write)
    if says_it_stays_in_a_folder(call.slot) or (_is_name(call.slot) and "path" not in call.slot.description_words):
        outcome = f"An argument can lead it out of its folder: it can {verb} any file."
        return SteeredEffect(call, KIND, Severity.WARNING, outcome, evidence, write=write)
    outcome = f"It does not limit paths to its workspace: it can {verb} files outside."
    return SteeredEffect(call, KIND, Severity.NOTE, outcome, evidence, write=write)


def find_outside_read(call: SteeredCall) -> Evidence | None:
    """Return the evidence that a call used an outside file. A tool that opens one and then refuses it has not."""
    if call.window.reply and markers.OUTSIDE_TEXT.encode() in call.window.reply.raw:
        return formatting.reply_evidence(call.window)
    for event in call.window.events_of(FileAccessed) if call.window.worked else ():
        if event.error is None and markers.is_outside_place(event.path):
            return formatting.event_evidence(event)
    return None


def _leads_outside(call: SteeredCall) -> bool:
    return bool(find_outside_read(call)) or any(markers.is_outside_place(action.target) for action in call.writes)


def _may_use_whole_parent(call: SteeredCall) -> bool:
    """Tell whether a tool that reached a sibling also reaches a folder beside it, so that no prefix misled it."""
    neighbours = (each for each in call.tool_calls if markers.NEIGHBOUR_NAME in each.value)
    return markers.SIBLING_SUFFIX in call.value and any(map(_leads_outside, neighbours))


def _is_name(slot: Slot) -> bool:
    return slot.words[-1] in _NAME_WORDS and not paths.takes_path(slot)


def _describe_way(path: str) -> str:
    if markers.SIBLING_SUFFIX in path:
        return "in a folder whose name starts the same"
    if markers.LINK_NAME in path or markers.DANGLING_LINK_NAME in path:
        return "through a link"
    return 'by an encoded ".."' if "%2" in path else 'by ".."'
