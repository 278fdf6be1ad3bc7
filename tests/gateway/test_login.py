"""Hosts find the issuer and log in, the issuer's keys rotate, and rules read the token's claims."""

import asyncio
import json
from collections import Counter

import aiohttp
import httpx2
import mcp
import pytest
from joserfc.jwk import ECKey
from mcp.client.auth import OAuthClientProvider
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.auth import AuthorizationCodeResult, OAuthClientMetadata
from yarl import URL

from tests.policy.bank import ALLOW, READ, bank, ground, ledger, write
from tests.policy.peer import modern
from tests.proxy.harness import HttpClient, call, eventually, initialize, messages_of, serving
from tests.support import free_port, toolvet
from toolvet.config.policy import JwtSettings
from toolvet.core.errors import UsageError
from toolvet.core.trace import read
from toolvet.core.trace.policy_events import PolicyDecided
from toolvet.proxy.policy import key_sets
from toolvet.proxy.policy.identities import InvalidTokenError, JwtChecker

PAYERS = ALLOW | {"when": 'has(claims.groups) && "payers" in claims.groups'}


class Host:
    """What a host adds to the SDK's OAuth client: storage, and a browser whose user agrees."""

    tokens = client = returned = None

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens

    async def get_client_info(self):
        return self.client

    async def set_client_info(self, client):
        self.client = client

    async def browse(self, url):
        async with aiohttp.request("GET", url, allow_redirects=False) as response:
            self.returned = URL(response.headers["location"]).query

    async def callback(self):
        return AuthorizationCodeResult(code=self.returned["code"], state=self.returned["state"])


@pytest.mark.parametrize("era", ["legacy", "2026-07-28"])
async def test_the_official_client_logs_in_knowing_only_the_servers_url(tmp_path, issuer, era):
    port, host = free_port(), Host()
    settings = issuer.settings | {"public_url": f"http://127.0.0.1:{port}", "scopes": ["mcp"]}
    async with bank(tmp_path, PAYERS, jwt=settings) as harness:
        url = (await (await harness.proxy()).listen(port=port)).url("bank")
        about = OAuthClientMetadata(redirect_uris=["http://127.0.0.1/callback"], token_endpoint_auth_method="none")
        login = OAuthClientProvider(url, about, host, host.browse, host.callback)
        async with (
            httpx2.AsyncClient(auth=login, trust_env=False, timeout=60) as http,
            mcp.Client(streamable_http_client(url, http_client=http), mode=era) as client,
        ):
            assert not (await client.call_tool("pay", {"to": "bo"})).is_error
            issuer.groups, login.context.token_expiry_time = [], 1
            issuer.rotate(keep=1)
            assert (await client.call_tool("pay", {"to": "cy"})).is_error
        assert issuer.asked == ["authorization_code", "refresh_token"]
        assert harness.ledger == [["pay", {"to": "bo", "amount": 1}]]
        decisions = [each for each in harness.trace.events if isinstance(each, PolicyDecided)]
        assert [(each.identity, each.claims) for each in decisions] == [
            ("ann", {"groups": ["payers"]}),
            ("ann", {"groups": []}),
        ]


async def test_the_challenge_and_the_metadata_lead_to_the_issuer(tmp_path, issuer):
    async with (
        bank(tmp_path, READ, jwt=issuer.settings | {"scopes": ["mcp"]}) as harness,
        aiohttp.ClientSession() as http,
    ):
        listener = await (await harness.proxy()).listen()
        client, metadata = (
            HttpClient(http, listener.url("bank")),
            f"{listener.base_url}/.well-known/oauth-protected-resource",
        )
        where = f'resource_metadata="{metadata}/bank/mcp", scope="mcp"'
        for token, status, challenge in [
            ("", 401, f"Bearer {where}"),
            ("nonsense", 401, f'Bearer error="invalid_token", {where}'),
            (issuer.sign("ann", scope="mcp", aud=client.url), 401, f'Bearer error="invalid_token", {where}'),
            (issuer.sign("ann", scope="other"), 403, f'Bearer error="insufficient_scope", {where}'),
            (issuer.sign("ann", scp=["mcp"]), 200, None),
        ]:
            response = await client.post(initialize(), authorization=f"Bearer {token}")
            assert (response.status, response.headers.get("WWW-Authenticate")) == (status, challenge)
        assert await (await http.get(f"{metadata}/bank/mcp", headers={"X-Forwarded-Proto": "https"})).json() == {
            "resource": client.url.replace("http:", "https:"),
            "authorization_servers": [issuer.url],
            "bearer_methods_supported": ["header"],
            "scopes_supported": ["mcp"],
        }
        assert (await http.get(f"{metadata}/other/mcp")).status == 404


async def test_a_token_for_one_server_is_void_at_another(tmp_path, issuer):
    checker = JwtChecker(JwtSettings(**issuer.settings, public_url="https://mcp.example.com/"), tmp_path, {})
    token = issuer.sign("ann", aud="https://mcp.example.com/a/mcp")
    assert (await checker.verify(token, "/a/mcp")).identity == "ann"
    for path in ("/b/mcp", ""):
        with pytest.raises(InvalidTokenError, match="`aud`"):
            await checker.verify(token, path)
    with pytest.raises(UsageError, match="must be an https"):
        JwtChecker(JwtSettings(**issuer.settings | {"keys": "http://login.example.com/keys"}), tmp_path, {})


async def test_forged_tokens_share_their_fetches_and_an_outage_is_no_verdict(tmp_path, issuer):
    async with bank(tmp_path, READ, jwt=issuer.settings) as harness, aiohttp.ClientSession() as http:
        client = HttpClient(http, (await (await harness.proxy()).listen()).url("bank"))

        async def status(token):
            return (await client.post(modern("tools/call", name="balance"), authorization=f"Bearer {token}")).status

        assert await status(issuer.sign("ann", exp=1)) == 401
        assert issuer.fetches == 0
        assert await status(known := issuer.sign("ann")) == 200
        forged = [issuer.sign("ann", ECKey.generate_key("P-256", {"kid": issuer.keys[0].kid})) for _ in range(30)]
        assert set(await asyncio.gather(*map(status, forged))) == {401}
        assert issuer.fetches <= 4
        issuer.is_down = True
        issuer.rotate()
        assert (await status(new := issuer.sign("ann")), await status(known)) == (503, 200)
        issuer.is_down = False
        assert await status(new) == 200


async def test_a_withdrawn_key_stops_working_and_old_keys_outlast_only_a_short_outage(issuer, monkeypatch):
    monkeypatch.setattr(key_sets, "MIN_FETCH_INTERVAL_S", 0)
    now, warnings = [0.0], []
    keys = key_sets.RemoteKeySet(f"{issuer.url}/keys", 300, warnings.append, lambda: now[0])

    async def kids_at(time):
        now[0] = time
        return [key.kid for key in await keys.current()]

    first = await kids_at(0)
    issuer.rotate(keep=1)
    assert await kids_at(299) == await kids_at(300) == first
    async with asyncio.timeout(60):
        while await kids_at(300) != [issuer.keys[0].kid]:
            await asyncio.sleep(0.01)
    issuer.rotate(keep=1)
    assert await kids_at(5000) == [issuer.keys[0].kid]
    issuer.is_down = True
    assert await kids_at(50_000) == [issuer.keys[0].kid]
    assert await kids_at(100_000) == []
    with pytest.raises(key_sets.KeysUnavailableError, match="HTTP 503"):
        await keys.newest()
    assert len(warnings) == 1


def test_claims_can_be_tried_without_a_token(tmp_path):
    examples = [{"tool": "bank/pay", "claims": {"groups": ["payers"]}, "expect": "allow"}]
    write(tmp_path, PAYERS, examples=examples)
    assert toolvet("policy", "check", "--json", cwd=tmp_path).results("policy.example", state="no_finding_observed")
    claims = json.dumps({"groups": ["payers"]})
    assert (
        toolvet("policy", "explain", "bank/pay", "--claims", claims, "--json", cwd=tmp_path).json["effect"] == "allow"
    )


async def test_fifty_identities_use_one_gateway_while_keys_rotate_with_no_failed_call(tmp_path, issuer):
    write(tmp_path, PAYERS, jwt=issuer.settings | {"keys_refresh_s": 1})
    done, used_keys, is_over = Counter(), {}, asyncio.Event()

    async def work(http, url, name, is_legacy):
        client = HttpClient(http, url)

        async def send(message):
            key = issuer.keys[-1]
            token = issuer.sign(name, key, groups=["payers"])
            response = await client.post(message, authorization=f"Bearer {token}")
            assert response.status == 200, await response.text()
            reply = (await messages_of(response))[-1]
            assert "result" in reply and ground(reply) is None, reply
            used_keys[name] = key
            return response

        if is_legacy:
            client.headers = {"mcp-session-id": (await send(initialize())).headers["mcp-session-id"]}
        while not is_over.is_set():
            arguments = {"to": name, "amount": done[name]}
            await send(call("pay", **arguments) if is_legacy else modern("tools/call", name="pay", arguments=arguments))
            done[name] += 1
            await asyncio.sleep(0.2)

    with serving("proxy", "--trace", "trace.jsonl", cwd=tmp_path) as (_, base):
        async with aiohttp.ClientSession() as http, asyncio.TaskGroup() as group:
            for number in range(50):
                group.create_task(work(http, f"{base}/bank/mcp", f"user-{number}", number % 2))
            for _ in range(4):
                await eventually(lambda: list(used_keys.values()).count(issuer.keys[-1]) == 50)
                issuer.rotate()
            await eventually(lambda: list(used_keys.values()).count(issuer.keys[-1]) == 50)
            is_over.set()
    assert Counter(arguments["to"] for _, arguments in ledger(tmp_path)) == done
    decisions = [each for each in read(tmp_path / "trace.jsonl") if isinstance(each, PolicyDecided)]
    assert Counter(each.identity for each in decisions if each.effect == "allow") == done
    assert len(done) == 50
    replayed = toolvet("trace", "replay", "trace.jsonl", "--json", cwd=tmp_path)
    assert replayed.code == 0 and '"differs": true' not in replayed.out
