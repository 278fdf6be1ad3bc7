"""A report's typed sections, and the JSON values that they become."""

import json

import pytest
from msgspec.structs import replace

from tests.report.samples import audited
from tests.support import write_config
from toolvet import Report, config
from toolvet.audit.dossier import AuditReport, Effect
from toolvet.core.results import plain_report
from toolvet.report import render
from toolvet.report.publish import finalize_report


def with_secret(folder, secret):
    return config.load(write_config(folder, servers={"cases": {"command": "absent", "env": {"API_TOKEN": secret}}}))


def test_the_public_sections_are_the_values_of_the_json_document():
    public, document = plain_report(audited()), json.loads(render("json", audited()))
    assert type(public) is Report
    assert public.sections == {"observed": document["observed"], "audits": []}
    assert public.sections["observed"][0]["effects"] == ["write"]
    assert json.loads(render("json", public)) == document


@pytest.mark.parametrize("format", ["json", "markdown", "html"])
def test_a_secret_in_a_typed_section_is_masked(tmp_path, format):
    report = finalize_report(audited("export-hunter2hunter2"), with_secret(tmp_path, "hunter2hunter2"))
    assert isinstance(report, AuditReport) and report.observed[0].tool.startswith("export-[secret:")
    assert "hunter2" not in render(format, report)


@pytest.mark.parametrize("secret", ["secret_read", "exercised", "no_finding_observed"])
def test_a_secret_that_is_one_of_the_formats_own_words_leaves_the_report_whole(tmp_path, secret):
    report = audited()
    report.observed[0] = replace(report.observed[0], effects=(Effect.SECRET_READ,))
    masked = finalize_report(report, with_secret(tmp_path, secret))
    assert masked.observed == report.observed
    assert [result.state for result in masked.results] == [result.state for result in report.results]
