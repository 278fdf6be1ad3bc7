import asyncio

import pytest
from joserfc import jwk

from tests.support import free_port, toolvet, write_config
from tests.support.authorization import SECRET, Client, Issuer, SignedAssertion, serving
from tests.transport.oauth.steps import credentials_error, target_of, tool_names
from toolvet.core.wire import Cause, NotSent, Replied
from toolvet.core.wire import revisions as spec
from toolvet.servers.client import ServerError, connect

NIGHTLY = {"client_id": "nightly", "client_secret": SECRET}


def machine_target(server, timeout_s=120, **keys):
    return target_of(server, timeout_s, client_credentials=NIGHTLY | keys)


async def test_the_first_request_already_has_a_token_for_this_server(server, issuer):
    assert await tool_names(machine_target(server)) == ["read", "write"]
    [issued] = issuer.access_tokens.values()
    assert (issued.resource, issued.scope, server.refusals) == (server.url, "read", [])
    declared = server.seen[-1][0]["params"]["_meta"][spec.META_CAPABILITIES]["extensions"]
    assert spec.CLIENT_CREDENTIALS_EXTENSION in declared


async def test_a_server_that_also_serves_anonymous_clients_gets_the_token_too(server, issuer):
    server.overlooks = {"missing"}
    await tool_names(machine_target(server))
    assert server.seen[-1][1] in issuer.access_tokens


async def test_tokens_are_renewed_in_time_over_eight_hours_of_calls(server, issuer, advance_clock):
    async with connect(machine_target(server)) as session:
        for _ in range(8):
            advance_clock(3550)
            assert isinstance(await session.call_tool("read"), Replied)
    assert (len(issuer.asked), server.refusals) == (9, [])


async def test_many_calls_that_meet_a_401_share_one_new_token_and_each_runs_once(server, issuer):
    async with connect(machine_target(server)) as session:
        issuer.expire_access_tokens()
        outcomes = await asyncio.gather(*(session.call_tool("read") for _ in range(10)))
    assert all(isinstance(outcome, Replied) for outcome in outcomes)
    assert (len(issuer.asked), server.calls) == (2, ["read"] * 10)


async def test_connections_share_a_token_but_a_wrong_secret_does_not_get_it(server, issuer):
    await asyncio.gather(*(tool_names(machine_target(server)) for _ in range(4)))
    assert len(issuer.asked) == 1
    said = await credentials_error(machine_target(server, client_secret="fake-wrong-secret"))
    assert "invalid_client" in said
    assert "fake-wrong-secret" not in said


async def test_a_short_outage_of_the_issuer_is_waited_out(server, issuer):
    issuer.outages = 1
    assert await tool_names(machine_target(server))
    assert len(issuer.asked) == 2


async def test_a_token_is_used_until_it_expires_if_it_cannot_be_renewed_early(server, issuer, advance_clock):
    async with connect(machine_target(server)) as session:
        issuer.clients.clear()
        advance_clock(3541)
        assert isinstance(await session.call_tool("read"), Replied)
        advance_clock(60)
        outcome = await session.call_tool("read")
    assert (type(outcome), outcome.cause, server.calls) == (NotSent, Cause.CREDENTIALS, ["read"])


async def test_an_issuer_that_hangs_is_reported_as_a_credentials_failure(server, issuer):
    async with connect(machine_target(server)) as session:
        session.channel.endpoint._http._credentials.token_timeout_s = 0.1
        issuer.expire_access_tokens()
        issuer.may_answer.clear()
        outcome = await session.call_tool("read")
    assert (outcome.cause, outcome.detail) == (Cause.CREDENTIALS, "no token came within 0.1 s.")


async def test_a_server_that_is_down_is_reported_as_unreachable(server):
    server.url = f"http://127.0.0.1:{free_port()}/mcp"
    with pytest.raises(ServerError) as raised:
        await tool_names(machine_target(server))
    assert raised.value.cause is Cause.UNREACHABLE


async def test_more_scope_is_asked_for_when_the_server_wants_it(server, issuer):
    async with connect(machine_target(server)) as session:
        assert isinstance(await session.call_tool("write"), Replied)
    assert [issued.scope for issued in issuer.access_tokens.values()] == ["read", "read write"]


async def test_configured_scopes_are_never_exceeded(server, issuer):
    async with connect(machine_target(server, scopes=["read"])) as session:
        assert (await session.call_tool("write")).cause is Cause.CREDENTIALS
    assert [issued.scope for issued in issuer.access_tokens.values()] == ["read"]


async def test_the_secret_goes_in_the_form_where_the_issuer_takes_only_that(server, issuer):
    issuer.add(Client("nightly", SECRET, ["client_secret_post"]))
    assert await tool_names(machine_target(server, auth_method="client_secret_post"))
    issuer.overrides = {"token_endpoint_auth_methods_supported": ["client_secret_post"]}
    assert await tool_names(machine_target(server))


async def test_a_token_url_replaces_discovery(server, issuer):
    issuer.overrides = {"token_endpoint": None}
    assert "metadata" in await credentials_error(machine_target(server))
    assert await tool_names(machine_target(server, token_url=f"{issuer.url}/token", scopes=["read"]))


@pytest.mark.parametrize(("kind", "size"), [("RSA", 2048), ("EC", "P-256"), ("EC", "P-384"), ("OKP", "Ed25519")])
async def test_a_private_key_signs_for_the_client(server, issuer, kind, size):
    key = jwk.generate_key(kind, size)
    issuer.add(Client("nightly", methods=["client_assertion_jwt"], key=key))
    on_one_line = key.as_pem(private=True).decode().replace("\n", "\\n")
    assert await tool_names(machine_target(server, client_secret=None, private_key=on_one_line))


async def test_an_invalid_private_key_is_reported(server):
    assert "not an unencrypted PEM" in await credentials_error(
        machine_target(server, client_secret=None, private_key="a/b.pem")
    )


@pytest.mark.parametrize("pinned", [True, False])
async def test_the_secret_is_not_sent_when_the_server_names_another_issuer(server, issuer, pinned):
    target = machine_target(server, issuer=issuer.url if pinned else None)
    await tool_names(target)
    server.issuer = other = Issuer()
    with serving(other.app) as other.url:
        assert '"issuer"' in await credentials_error(target)
        assert other.asked == []
        assert await tool_names(machine_target(server, issuer=other.url))


def test_neither_secret_nor_token_is_printed_or_kept_in_the_project(server, issuer, tmp_path, state_folder):
    auth = {"client_credentials": {"client_id": "nightly", "client_secret": "${NIGHTLY}"}}
    write_config(tmp_path, servers={"tracker": {"url": server.url, "auth": auth}})
    ran = toolvet("tools", "--raw", cwd=tmp_path, env={"NIGHTLY": SECRET})
    assert (ran.code, "example/caller" in ran.out + ran.err) == (0, True)
    [token] = issuer.access_tokens
    in_project = "".join(path.read_text() for path in tmp_path.rglob("*") if path.is_file())
    assert not [secret for secret in (token, SECRET) if secret in ran.out + ran.err + in_project]
    [stored] = state_folder.glob("tokens/*.json")
    assert SECRET not in stored.read_text()
    assert stored.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(("accepted", "configured"), [("{}/token", None), ("urn:login", "urn:login")])
async def test_an_assertion_reaches_an_issuer_that_wants_another_audience(
    server, issuer, monkeypatch, accepted, configured
):
    monkeypatch.setattr(SignedAssertion, "get_audiences", lambda _: [accepted.format(issuer.url)])
    issuer.add(Client("nightly", methods=["client_assertion_jwt"], key=(key := jwk.generate_key("EC", "P-256"))))
    pem = key.as_pem(private=True).decode()
    assert await tool_names(machine_target(server, client_secret=None, private_key=pem, assertion_audience=configured))


async def test_an_issuer_gets_no_assertion_for_the_endpoint_of_another(server, issuer, monkeypatch):
    key, other = jwk.generate_key("EC", "P-256"), Issuer()
    other.add(Client("nightly", methods=["client_assertion_jwt"], key=key))
    with serving(other.app) as other.url:
        monkeypatch.setattr(SignedAssertion, "get_audiences", lambda _: [f"{other.url}/token"])
        issuer.overrides = {"token_endpoint": f"{other.url}/token"}
        await credentials_error(
            machine_target(server, client_secret=None, private_key=key.as_pem(private=True).decode())
        )
    assert (len(other.asked), other.access_tokens) == (1, {})
