"""The terminal and Markdown."""

import io

from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tests.report.samples import HOSTILE, audited, drifted, hostile
from toolvet.core.results import Check, Report, Severity
from toolvet.core.text import is_hidden
from toolvet.report import markdown, render, terminal

MARKUP = st.text("`*_~[]()<>!#|\\&@:-+=.1aw \n\t", max_size=20) | st.text(max_size=20) | st.just(HOSTILE)


def printed(report):
    file = io.StringIO()
    terminal.print_report(report, file=file)
    return file.getvalue()


def tokens(report):
    blocks = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(render("markdown", report))
    return [token for block in blocks for token in block.children or [block]]


def test_the_terminal_lists_results_by_severity_and_ends_with_the_verdict():
    text = printed(drifted())
    order = [
        "✖ error",
        "reproduce: toolvet call",
        "▲ warning",
        "≈ accepted",
        "! sensor failed",
        "Not tested",
        "✓ cases",
    ]
    assert sorted(order, key=text.index) == order
    assert text.endswith("Failed: 1 error, 1 warning, 1 accepted, 1 sensor failure, 2 not tested, 2 with no finding.\n")


def test_tools_with_the_same_result_share_an_entry():
    assert printed(drifted()).count("No probe calls it.") == 1
    assert "tools: update, delete" in printed(drifted())


def test_having_checked_nothing_is_incomplete():
    assert printed(Report(command="check")) == "Incomplete: nothing was checked.\n"


@given(MARKUP)
def test_no_text_controls_the_terminal_or_a_ci_log(text):
    for line in printed(hostile(text)).split("\n"):
        assert not any(map(is_hidden, line.replace("\t", "")))
        assert not line.lstrip().startswith("::")


def test_markdown_shows_drift_as_a_diff_and_the_untested():
    text = render("markdown", drifted())
    assert "- Export one case.\n+ Export every case.\n```" in text
    assert text.index("### Findings") < text.index("### Not tested") < text.index("Tools: update, delete")


def test_markdown_shows_declared_hints_beside_observed_effects():
    assert "| cases/export | read-only | overwrites |" in render("markdown", audited())


@given(MARKUP.filter(str.strip))
def test_no_text_changes_the_structure_of_markdown(text):
    def structure(report):
        return [token.type for token in tokens(report) if token.type not in ("text", "code_inline")]

    assert structure(hostile(text)) == structure(hostile("plain"))
    assert structure(audited(text)) == structure(audited("plain"))


def test_mentions_and_addresses_stay_in_code():
    report = hostile(
        "ask @everyone about #12, GH-7, www.evil.example, a@b.example, $x$ or https://evil.example :smile:"
    )
    outside_code = " ".join(token.content for token in tokens(report) if token.type == "text")
    assert "ask" in outside_code
    assert not any(live in outside_code for live in ("@", "#12", "GH-7", "evil", "$", ":smile:"))


def test_a_long_report_fits_a_comment_and_says_what_is_left_out():
    results = [Check("contract.tools", f"s{n}", "tool").finding(Severity.ERROR, f"{n} " * 200) for n in range(300)]
    text = render("markdown", Report(command="check", results=results))
    assert markdown.MAX_REPORT_CHARS - 2_000 < len(text) < 65_536
    assert "parts left out" in text
