"""An authorization server built on authlib, and an MCP server that takes its tokens. Each has a loopback port.

Refresh tokens are single-use, and using one twice revokes every token, as careful issuers do.
"""

import logging
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field

from authlib.integrations.flask_oauth2 import AuthorizationServer
from authlib.oauth2 import OAuth2Error, rfc6749, rfc7523, rfc7591, rfc7636
from flask import Flask, request
from werkzeug.serving import make_server

SECRET = "fake-secret-4-the-nightly-run"
METHODS = ["client_secret_basic", "client_secret_post", "none"]


@dataclass
class Client(rfc6749.ClientMixin):
    client_id: str
    secret: str | None = None
    methods: tuple = ("client_secret_basic",)
    redirects: tuple = ()
    key: object = None

    def get_client_id(self):
        return self.client_id

    def get_allowed_scope(self, scope):
        return scope or ""

    def get_jwks(self):
        return self.key

    def check_redirect_uri(self, redirect_uri):
        return redirect_uri in self.redirects

    def check_client_secret(self, client_secret):
        return client_secret == self.secret

    def check_endpoint_auth_method(self, method, endpoint):
        return method in self.methods

    def check_response_type(self, response_type):
        return response_type == "code"

    def check_grant_type(self, grant_type):
        return True


@dataclass
class Issued(rfc6749.TokenMixin, rfc6749.AuthorizationCodeMixin):
    """A code, or a pair of tokens."""

    client: Client
    scope: str
    resource: str | None
    expires_at: float = 0
    spent: bool = False
    redirect_uri: str | None = None
    code_challenge: str | None = None
    code_challenge_method: str | None = None

    def check_client(self, client):
        return client is self.client

    def get_scope(self):
        return self.scope

    def get_redirect_uri(self):
        return self.redirect_uri

    def is_refresh_token_active(self):
        return not self.spent


class CodeGrant(rfc6749.AuthorizationCodeGrant):
    TOKEN_ENDPOINT_AUTH_METHODS = METHODS

    def save_authorization_code(self, code, request):
        asked = request.payload.data
        proof = {key: asked.get(key) for key in ("redirect_uri", "code_challenge", "code_challenge_method")}
        self.server.codes[code] = Issued(request.client, asked.get("scope", ""), asked.get("resource"), **proof)

    def query_authorization_code(self, code, client):
        return self.server.codes.pop(code, None)

    def delete_authorization_code(self, authorization_code):
        authorization_code.spent = True

    def authenticate_user(self, authorization_code):
        return "user"


class RefreshGrant(rfc6749.RefreshTokenGrant):
    TOKEN_ENDPOINT_AUTH_METHODS = METHODS
    INCLUDE_NEW_REFRESH_TOKEN = True

    def authenticate_refresh_token(self, refresh_token):
        issued = self.server.refresh_tokens.get(refresh_token)
        if issued and issued.spent:
            self.server.revoke_everything()
            return None
        return issued

    def authenticate_user(self, refresh_token):
        return "user"

    def revoke_old_credential(self, refresh_token):
        refresh_token.spent = True


class MachineGrant(rfc6749.ClientCredentialsGrant):
    TOKEN_ENDPOINT_AUTH_METHODS = ["client_secret_basic", "client_secret_post", "client_assertion_jwt"]


class SignedAssertion(rfc7523.JWTBearerClientAssertion):
    ALGORITHMS = ["RS256", "ES256", "ES384", "Ed25519"]

    def __init__(self, issuer):
        super().__init__()
        self.issuer, self.seen = issuer, set()

    def get_audiences(self):
        return [self.issuer.url]

    def validate_jti(self, claims, jti):
        fresh = jti not in self.seen
        self.seen.add(jti)
        return fresh


class Registration(rfc7591.ClientRegistrationEndpoint):
    def authenticate_token(self, request):
        return True

    def get_server_metadata(self):
        return self.server.metadata()

    def save_client(self, client_info, client_metadata, request):
        methods, redirects = [client_metadata["token_endpoint_auth_method"]], client_metadata["redirect_uris"]
        return self.server.add(Client(client_info["client_id"], client_info.get("client_secret"), methods, redirects))


class Issuer(AuthorizationServer):
    def __init__(self):
        self.app = Flask("issuer")
        self.app.config["OAUTH2_REFRESH_TOKEN_GENERATOR"] = True
        self.clients, self.codes, self.access_tokens, self.refresh_tokens = {}, {}, {}, {}
        self.url, self.lifetime_s, self.user, self.overrides = "", 3600, "user", {}
        self.asked = []
        """The grant type of each token request."""
        self.outages = 0
        """This many token requests get a 503."""
        self.may_answer = threading.Event()
        """While it is clear, tokens are issued and the answers held back."""
        self.may_answer.set()
        super().__init__(self.app, self.clients.get, self._save)
        self.add(Client("nightly", SECRET))
        self.register_grant(CodeGrant, [rfc7636.CodeChallenge()])
        self.register_grant(RefreshGrant)
        self.register_grant(MachineGrant)
        self.register_client_auth_method("client_assertion_jwt", SignedAssertion(self))
        self.register_endpoint(Registration)
        self.app.get("/.well-known/oauth-authorization-server")(self.metadata)
        self.app.get("/authorize")(self._authorize)
        self.app.post("/token")(self._token)
        self.app.post("/register")(lambda: self.create_endpoint_response("client_registration"))

    def add(self, client):
        self.clients[client.client_id] = client
        return client

    def metadata(self):
        return {
            "issuer": self.url,
            "authorization_endpoint": f"{self.url}/authorize",
            "token_endpoint": f"{self.url}/token",
            "registration_endpoint": f"{self.url}/register",
            "code_challenge_methods_supported": ["S256"],
            "token_endpoint_auth_methods_supported": METHODS,
        } | self.overrides

    def mint(self, name, resource, lifetime_s=3600):
        self.access_tokens[name] = Issued(self.clients["nightly"], "read", resource, time.time() + lifetime_s)
        return name

    def expire_access_tokens(self):
        for issued in self.access_tokens.values():
            issued.expires_at = 0

    def revoke_everything(self):
        self.access_tokens.clear()
        self.refresh_tokens.clear()

    def _save(self, token, request):
        token["expires_in"] = self.lifetime_s
        # Its own clock is lenient, so that a slow machine cannot expire a token that a test counts on.
        issued = Issued(request.client, token.get("scope", ""), request.form.get("resource"), time.time() + 3600)
        self.access_tokens[token["access_token"]] = issued
        if "refresh_token" in token:
            self.refresh_tokens[token["refresh_token"]] = issued

    def _authorize(self):
        try:
            grant = self.get_consent_grant(end_user=self.user)
            return self.create_authorization_response(grant=grant, grant_user=self.user)
        except OAuth2Error as error:
            return self.handle_error_response(request, error)

    def _token(self):
        self.asked.append(request.form["grant_type"])
        if self.outages:
            self.outages -= 1
            return "", 503
        response = self.create_token_response()
        self.may_answer.wait(120)
        return response


@dataclass
class Resource:
    """Its tool `read` needs the scope "read", and its tool `write` the scope "write". Its list echoes the token."""

    issuer: Issuer
    url: str = ""
    overlooks: set = field(default_factory=set)
    """Flaws of a token that it lets pass: "missing", "unknown", "expired", "audience"."""
    refusal_status: int = 401
    api_key: str | None = None
    """An X-API-Key that lets a client in without a token."""
    seen: list = field(default_factory=list)
    """For each request: its message, its token, and its flaw if it was refused."""

    def __post_init__(self):
        self.app = Flask("resource")
        self.app.post("/mcp")(self._serve)
        self.app.get("/.well-known/oauth-protected-resource/mcp")(self._metadata)

    @property
    def refusals(self):
        """Of MCP requests. The ping that only asks for the challenge does not count."""
        return [flaw for message, _, flaw in self.seen if flaw and message["method"] != "ping"]

    @property
    def calls(self):
        return [each["params"]["name"] for each, _, flaw in self.seen if each["method"] == "tools/call" and not flaw]

    def _metadata(self):
        return {"resource": self.url, "authorization_servers": [self.issuer.url], "scopes_supported": ["read"]}

    def _flaw(self, token, scope):
        if self.api_key and request.headers.get("x-api-key") == self.api_key:
            return None
        if (issued := self.issuer.access_tokens.get(token)) is None:
            flaws = {"unknown" if token else "missing": True}
        else:
            flaws = {
                "expired": issued.expires_at < time.time(),
                "audience": issued.resource != self.url,
                "scope": scope not in issued.scope.split(),
            }
        return next((flaw for flaw, found in flaws.items() if found and flaw not in self.overlooks), None)

    def _serve(self):
        message, token = request.json, request.authorization and request.authorization.token
        scope = message.get("params", {}).get("name", "read")
        self.seen.append((message, token, flaw := self._flaw(token, scope)))
        if flaw == "scope":
            return "", 403, {"www-authenticate": f'Bearer error="insufficient_scope", scope="{scope}"'}
        if flaw:
            return "", self.refusal_status, {"www-authenticate": f'Bearer error="invalid_token", realm="{flaw}"'}
        results = {
            "server/discover": {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}},
            "tools/list": {"tools": [_tool("read"), _tool("write")], "_meta": {"example/caller": token}},
            "tools/call": {"content": [{"type": "text", "text": "done"}]},
        }
        hints = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
        return {"jsonrpc": "2.0", "id": message.get("id"), "result": results.get(message["method"], {}) | hints}


def _tool(name):
    return {"name": name, "description": f"Pretend to {name}.", "inputSchema": {"type": "object"}}


@contextmanager
def serving(app):
    """Gives the origin."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.port}"
    finally:
        server.shutdown()
        server.server_close()


@contextmanager
def protected_server():
    issuer = Issuer()
    resource = Resource(issuer)
    with serving(issuer.app) as issuer.url, serving(resource.app) as origin:
        resource.url = f"{origin}/mcp"
        try:
            yield resource
        finally:
            issuer.may_answer.set()
