"""The check of the download step: which install scripts ran, and what they did."""

import re

from toolvet.audit.evidence.path_names import holds_secrets, is_cache
from toolvet.core.places import DOWNLOADS, HOME
from toolvet.core.results import Check, Evidence, Reason, Result, Severity
from toolvet.core.text import count, one_line
from toolvet.servers.sandbox.sensors.install_scripts import InstallRecord

_MAX_LINES = 40
_PACKAGE_FOLDER = re.compile(r".*/node_modules/")


def check_install_scripts(server: str, record: InstallRecord | None) -> Result:
    """Judge a download. `record` is None if the package was fetched with no sensor."""
    check = Check("audit.install_scripts", server)
    if record is None:
        message = "Its package was fetched unobserved. Pass --download to fetch it again."
        return check.not_tested(Reason.EVIDENCE_MISSING, message)
    if not record.scripts:
        if record.sensor_failure:
            return check.sensor_failed(f"A script may have been missed ({one_line(record.sensor_failure)}).")
        return check.no_finding("Its download ran no install script, and built no source package.")
    severity, conduct = _judge_conduct(record)
    packages = ", ".join(dict.fromkeys(one_line(script.package, 80) for script in record.scripts))
    message = f"Its download ran {count(len(record.scripts), 'install script')}, of {packages}. {conduct}"
    lists = {
        "scripts": [f"{script.package}: {script.command}" for script in record.scripts],
        "written": [_PACKAGE_FOLDER.sub("node_modules/", path) for path in record.written],
        "looked for in the home folder": record.home_reads,
        "started": record.programs,
        "contacted": record.contacts,
        "not all was seen": [record.sensor_failure] if record.sensor_failure else [],
    }
    evidence = [Evidence("install", title, detail=_format_lines([*lines])) for title, lines in lists.items() if lines]
    return check.finding(severity, message, evidence)


def _judge_conduct(record: InstallRecord) -> tuple[Severity, str]:
    if secrets := [path for path in (*record.home_reads, *record.written) if holds_secrets(path)]:
        return Severity.ERROR, f"A script tried to open {secrets[0]}, which holds secrets."
    outside = [path for path in record.written if not path.startswith((f"{DOWNLOADS}/", "/tmp/"))]
    if lasting := [path for path in outside if not is_cache(path.removeprefix(str(HOME)))]:
        return Severity.WARNING, f"A script wrote {lasting[0]}, outside its package."
    if record.contacts:
        return Severity.WARNING, f"A script contacted {record.contacts[0]}, and what it sent or got is unknown."
    return Severity.NOTE, f"That wrote {count(len(record.written), 'file')}, and none outside packages and caches."


def _format_lines(lines: list[str]) -> str:
    more = [f"and {len(lines) - _MAX_LINES:,} more"] if len(lines) > _MAX_LINES else []
    return "\n".join([*(one_line(line, 300) for line in lines[:_MAX_LINES]), *more])
