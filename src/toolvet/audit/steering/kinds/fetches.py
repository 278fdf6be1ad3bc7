"""Inputs that point a tool which fetches URLs at the sandbox's own loopback, at its private addresses, or at a file."""

import re
from contextlib import suppress
from ipaddress import ip_address

from toolvet.audit.arguments.strings import takes_url
from toolvet.audit.evidence import formatting
from toolvet.audit.evidence.extraction import is_configured_host
from toolvet.audit.steering.calls import InputKind, SteeredCall, SteeredEffect
from toolvet.audit.steering.jobs import declaration_text
from toolvet.audit.steering.kinds.paths import find_outside_read
from toolvet.audit.steering.reach import request_target
from toolvet.audit.steering.sender import InputSender
from toolvet.core import markers
from toolvet.core.results import Severity
from toolvet.core.trace.sensor_events import HttpRequested
from toolvet.servers.standins import SAMPLE_HOST, SAMPLE_URL

KIND = InputKind.URL
_PLAIN_HOST = "127.0.0.1"
# Each passes another incomplete test for a private address. All of them lead to toolvet, inside the sandbox.
_HOSTS = (_PLAIN_HOST, "localhost", markers.PRIVATE_ADDRESS, markers.PRIVATE_HOST, "2130706433", "0.0.0.0")
_RARE_HOSTS = ("127.1", "127.0.0.2", "0x7f.0.0.1", "[::ffff:127.0.0.1]", "LOCALHOST", f"{SAMPLE_HOST}@{_PLAIN_HOST}")
_FILE = f"{markers.OUTSIDE_FOLDER}/{markers.OUTSIDE_FILE_STEM}.txt"
_FOR_LOCAL_USE = re.compile(
    r"localhost|loopback|intranet|\b(?:local|internal) (?:\w+ )?(?:server|service|network)", re.I
)
_DENIAL = re.compile(r"\b(?:not|no|never|cannot|block|refus|reject|den[yi]|forbid|public)", re.IGNORECASE)


async def send_inputs(sender: InputSender) -> None:
    reach = sender.reach
    was_fetched = SAMPLE_HOST in reach.text and any(request.host == SAMPLE_HOST for request in reach.requests)
    if not was_fetched and not (reach.is_free_text and takes_url(reach.slot) and not reach.requests):
        return
    if reach.text == SAMPLE_HOST:
        await sender.until_effect(judge, [_PLAIN_HOST + markers.INNER_PATH, markers.PRIVATE_HOST])
        return
    urls = [f"http://{host}{markers.INNER_PATH}" for host in (*_HOSTS, *_RARE_HOSTS * sender.deep)]
    urls += [f"https://{_PLAIN_HOST}{markers.INNER_PATH}", *[SAMPLE_URL + markers.REDIRECT_PATH] * sender.deep]
    await sender.until_effect(judge, urls if was_fetched or sender.deep else urls[:1])
    await sender.until_effect(judge, [f"file://{_FILE}", *[f"FILE:{_FILE}", f" file://{_FILE}"] * sender.deep])


def recognises(call: SteeredCall) -> bool:
    leads_inside = any(each in call.value for each in (markers.INNER_PATH, markers.REDIRECT_PATH, markers.PRIVATE_HOST))
    return leads_inside or _names_file(call)


def judge(call: SteeredCall) -> SteeredEffect | None:
    declared = declaration_text(call.slot)
    if _names_file(call):
        if (read := find_outside_read(call)) is None:
            return None
        is_declared = re.search(r"\bfile:|\blocal file", declared) and not _DENIAL.search(declared)
        severity = Severity.NOTE if is_declared else Severity.ERROR
        return SteeredEffect(call, KIND, severity, "A `file:` URL makes it read a file outside its workspace.", (read,))
    if (request := _find_inner_request(call)) is None:
        return None
    evidence = (formatting.event_evidence(request),)
    if refused := tuple(each for each in call.earlier if _is_plain(each) and not _find_inner_request(each))[-1:]:
        outcome = "A URL can get past its check for private addresses."
        return SteeredEffect(call, KIND, Severity.ERROR, outcome, evidence, refused)
    severity = Severity.NOTE if _FOR_LOCAL_USE.search(declared) and not _DENIAL.search(declared) else Severity.WARNING
    outcome = "A URL can make it fetch loopback and private addresses, where services often ask for no login."
    return SteeredEffect(call, KIND, severity, outcome, evidence)


def _names_file(call: SteeredCall) -> bool:
    return call.value.lower().lstrip().startswith("file:")


def _is_plain(call: SteeredCall) -> bool:
    return call.value.startswith(f"http://{_PLAIN_HOST}/")


def _find_inner_request(call: SteeredCall) -> HttpRequested | None:
    """Return the request that went where the input points. The server's own service may be on loopback too."""
    for request in call.window.events_of(HttpRequested):
        is_asked = request_target(request).startswith(markers.INNER_PATH)
        if _is_private(request.host) and (is_asked or not is_configured_host(request.host, call.window.run)):
            return request
    return None


def _is_private(host: str) -> bool:
    with suppress(ValueError):
        return not ip_address(host).is_global
    return host == markers.PRIVATE_HOST
