import json
from base64 import b32encode, b64encode, encodebytes, urlsafe_b64encode
from html import escape
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolvet.config.secrets import find_in_text
from toolvet.core.secrets.encodings import ValueFinder
from toolvet.core.trace import PLACEHOLDER, Masker
from toolvet.proxy.stderr import StderrRelay

SECRET = "fake S3cret/Value+42&more?>"
ENCODINGS = {
    "quote": quote,
    "quote_plus": quote_plus,
    "quoted twice": lambda text: quote(quote(text, safe=""), safe=""),
    "every byte quoted": lambda text: "".join(f"%{byte:02x}" for byte in text.encode()),
    "base64": lambda text: b64encode(text.encode()).decode(),
    "base64url": lambda text: urlsafe_b64encode(text.encode()).decode(),
    "base64 in lines": lambda text: encodebytes(text.encode()).decode(),
    "quoted base64": lambda text: quote(b64encode(text.encode()), safe=""),
    "base32": lambda text: b32encode(text.encode()).decode(),
    "hex": lambda text: text.encode().hex().upper(),
    "reversed": lambda text: text[::-1],
    "html": escape,
    "escaped json": lambda text: json.dumps(text).replace("/", "\\/").replace("&", "\\u0026"),
}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_secrets_and_decoys_are_found_in_each_encoding_at_each_offset(encoding):
    masker, decoys = Masker([SECRET]), ValueFinder([SECRET.encode()], loose=True)
    for offset in range(60):
        text = ENCODINGS[encoding]("u" * offset + SECRET + "\n")
        masked = masker.text(f"<{text}>")
        assert len(PLACEHOLDER.findall(masked)) == 1 and masked[0] + masked[-1] == "<>", (offset, masked)
        assert masker.holds_secret({"note": text}) and decoys.find(text.encode())
        assert not masker.holds_secret({"note": ENCODINGS[encoding]("u" * offset + "nothing to be seen here")})


@given(*[st.text("a%20\n\\/u", max_size=12)] * 2, st.sets(st.sampled_from(SECRET)))
def test_only_the_secret_is_replaced_whatever_is_encoded_around_it(before, after, safe):
    masked = Masker([SECRET]).text(f"{before} {quote(SECRET, safe=''.join(safe))} {after}")
    assert PLACEHOLDER.sub("*", masked) == f"{before} * {after}"


def test_a_short_password_is_not_found_in_text_that_only_resembles_it():
    assert Masker(["live", "password"]).text("evil PASSWORD pass word 100%") == "evil PASSWORD pass word 100%"


@pytest.mark.parametrize(
    "token", [f"npm_{'fake1' * 7}", f"sk_{'fake1' * 5}", f"xoxe-{'fake' * 5}", f"ghp_{'fake' * 5}"]
)
def test_the_configuration_and_the_trace_know_the_same_token_forms(token):
    assert token in find_in_text(f"--with {token}") and token not in Masker().text(f"--with {token}")


def test_a_private_key_in_a_log_is_masked_wherever_the_reads_end(capsys):
    log = b"start\n-----BEGIN PRIVATE KEY-----\nfakeAAAA\nfakeBBBB\n-----END PRIVATE KEY-----\nready\n"
    for cut in range(len(log)):
        relay = StderrRelay(Masker())
        relay(log[:cut])
        relay(log[cut:])
        assert PLACEHOLDER.sub("*", capsys.readouterr().err) == "start\n*\nready\n"


def test_each_line_of_a_configured_key_is_masked_by_itself():
    assert "fake" not in Masker([f"{'fakeA' * 5}\n{'fakeB' * 5}"]).text(f"12:00 INFO {'fakeB' * 5}")
