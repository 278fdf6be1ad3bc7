"""Connect the policy to the proxy."""

from functools import partial
from typing import TYPE_CHECKING

from toolvet import process
from toolvet.config import Target
from toolvet.policy import confinement
from toolvet.policy.call import LOCAL
from toolvet.policy.state.tokens import PREFIX, Tokens
from toolvet.proxy.enforcement.backchannel import Backchannel
from toolvet.proxy.enforcement.bearer import bearer, unauthorized
from toolvet.proxy.enforcement.carry import Carrier
from toolvet.proxy.enforcement.decide import Decider
from toolvet.proxy.enforcement.desk import Desk
from toolvet.proxy.enforcement.gate import Gate
from toolvet.proxy.enforcement.listing import Listing
from toolvet.proxy.enforcement.lists import Lists
from toolvet.proxy.enforcement.office import Office
from toolvet.proxy.guard import Guard, Link, Stages
from toolvet.transport.serve import Caller

if TYPE_CHECKING:
    from aiohttp.web import RouteDef


class PolicyGuard(Guard):
    """Identifies callers, chooses how each server is started, and gives each session its enforcement stages."""

    def __init__(self, office: Office, tokens: Tokens, caller: Caller | None) -> None:
        super().__init__(caller)
        self._office = office
        self._tokens = tokens
        self._has_authenticated = False

    @property
    def authenticates(self) -> bool:
        """Whether callers need a token. Once true it stays true, or an edit could open a public proxy to everyone."""
        self._has_authenticated = self._has_authenticated or bool(self._office.jwt) or self._tokens.ever_issued()
        return self._has_authenticated

    async def identify(self, authorization: str | None) -> Caller:
        await self._office.keep_current()
        if not self.authenticates:
            return self.caller
        secret = bearer(authorization)
        if secret.startswith(PREFIX):
            if (token := self._tokens.check(secret)) and not token.control:
                return Caller(token.identity, token.task)
        elif secret and self._office.jwt and (identity := self._office.jwt.identity(secret)):
            return Caller(identity)
        raise unauthorized(secret)

    async def reach(self, target: Target, caller: Caller) -> tuple[Target, process.Launcher]:
        office = self._office
        tell = partial(office.notice, "egress_refused")
        return confinement.reach(office.judge, target.name, caller.identity or LOCAL, office.workspace, tell)

    def stages(self, link: Link) -> Stages:
        desk = Desk(self._office, link)
        listing = Listing(desk)
        decider = Decider(desk, listing)
        gate = Gate(desk, Carrier(desk, decider), Lists(desk, listing))
        return Stages([gate], [Backchannel(desk, decider, listing)])

    def routes(self) -> "list[RouteDef]":
        from toolvet.proxy.enforcement.control import Control

        return Control(self._office.state, self._tokens).routes()
