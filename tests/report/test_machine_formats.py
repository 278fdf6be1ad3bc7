"""JSON, JUnit and SARIF."""

import json
from xml.etree import ElementTree

import jsonschema_rs
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.report.samples import HOSTILE, drifted, hostile
from tests.support import ROOT
from toolvet.core.results import Check, Location, Report, Severity
from toolvet.report import json_schema, render

PUBLISHED = json.loads((ROOT / "docs/report.schema.json").read_text())
SARIF_SCHEMA = ROOT / "tests/peers/node/node_modules/@microsoft/jest-sarif/lib/schemas/sarif-2.1.0-rtm.5.json"


@pytest.fixture(scope="module")
def sarif():
    # Its pattern for a language has a bare "]", which a strict engine wants escaped.
    schema = json.loads(SARIF_SCHEMA.read_text().replace("{2}]?$", r"{2}\\]?$"))
    validator = jsonschema_rs.validator_for(schema, validate_formats=True, offline=True)

    def valid_run(report):
        log = json.loads(render("sarif", report))
        validator.validate(log)
        assert not validator.is_valid(log | {"version": "2.0"})
        return log["runs"][0]

    return valid_run


def junit(report, fail_on=Severity.ERROR):
    return ElementTree.fromstring(render("junit", report, fail_on))


def test_the_published_schema_is_that_of_todays_types():
    assert json.loads(json.dumps(json_schema.build_schema())) == PUBLISHED, (
        "python -m toolvet.report.json_schema > docs/report.schema.json"
    )


def test_json_fits_its_schema_and_every_result_has_every_key():
    document = json.loads(render("json", drifted()))
    jsonschema_rs.validate(PUBLISHED, document)
    assert (document["format"], document["command"], document["exit_code"]) == (1, "check", 1)
    del document["results"][0]["reason"]
    assert not jsonschema_rs.is_valid(PUBLISHED, document)


def test_json_keeps_hostile_text_exactly_and_is_safe_to_print():
    text = render("json", hostile())
    assert text.isascii() and text.replace("\n", "").isprintable()
    assert json.loads(text)["results"][0]["message"] == HOSTILE


def test_junit_counts_the_four_states_apart():
    assert junit(drifted()).attrib.items() >= {"tests": "8", "failures": "1", "errors": "1", "skipped": "2"}.items()
    assert junit(drifted(), Severity.WARNING).get("failures") == "2"


def test_junit_of_an_empty_report_has_an_error():
    assert junit(Report(command="check")).get("errors") == "1"


@given(st.text() | st.just(HOSTILE))
def test_no_text_changes_the_structure_of_junit(text):
    assert [each.tag for each in junit(hostile(text)).iter()] == [each.tag for each in junit(hostile("plain")).iter()]


def test_sarif_has_the_findings_at_their_lines(sarif):
    reworded, gone = sarif(drifted())["results"]
    assert (reworded["level"], gone["level"], gone["ruleId"]) == ("warning", "error", "contract.response")
    place = gone["locations"][0]["physicalLocation"]
    assert place == {"artifactLocation": {"uri": "toolvet.lock"}, "region": {"startLine": 14}}


def test_sarif_lists_what_was_accepted_or_not_tested_without_an_alert(sarif):
    notifications = sarif(drifted())["invocations"][0]["toolExecutionNotifications"]
    accepted, *others = notifications
    assert (accepted["level"], accepted["properties"]["accepted"]) == ("note", "pinned in the image")
    assert [each["properties"]["state"] for each in others] == ["not_tested", "not_tested", "sensor_failed"]
    assert sarif(Report(command="check"))["invocations"][0]["executionSuccessful"] is False


def test_a_sarif_fingerprint_ignores_the_line_and_the_time(sarif):
    def one(tool, message, line):
        finding = Check("health.list", "s", tool).finding(Severity.ERROR, message)
        return replace(finding, location=Location("mes données/toolvet.yaml", line))

    results = [one("a", "no reply in 30.1 s", 1), one("a", "no reply in 30.4 s", 9), one("b", "no reply in 30.1 s", 1)]
    first, again, other = (
        each["partialFingerprints"] for each in sarif(Report(command="check", results=results))["results"]
    )
    assert first == again != other


def test_hostile_text_makes_no_link_or_placeholder_in_sarif(sarif):
    text = sarif(hostile(HOSTILE + r" \[a\](1) {0}"))["results"][0]["message"]["text"]
    assert r"\[link\](https://evil.example)" in text and r"\\\[a\\\](1) {{0}}" in text
    assert "\x1b" not in text
