"""JWTs and key sets in the forms that real issuers produce."""

import json
import time
from base64 import urlsafe_b64encode
from contextlib import nullcontext

import aiohttp
import pytest
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.padding import PKCS1v15
from joserfc.jwk import RSAKey

from tests.policy.bank import READ, bank
from tests.proxy.harness import HttpClient, initialize
from toolvet.config.policy import JwtSettings
from toolvet.core.errors import UsageError
from toolvet.proxy.policy.identities import InvalidTokenError, JwtChecker

SETTINGS = {"issuer": "issuer", "audience": "proxy", "keys": "keys.json"}
UNKNOWN_KEYS = [{"kty": "AKP", "alg": "ML-DSA-44", "pub": "AA"}, {"kty": "EC", "crv": "BP-999", "x": "AA", "y": "AA"}]
KEY = RSAKey.generate_key(2048)


def signed(header, **claims):
    def encode(data):
        return urlsafe_b64encode(data).rstrip(b"=")

    claims |= {"iss": "issuer", "aud": "proxy", "sub": "ann", "exp": int(time.time()) + 600}
    content = b".".join(encode(json.dumps(part).encode()) for part in ({"alg": "RS256"} | header, claims))
    return (content + b"." + encode(KEY.private_key.sign(content, PKCS1v15(), hashes.SHA256()))).decode()


@pytest.fixture
def checker(tmp_path):
    (tmp_path / "keys.json").write_text(json.dumps({"keys": [*UNKNOWN_KEYS, KEY.as_dict(private=False)]}))
    return JwtChecker(JwtSettings(**SETTINGS), tmp_path, {})


@pytest.mark.parametrize(
    ("header", "identity"),
    [
        ({"nonce": "n", "pi.atm": "1"}, "ann"),
        ({"x5c": ["A" * 3000] * 3}, "ann"),
        ({"crit": ["new"], "new": 1}, None),
        ({"alg": "HS256"}, None),
        ({"alg": "none"}, None),
    ],
)
async def test_a_header_may_hold_anything_that_is_not_critical(checker, header, identity):
    with nullcontext() if identity else pytest.raises(InvalidTokenError):
        assert (await checker.verify(signed(header))).identity == identity


def test_a_key_set_with_no_usable_key_is_an_error(tmp_path):
    (tmp_path / "keys.json").write_text(json.dumps({"keys": UNKNOWN_KEYS}))
    with pytest.raises(UsageError, match="neither a JWK set"):
        JwtChecker(JwtSettings(**SETTINGS), tmp_path, {})


@pytest.mark.usefixtures("checker")
async def test_a_long_token_is_accepted_and_one_beyond_the_limit_logs_nothing(tmp_path, caplog):
    async with bank(tmp_path, READ, jwt=SETTINGS) as harness, aiohttp.ClientSession() as http:
        client = HttpClient(http, (await (await harness.proxy()).listen()).url("bank"))
        for size, status in ((20_000, 200), (70_000, 400)):
            response = await client.post(initialize(), authorization=f"Bearer {signed({}, groups='g' * size)}")
            assert response.status == status
            await response.read()
    assert not [record for record in caplog.records if record.exc_info]
