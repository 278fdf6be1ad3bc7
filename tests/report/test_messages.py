"""Small messages say exactly what is so, and what to do."""

from io import StringIO

from tests.support import toolvet, write_config
from toolvet.proxy.policy.handover import HandOver
from toolvet.report.policy_text import print_hand_over
from toolvet.report.screen import Screen


def test_a_hand_over_shows_every_digit_of_what_was_spent():
    writes = {outcome: [] for outcome in ("confirmed", "prepared", "not_sent", "unknown", "failed")}
    spent = {"calls": 1, "result_tokens": 1_234_567, "refunds": 12_345.67}
    task = HandOver(task="t", identity="local", request=None, state="active", reason=None, spent=spent, **writes)
    print_hand_over(Screen(shown := StringIO()), task)
    assert "calls: 1, result_tokens: 1,234,567, refunds: 12,345.67" in shown.getvalue()


def test_comparing_before_any_run_says_how_to_make_one(tmp_path):
    write_config(tmp_path)
    ran = toolvet("compare", "previous", "latest", cwd=tmp_path)
    assert ran.code == 2 and "It holds 0 runs, and each `toolvet run` adds one." in ran.err
