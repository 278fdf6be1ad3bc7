import pytest

from toolvet.core.trace import Masker


@pytest.mark.parametrize(
    ("text", "is_secret"),
    [
        ("sk-1234-fix-login-redirect-loop", False),
        ("sk-88-Upgrade_login-v2-for-API", False),
        ("sk-abcdefghijklmnopqrst1234", True),
        ("sk-ant-api03-fAk3fAk3fAk3fAk3-fake", True),
        ("sk-lf-3f2a9c1e-77b4-4d0a-9e15-6c8b2d4f0a11", True),
    ],
)
def test_a_name_made_of_words_is_not_taken_for_a_key(text, is_secret):
    assert (text not in Masker().text(f"branch {text}.")) == is_secret
