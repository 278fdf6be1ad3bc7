"""The parts of authorization that need no network."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from joserfc import jwk, jwt
from yarl import URL

from toolvet.servers.transport.oauth.credentials import AuthRefusal, CredentialsError
from toolvet.servers.transport.oauth.fetch import check_auth_url
from toolvet.servers.transport.oauth.tokens import AccessToken

REMOTE, LOCAL = URL("https://mcp.example.com/mcp"), URL("http://localhost:8000/mcp")


@pytest.mark.parametrize(
    ("header", "parsed"),
    [
        ("", AuthRefusal(401)),
        ('Bearer scope="a b", resource_metadata="https://x/m"', AuthRefusal(401, None, ("a", "b"), "https://x/m")),
        ("bearer ERROR=invalid_token,scope = a", AuthRefusal(401, "invalid_token", ("a",))),
        ('Basic realm="Bearer scope=x", scope="y", Bearer scope="z", DPoP scope="w"', AuthRefusal(401, None, ("z",))),
        (r'Bearer error_description="say \"hi\", scope=x", error="e"', AuthRefusal(401, "e")),
    ],
)
def test_only_the_bearer_challenge_is_read(header, parsed):
    assert AuthRefusal.parse(401, header) == parsed


@given(st.text())
def test_a_quoted_parameter_survives_whatever_it_holds(text):
    quoted = text.replace("\\", "\\\\").replace('"', '\\"')
    assert AuthRefusal.parse(401, f'Bearer error="{quoted}", scope=a') == AuthRefusal(401, text, ("a",))


@given(st.integers(1, 10**9), st.sampled_from([int, float, str]))
def test_a_token_is_due_for_renewal_in_the_second_half_of_its_lifetime(lifetime_s, spelled):
    token = AccessToken.from_response("fake", spelled(lifetime_s), now=1000)
    assert 1000 + lifetime_s / 2 < token.renew_at < token.expires_at == 1000 + lifetime_s


@pytest.mark.parametrize("expires_in", [None, 0, -5, "soon", "inf", True, [], {}])
def test_a_token_with_no_usable_lifetime_is_used_until_it_is_refused(expires_in):
    assert not AccessToken.from_response("a.b.c", expires_in, now=1000).needs_renewal(10**12)


def test_a_jwt_expires_at_its_exp_claim():
    value = jwt.encode({"alg": "HS256"}, {"exp": 5000}, jwk.OctKey.generate_key())
    assert AccessToken.from_response(value, None, now=1000).expires_at == 5000


@pytest.mark.parametrize(
    ("address", "server", "configured"),
    [
        ("https://auth.example.net/token", REMOTE, []),
        ("http://127.0.0.1:9000/token", LOCAL, []),
        ("http://issuer.example:8080/token", REMOTE, ["http://issuer.example:8080/realm"]),
    ],
)
def test_addresses_that_authorization_may_go_through(address, server, configured):
    assert check_auth_url(address, server, configured) == URL(address)


@pytest.mark.parametrize(
    "address",
    [
        "http://auth.example.net/token",
        "https://localhost/token",
        "https://[::1]/token",
        "https://192.0.2.1/token",
        "https://2130706433/token",
        "file:///token",
        "/token",
        "https://[",
        None,
    ],
)
def test_addresses_that_a_remote_server_cannot_steer_authorization_to(address):
    with pytest.raises(CredentialsError, match="not a public https address"):
        check_auth_url(address, REMOTE)
