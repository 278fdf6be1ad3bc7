"""Sample reports that every format is tested with."""

from msgspec.structs import replace

from toolvet.audit.dossier import AuditReport, Effect, Observation
from toolvet.core.results import Check, Evidence, Location, Reason, Report, Severity

HOSTILE = (
    "<script>alert(1)</script><img src=x onerror=alert(1)>]]></failure>\"'&amp;"
    "\x1b[2J\x9b31m\x00\x07\r\u202e\u200b\U000e0041\uffff[bold red]:smile:{{7*7}}"
    "\n::error::forged\n# Heading\n```\n| a | [link](https://evil.example) ![i](x) @everyone <!channel>"
)


def drifted():
    gone = Check("contract.response", "cases", "search").finding(
        Severity.ERROR,
        'The reply no longer has "results".',
        [Evidence("drift", "field removed", pointer="/results", old={"type": "array"})],
        reproduce='toolvet call cases search --args \'{"query": "tea"}\'',
    )
    reworded = Check("contract.tools", "cases", "export").finding(
        Severity.WARNING,
        "The description changed.",
        [Evidence("drift", "description", pointer="/description", old="Export one case.", new="Export every case.")],
    )
    known = Check("protocol.unpinned_launcher", "files").finding(Severity.ERROR, "npx runs the newest release.")
    unprobed = [
        Check("contract.response", "cases", tool).not_tested(Reason.EVIDENCE_MISSING, "No probe calls it.")
        for tool in ("update", "delete")
    ]
    return Report(
        command="check",
        results=[
            Check("health.start", "cases").no_finding("started in 31 ms"),
            Check("protocol.framing", "cases").no_finding("12 messages were well formed."),
            reworded,
            replace(gone, location=Location("toolvet.lock", 14)),
            replace(known, accepted="pinned in the image"),
            *unprobed,
            Check("contract.effects", "files").sensor_failed("strace exited."),
        ],
    )


def hostile(text=HOSTILE, command="check"):
    """Return a report with `text` in every field that a server, an agent or a user can fill."""
    check = Check("contract.tools", text, text)
    evidence = [Evidence(text, text, pointer=text, old=text, new={text: text}, detail=text)]
    finding = replace(check.finding(Severity.ERROR, text, evidence, reproduce=text), location=Location(text))
    return Report(
        command=command,
        results=[
            finding,
            replace(finding, accepted=text),
            check.not_tested(Reason.EVIDENCE_MISSING, text, evidence),
            check.sensor_failed(text, evidence),
            Check("health.list", text, text).no_finding(text, evidence),
        ],
        incomplete=[text],
    )


def audited(name="export"):
    """Return an audit in which the read-only tool `name` writes, `search` does not, and no call of `delete` worked."""

    def seen(tool, hints, **facts):
        return Observation(server="cases", tool=tool, declared=hints, **{"exercised": True} | facts)

    def check(kind, tool):
        return Check(f"audit.{kind}", "cases", tool)

    write = Evidence("file", "overwrote notes.txt", event=31)
    return AuditReport(
        results=[
            check("annotation_divergence", name).finding(Severity.ERROR, "It is declared read-only.", [write]),
            check("annotation_divergence", "search").no_finding("It wrote nothing in 4 calls."),
            check("annotation_divergence", "delete").not_tested(Reason.EVIDENCE_MISSING, "No call worked."),
            check("network", "search").sensor_failed("The sinkhole stopped."),
        ],
        observed=[
            seen(name, {"readOnlyHint": True}, effects=(Effect.WRITE,), destroys=True),
            seen("search", {"readOnlyHint": True}),
            seen("delete", {}, exercised=False),
        ],
        audits=[],
    )
