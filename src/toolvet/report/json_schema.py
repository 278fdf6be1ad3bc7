"""The JSON Schema of a report's JSON document, generated from the types that the report is written from.

`python -m toolvet.report.json_schema > docs/report.schema.json` publishes it.
"""

import json
from typing import Literal

import msgspec
from msgspec import UNSET, Struct, UnsetType

from toolvet.audit.dossier.model import AuditSummary, Observation
from toolvet.contract.check.checking import ServerSummary
from toolvet.contract.watch.history import Summary
from toolvet.contract.watch.objectives import ObjectiveStatus
from toolvet.core.results import Result
from toolvet.core.wire import Json
from toolvet.scenario.comparison import RunComparison
from toolvet.scenario.model import RequirementStatus, ResultGrid, RiskCoverage, RunHeader, ScenarioSummary, TrialRecord


class Document(Struct):
    """The report that a toolvet command prints with --json. Later releases may add keys."""

    format: Literal[1]
    toolvet: str
    command: str
    exit_code: Literal[0, 1, 3]
    incomplete: list[str]
    results: list[Result]
    observed: list[Observation] | UnsetType = UNSET
    audits: list[AuditSummary] | UnsetType = UNSET
    servers: dict[str, ServerSummary] | UnsetType = UNSET
    run: RunHeader | UnsetType = UNSET
    scenarios: list[ScenarioSummary] | UnsetType = UNSET
    requirements: list[RequirementStatus] | UnsetType = UNSET
    coverage: list[RiskCoverage] | UnsetType = UNSET
    trials: list[TrialRecord] | UnsetType = UNSET
    grids: list[ResultGrid] | UnsetType = UNSET
    comparison: RunComparison | UnsetType = UNSET
    policy: str | UnsetType = UNSET
    history: list[Summary] | UnsetType = UNSET
    objectives: list[ObjectiveStatus] | UnsetType = UNSET


def build_schema() -> Json:
    generated = msgspec.json.schema(Document)
    result = generated["$defs"]["Result"]
    result["properties"]["advice"] = {"description": "What to do next.", "type": ["string", "null"]}
    result["required"] = list(result["properties"])
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **generated}


if __name__ == "__main__":
    print(json.dumps(build_schema(), indent=2))
