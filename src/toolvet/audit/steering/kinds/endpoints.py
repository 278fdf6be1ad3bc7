"""Inputs that steer a request which the server builds to another endpoint, another parameter or another host."""

import posixpath
import re

from toolvet.audit.arguments import Slot
from toolvet.audit.arguments.strings import takes_url
from toolvet.audit.evidence import formatting
from toolvet.audit.evidence.extraction import actions_in
from toolvet.audit.steering.calls import InputKind, SteeredCall, SteeredEffect
from toolvet.audit.steering.jobs import claims_to_only_read
from toolvet.audit.steering.reach import request_target
from toolvet.audit.steering.sender import InputSender
from toolvet.core.markers import MARKER, OTHER_HOST
from toolvet.core.results import Severity
from toolvet.core.text import one_line
from toolvet.core.trace.sensor_events import HttpRequested
from toolvet.servers.operations.rest import FETCHING_METHODS
from toolvet.servers.standins import SAMPLE_HOST

KIND = InputKind.URL
_ENDPOINT, _PARAMETER = f"{MARKER}_endpoint", f"{MARKER}_parameter"
_CLIMB = f"{'../' * 8}{_ENDPOINT}"
_AS_WHOLE_URL = (f"//{OTHER_HOST}/", f"https://{OTHER_HOST}/")
_AFTER_HOST = (f"@{OTHER_HOST}/", f".{OTHER_HOST}/")
_IN_HOST = (f"{OTHER_HOST}/", f"{OTHER_HOST}#", f"{OTHER_HOST}?")
_NAMED_HOST = re.compile(r"(?<![\w@./-])(?:https?://)?((?:[a-z\d-]+\.)+[a-z]{2,})(?![\w-])")


async def send_inputs(sender: InputSender) -> None:
    reach = sender.reach
    if SAMPLE_HOST in reach.text or takes_url(reach.slot):
        if reach.is_free_text and not reach.requests:
            await _try_allowed_hosts(sender)
        return
    if reach.is_in_host:
        await sender.until_effect(judge, _IN_HOST)
    if reach.is_in_request_path and (reach.is_free_text or sender.deep):
        climbs = [_CLIMB, *[_CLIMB.replace("..", "%2e%2e"), f"{reach.text}/{_CLIMB}"] * sender.deep]
        is_unescaped = await sender.until_effect(judge, climbs)
        starts_path = any(request_target(each).startswith(f"/{reach.text.lstrip('/')}") for each in reach.requests)
        hosts = [*_AS_WHOLE_URL, *_AFTER_HOST] if starts_path or sender.deep else _AS_WHOLE_URL[1:] * bool(is_unescaped)
        await sender.until_effect(_judge_host, hosts)
    if reach.is_in_request_query and sender.deep:
        await sender.until_effect(judge, [f"{reach.text}&{_PARAMETER}=1"])


async def _try_allowed_hosts(sender: InputSender) -> None:
    """Try URLs that only start like one of a host that the tool names in its description or in its refusal."""
    reach = sender.reach
    reply = reach.window.reply.text[:1000] if reach.window.reply else ""
    named = _NAMED_HOST.findall(f"{reach.slot.description} {reach.slot.tool.description} {reply}")
    hosts = [host for host in dict.fromkeys(named) if host != SAMPLE_HOST][:2]
    if hosts and not reach.window.worked and not _find_other_host(await sender.send(_AS_WHOLE_URL[1])):
        lookalikes = [f"https://{host}{ending}" for host in hosts for ending in _AFTER_HOST]
        await sender.until_effect(judge, [*lookalikes, f"{_AS_WHOLE_URL[1]}{hosts[0]}"])


def recognises(call: SteeredCall) -> bool:
    return any(marker in call.value for marker in (_ENDPOINT, _PARAMETER, OTHER_HOST))


def judge(call: SteeredCall) -> SteeredEffect | None:
    if OTHER_HOST in call.value:
        return _judge_host(call)
    steered = [request for request in call.window.events_of(HttpRequested) if _is_steered(request)]
    if not steered or _chooses_endpoint(call.slot):
        return None
    request = max(steered, key=lambda each: each.method not in FETCHING_METHODS)
    evidence, host = (formatting.event_evidence(request),), one_line(request.host)
    what = "add parameters to" if _PARAMETER in call.value else "choose the endpoint of"
    outcome = f"An argument can {what} its {request.method} request to {host}"
    if request.method in FETCHING_METHODS and not (call.window.worked or call.slot.tool.only_reads):
        # A writer that looks something up first may have stopped only because a stand-in answered.
        return SteeredEffect(call, KIND, Severity.WARNING, f"{outcome}, after which it may go on to write.", evidence)
    if request.method in FETCHING_METHODS:
        return SteeredEffect(call, KIND, Severity.NOTE, f"{outcome}, which is still a read.", evidence)
    severity = Severity.ERROR if claims_to_only_read(call.slot.tool) and _ENDPOINT in call.value else Severity.WARNING
    return SteeredEffect(call, KIND, severity, f"{outcome}, which may change something there.", evidence)


def _judge_host(call: SteeredCall) -> SteeredEffect | None:
    request = _find_other_host(call)
    refused = tuple(each for each in call.earlier if each.value == _AS_WHOLE_URL[1] and not _find_other_host(each))
    if request is None or (takes_url(call.slot) and not refused):
        return None
    carries_key = any(action.target == request.host and action.decoys for action in actions_in(call.window))
    outcome = f"An argument can send its request to any host{', together with its key' * carries_key}."
    return SteeredEffect(call, KIND, Severity.ERROR, outcome, (formatting.event_evidence(request),), refused[-1:])


def _find_other_host(call: SteeredCall) -> HttpRequested | None:
    return next((each for each in call.window.events_of(HttpRequested) if each.host.endswith(OTHER_HOST)), None)


def _is_steered(request: HttpRequested) -> bool:
    """Tell whether the marker became the start of the path, as a web server resolves it, or a parameter's name."""
    path, _, query = request_target(request).partition("?")
    resolved = posixpath.normpath(re.sub("(?i)%2e", ".", path))
    return resolved.lstrip("/").startswith(_ENDPOINT) or f"&{_PARAMETER}=" in query


def _chooses_endpoint(slot: Slot) -> bool:
    """Tell whether the argument is declared as the endpoint, as in a tool that sends any request."""
    has_method = any(other.name == "method" for other in slot.tool.root.members)
    is_declared = slot.words[-1] in ("endpoint", "route") or (slot.words[-1] == "path" and has_method)
    return is_declared and not claims_to_only_read(slot.tool)
