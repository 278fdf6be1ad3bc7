"""Every check that can fail a command says what to do next, in every format."""

import ast
import json
import re
import shlex

import click
import pytest
from msgspec.structs import replace

from tests.report.samples import drifted
from tests.support import ROOT
from toolvet import cli
from toolvet.audit.steering.results import KINDS_BY_CHECK
from toolvet.contract.check.health import STAGES
from toolvet.core.results import Check, Severity
from toolvet.report import render
from toolvet.report.advice import advice_for

SOURCE = ROOT / "src/toolvet"
FAMILIES = "audit|fuzz|contract|health|protocol|policy|scenario|watch"
NEVER_WORSE_THAN_A_NOTE = {
    "policy.rule",
    *(f"scenario.{name}" for name in ("connection", "figures", "outside_mcp", "requirement", "review", "versions")),
}
ONLY_SENSOR_FAILURES = {"scenario.trial", "scenario.judge_agreement", "scenario.escalation"}


def check_names():
    """The names that the source spells out, and those that it puts together."""
    names = {f"{family}.{name}" for family in ("audit", "fuzz") for name in KINDS_BY_CHECK}
    names |= {f"health.{stage}" for stage in (*STAGES, "call")} | {"policy.never_applies"}
    for file in SOURCE.rglob("*.py"):
        if "Check" in (text := file.read_text()) or "NAME = " in text:
            names.update(re.findall(rf'"((?:{FAMILIES})\.(?!json|html|toml|yaml)[a-z_]+)"', text))
        if file.is_relative_to(SOURCE / "scenario"):
            names.update(
                f"scenario.{name}" for name in re.findall(r'(?:\b_check|_run_check|CheckVerdict)\("(\w+)"', text)
            )
    built_in = ast.parse((SOURCE / "scenario/builtin_checks.py").read_text())
    for node in ast.walk(built_in):
        match node:
            case ast.Tuple([ast.Constant(str(name)), ast.Name(function)]) if function.startswith("_check_"):
                names.add(f"scenario.{name}")
    return names


def test_every_check_has_advice_for_its_errors_and_its_failed_sensors():
    names = check_names()
    assert {"audit.injection", "contract.tools", "protocol.framing", "scenario.cancel", "scenario.sweep"} < names
    can_fail = names - NEVER_WORSE_THAN_A_NOTE - ONLY_SENSOR_FAILURES
    assert [name for name in sorted(can_fail) if not advice_for(Check(name).finding(Severity.ERROR, ""))] == []
    assert [name for name in sorted(names) if not advice_for(Check(name).sensor_failed(""))] == []


def test_advice_names_only_commands_and_options_that_exist():
    commands = set(re.findall(r"`toolvet ([^`]+)`", (SOURCE / "report/advice.toml").read_text()))
    assert len(commands) > 10
    for line in commands:
        command = cli.main
        for word in shlex.split(line):
            if word.startswith("--"):
                assert any(word in option.opts for option in command.params), line
            elif isinstance(command, click.Group):
                command = command.get_command(click.Context(command), word)
                assert command, line


@pytest.mark.parametrize("format", ["html", "markdown", "junit", "sarif", "json"])
def test_every_format_carries_it(format):
    assert "Otherwise go back to the locked release." in render(format, drifted())


def test_what_needs_no_action_gets_none():
    error = Check("contract.tools").finding(Severity.ERROR, "It is gone.")
    for result in (replace(error, severity=Severity.NOTE), replace(error, accepted="known")):
        assert advice_for(result) is None
    results = json.loads(render("json", drifted()))["results"]
    assert {each["advice"] for each in results if each["state"] == "no_finding_observed"} == {None}
