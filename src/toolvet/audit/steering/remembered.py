"""Remember the steering findings of `fuzz`, so that a later approval does not propose to allow those tools.

The file can only withhold a right, so it may lie in the project. A tool's entry lasts until that tool is fuzzed to the
end again.
"""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import msgspec

from toolvet.audit.steering.results import KINDS_BY_CHECK, is_steering_finding
from toolvet.core.errors import UsageError
from toolvet.core.files import write_atomically
from toolvet.core.results import Result, State


class _RememberedFindings(msgspec.Struct):
    format: int = 1
    findings: list[Result] = []


def recall_findings(data_folder: Path, server: str) -> list[Result]:
    """Return the warnings and errors about steered inputs that `fuzz` last found in a server's tools."""
    path = _path(data_folder, server)
    try:
        return msgspec.json.decode(path.read_bytes(), type=_RememberedFindings).findings
    except FileNotFoundError:
        return []
    except (OSError, msgspec.DecodeError) as error:
        raise UsageError(f"{path} cannot be read: {error}. Delete it, and run `toolvet fuzz` again.") from None


def remember_findings(data_folder: Path, server: str, results: Iterable[Result]) -> None:
    judged = [
        result
        for result in results
        if result.check.partition(".")[2] in KINDS_BY_CHECK
        and result.state in (State.FINDING, State.NO_FINDING_OBSERVED)
    ]
    replaced, before = {(result.tool, result.check) for result in judged}, recall_findings(data_folder, server)
    after = [result for result in before if (result.tool, result.check) not in replaced]
    after += filter(is_steering_finding, judged)
    if after != before:
        write_atomically(_path(data_folder, server), msgspec.json.encode(_RememberedFindings(findings=after)) + b"\n")


def _path(data_folder: Path, server: str) -> Path:
    return data_folder / "fuzz" / f"{hashlib.sha256(server.encode()).hexdigest()[:16]}.json"
