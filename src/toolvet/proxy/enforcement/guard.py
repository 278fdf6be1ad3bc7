"""Connect the policy to the proxy."""

from typing import TYPE_CHECKING

from toolvet.config import Config
from toolvet.core.wire import Json
from toolvet.proxy.enforcement import bearer
from toolvet.proxy.enforcement.shared_enforcement import SharedEnforcement
from toolvet.proxy.enforcement.stages import build_stages
from toolvet.proxy.guard import Guard, SessionInfo, Stages
from toolvet.proxy.policy import confinement
from toolvet.proxy.policy.call import LOCAL_IDENTITY
from toolvet.proxy.policy.identities import ExpiredTokenError, InvalidTokenError
from toolvet.proxy.policy.key_sets import KeysUnavailableError
from toolvet.proxy.policy.state.tokens import TOKEN_PREFIX, IssuedTokens
from toolvet.proxy.serve import Caller, RequestRefused
from toolvet.servers.opening import OpenOptions

if TYPE_CHECKING:
    from aiohttp.web import Request, RouteDef


class PolicyGuard(Guard):
    """Identifies callers, chooses how each server is started, and gives each session its enforcement stages."""

    def __init__(
        self, shared: SharedEnforcement, tokens: IssuedTokens, caller: Caller | None, base: Guard | None = None
    ) -> None:
        """`base` enforces the base policy during a dry run, which itself enforces nothing."""
        super().__init__(caller)
        self._shared = shared
        self._tokens = tokens
        self._base = base or Guard()
        self._has_authenticated = False

    @property
    def authenticates(self) -> bool:
        """Whether callers need a token. Once true it stays true, or an edit could open a public proxy to everyone."""
        self._has_authenticated = self._has_authenticated or bool(self._shared.jwt) or self._tokens.ever_issued()
        return self._has_authenticated

    async def identify(self, request: "Request") -> Caller:
        await self._shared.reload_if_edited()
        return await self._check_token(request) if self.authenticates else self.caller

    async def describe_resource(self, request: "Request", path: str) -> Json | None:
        await self._shared.reload_if_edited()
        return bearer.resource_metadata(self._shared.jwt, request, path) if self._shared.jwt else None

    async def _identify_approver(self, request: "Request") -> Caller:
        """An approver always needs a token, even where callers need none."""
        await self._shared.reload_if_edited()
        return await self._check_token(request)

    async def _check_token(self, request: "Request") -> Caller:
        secret, jwt = bearer.parse_bearer_token(request.headers.get("Authorization")), self._shared.jwt
        if secret.startswith(TOKEN_PREFIX):
            if (token := self._tokens.check(secret)) and not token.control:
                return Caller(token.identity, token.task)
        elif secret and jwt:
            try:
                verified = await jwt.verify(secret, bearer.resource_path(request))
            except KeysUnavailableError:  # A 401 would make the host throw away a token that may be good.
                raise RequestRefused(503, "the issuer's keys could not be fetched", {"Retry-After": "5"}) from None
            except InvalidTokenError as error:
                if not isinstance(error, ExpiredTokenError):  # Hosts hide the reply, so the operator must be told.
                    self._shared.emit_notice_once("token_refused", f"a token was refused, because {error}.")
                raise bearer.unauthorized(secret, bearer.login_parameters(jwt, request), str(error)) from None
            if not all(scope in verified.scopes for scope in jwt.scopes):
                raise bearer.insufficient_scope(bearer.login_parameters(jwt, request))
            return Caller(verified.identity, claims=verified.claims)
        raise bearer.unauthorized(secret, bearer.login_parameters(jwt, request) if jwt else None)

    def serving_options(self, config: Config, server: str, caller: Caller) -> tuple[Config, OpenOptions]:
        shared, identity = self._shared, caller.identity or LOCAL_IDENTITY
        options = confinement.serving_options(
            shared.engine,
            server,
            identity,
            shared.workspace,
            shared.edits,
            shared.emit_notice,
            shared.trace,
            shared.mode.is_dry_run,
        )
        if not (options.approved and options.approved.oversight):
            shared.started_unchecked.add(server)
        return shared.engine.policy.config, options

    def changes_launch(self, session: SessionInfo) -> bool:
        """Whether the policy starts this session's server differently: confined, or with another credential."""
        shared, identity = self._shared, session.caller.identity or LOCAL_IDENTITY
        approval = shared.state.dossier_approvals.get(session.server)
        return bool(approval or shared.engine.policy.variant_of(session.server, identity))

    def stages(self, link: SessionInfo) -> Stages:
        own, base = build_stages(self._shared, link), self._base.stages(link)
        return Stages([*own.to_server, *base.to_server], [*base.to_client, *own.to_client])

    def routes(self) -> "list[RouteDef]":
        from toolvet.proxy.enforcement.approver_routes import ApproverRoutes
        from toolvet.proxy.enforcement.control import ControlRoutes

        control = ControlRoutes(self._shared.state, self._tokens, self._shared.trace.masker)
        return [*control.routes(), *ApproverRoutes(self._shared, self._identify_approver).routes()]
