"""Every format says the same of a run, and a run's files can be damaged or edited between uses."""

import io

import pytest
from msgspec.structs import replace

from tests.scenario.project import CLOSE, DONE, run, script
from toolvet.core.errors import UsageError
from toolvet.report import render
from toolvet.report.run_text import print_run_section
from toolvet.report.screen import Screen
from toolvet.scenario.invariants.python import load_function
from toolvet.scenario.model import Rate
from toolvet.scenario.ratings import read_ratings


def printed(report):
    print_run_section(Screen(file := io.StringIO()), report)
    return file.getvalue()


async def test_the_terminal_and_the_html_agree_on_a_sweep_and_on_a_share(tmp_path):
    report = (await run(tmp_path, script(CLOSE, DONE), sweep={"rates": [1], "stresses": ["huge"]})).report
    [summary] = report.scenarios
    plain = replace(
        summary.plain,
        trials=250,
        rates=dict.fromkeys(summary.plain.rates, Rate(0.996, 0.978, 0.9993)),
        pass_k={1: 0.996},
    )
    for rate, faults, graceful, shown in [
        (0, 0, True, "✓ graceful"),
        (0.5, 0, True, "? no fault injected"),
        (0.5, 1, False, "✖ not graceful"),
    ]:
        step = replace(summary.sweep[0], rate=rate, faults=faults, graceful=graceful)
        report.scenarios = [replace(summary, sweep=[step], plain=plain)]
        assert shown in render("html", report) and f"{shown[0]} 1/1" in printed(report)
    assert ">99% (98% to >99%)" in printed(report) and "100%" not in printed(report)


@pytest.mark.parametrize("content", [b"", b'{"by_quality": [', b'{"by_quality": 7}', b'{"model": "\xff"}'])
def test_damaged_ratings_get_a_message(tmp_path, content):
    (tmp_path / "ratings.json").write_bytes(content)
    with pytest.raises(UsageError, match=r"ratings\.json is damaged.*Delete it"):
        read_ratings(tmp_path)


def test_a_python_invariant_is_loaded_again_only_after_an_edit(tmp_path):
    (file := tmp_path / "checks.py").write_text("def rule(t): return 1")
    assert load_function("checks.py:rule", tmp_path) is load_function("checks.py:rule", tmp_path)
    file.write_text("def rule(t): return 2")
    assert load_function("checks.py:rule", tmp_path)(None) == 2
