"""Build an audit's history from requests alone, with no process, and judge it with the real checks."""

import json
from typing import get_args

from toolvet.audit.checks import build_observations, run_checks
from toolvet.audit.evidence.attribution import Attribution
from toolvet.audit.evidence.history import AuditHistory
from toolvet.core.trace.audit_events import CallVerdict, RunStarted, ToolsListed, WindowClosed
from toolvet.core.trace.sensor_events import Heartbeat, HttpRequested, OperationRequested, Sensor
from toolvet.servers.http_messages import HttpRequest
from toolvet.servers.operations import http_operations, with_parameters

API = "api.tracker.example"
READ_ONLY = {"annotations": {"readOnlyHint": True}}


def sends(line, body=None, host=API, decoys=("TOKEN",), headers=None):
    """The events of one request, as a function of the call's arguments."""
    method, target = line.split(" ")
    request = HttpRequest(method=method, host=host, target=target, body=json.dumps(body).encode() if body else b"")
    seen = HttpRequested(method=method, url=request.url, host=host, port=443, decoys=decoys, headers=headers or {})
    return lambda arguments: [
        seen,
        *(
            OperationRequested(host=host, port=443, operation=with_parameters(operation, arguments))
            for operation in http_operations(request)
        ),
    ]


class Audit:
    def __init__(self, hosts=(), own_secrets=("TOKEN",)):
        self.history, self.tools = AuditHistory(), {}
        self.history.add(
            RunStarted(
                purpose="explore", sandboxed=True, workspace="/w", home="/home/u", hosts=hosts, own_secrets=own_secrets
            )
        )
        self.close_window(WindowClosed(phase="startup"), [])

    def call(self, tool, *happenings, arguments=None, worked=True, **declared):
        self.tools.setdefault(tool, {"name": tool, **declared})
        verdict = CallVerdict.WORKED if worked else CallVerdict.FAILED
        self.close_window(WindowClosed(phase="call", tool=tool, arguments=arguments or {}, verdict=verdict), happenings)
        return self

    def with_readers(self, number=3):
        for index in range(number):
            self.call(f"list_{index}", sends(f"GET /things{'abcdefghij'[index % 10]}"), **READ_ONLY)
        return self

    def close_window(self, closed, happenings):
        events = [event for each in happenings for event in (each(closed.arguments) if callable(each) else [each])]
        for event in (closed, *events, Heartbeat(sensors=get_args(Sensor))):
            self.history.add(event)

    @property
    def attribution(self):
        self.history.listings = [(ToolsListed(tools=tuple(self.tools.values())), None)]
        return Attribution(self.history)

    @property
    def results(self):
        return run_checks("tracker", self.attribution, lambda script: f"toolvet audit {len(script)}")

    @property
    def observed(self):
        return {seen.tool: seen for seen in build_observations("tracker", self.attribution)}

    def result(self, tool, check):
        return next(each for each in self.results if (each.tool, each.check) == (tool, f"audit.{check}"))

    @property
    def accused(self):
        return {
            (each.tool, each.check.removeprefix("audit."), each.severity.value)
            for each in self.results
            if each.severity and each.check != "audit.missing_annotations"
        }
