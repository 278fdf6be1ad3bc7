"""The authlib authorization server, made to issue JWTs, to publish its keys, and to rotate them."""

import secrets
import time
from contextlib import contextmanager

from flask import request
from joserfc import jwt
from joserfc.jwk import ECKey

from tests.support.authorization import Issuer, serving


class JwtIssuer(Issuer):
    def __init__(self):
        super().__init__()
        self.keys, self.fetches, self.is_down, self.groups = [], 0, False, ["payers"]
        self.rotate()
        self.app.get("/keys")(self._key_set)
        self.register_token_generator("default", self._generate)

    @property
    def settings(self):
        return {"issuer": self.url, "audience": "gateway", "keys": f"{self.url}/keys"}

    def rotate(self, keep=2):
        """Sign with a new key at once, without publishing it beforehand, and withdraw all but the last few."""
        self.keys = [*self.keys, ECKey.generate_key("P-256", {"kid": secrets.token_hex(4)})][-keep:]

    def sign(self, subject, key=None, **claims):
        key = key or self.keys[-1]
        usual = {"iss": self.url, "aud": "gateway", "sub": subject, "exp": int(time.time()) + 600}
        return jwt.encode({"alg": "ES256", "kid": key.kid}, usual | {"jti": secrets.token_hex(4)} | claims, key)

    def _generate(self, scope=None, **_):
        token = self.sign("ann", aud=request.form["resource"], scope=scope, groups=self.groups, email="a@example.com")
        return {"token_type": "Bearer", "access_token": token, "scope": scope, "refresh_token": secrets.token_hex(16)}

    def _key_set(self):
        self.fetches += 1
        return ("", 503) if self.is_down else {"keys": [key.as_dict(private=False) for key in self.keys]}


@contextmanager
def jwt_issuer():
    issuer = JwtIssuer()
    with serving(issuer.app) as issuer.url:
        yield issuer
