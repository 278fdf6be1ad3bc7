import asyncio
import json
import shutil
import subprocess
import sys
from urllib.request import urlopen

import aiohttp
import pytest
from yarl import URL

from tests.support import ROOT, TOOLVET, free_port, toolvet, wait_until, write_config
from tests.support.authorization import SECRET, Client
from tests.transport.oauth.steps import browser, credentials_error, target_of, tool_names
from toolvet.core.wire import Replied
from toolvet.servers.client import ServerError, connect
from toolvet.servers.client.login import log_in
from toolvet.servers.transport.oauth.stored_login import StoredLogin


@pytest.fixture
async def logged_in(server):
    await log_in(target := target_of(server), browser)
    return target


def test_the_command_opens_a_browser_and_later_commands_use_the_login(server, issuer, tmp_path):
    write_config(tmp_path, servers={"tracker": {"url": server.url}})
    refused = toolvet("tools", cwd=tmp_path)
    assert (refused.code, "toolvet login" in refused.err + refused.out) == (3, True)

    opener = tmp_path / "browser"
    opener.write_text(f"#!{sys.executable}\nimport sys, urllib.request\nprint(urllib.request.urlopen(sys.argv[1]))")
    opener.chmod(0o755)
    ran = toolvet("login", "tracker", "--json", cwd=tmp_path, env={"BROWSER": str(opener)})
    assert ran.json.items() >= {"issuer": issuer.url, "scopes": ["read"], "refreshable": True}.items()
    assert toolvet("tools", cwd=tmp_path).code == 0

    assert toolvet("login", "--forget", "--json", cwd=tmp_path).json["forgotten"] is True
    assert toolvet("tools", cwd=tmp_path).code == 3


def test_without_a_browser_the_address_is_printed(server):
    words = [*TOOLVET, "login", "--no-browser", "--url", server.url]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as login:
        urlopen(next(line.strip() for line in login.stderr if "/authorize?" in line)).close()
        assert "Logged in" in login.stdout.read()
    assert login.returncode == 0


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ({"command": "cat"}, "stdio"),
        ({"url": "http://127.0.0.1/mcp", "auth": {"bearer": "fake"}}, "auth.bearer"),
        ({"url": "http://127.0.0.1/mcp", "headers": {"Authorization": "Bearer fake"}}, "Authorization header"),
    ],
)
def test_login_is_refused_for_a_server_that_would_not_use_it(entry, said, tmp_path):
    write_config(tmp_path, servers={"tracker": entry})
    ran = toolvet("login", cwd=tmp_path)
    assert (ran.code, said in ran.err) == (2, True)


async def test_a_login_is_refreshed_ahead_of_expiry_and_after_a_401(server, issuer, logged_in, advance_clock):
    server.seen.clear()
    async with connect(logged_in) as session:
        advance_clock(3550)
        await session.call_tool("read")
        assert (issuer.asked.count("refresh_token"), server.refusals) == (1, [])
        issuer.expire_access_tokens()
        await session.call_tool("read")
    assert (issuer.asked.count("refresh_token"), server.refusals, server.calls) == (2, ["expired"], ["read"] * 2)


def test_processes_that_race_use_the_refresh_token_once(server, issuer, logged_in):
    issuer.expire_access_tokens()
    issuer.may_answer.clear()
    words = [*TOOLVET, "tools", "--url", server.url, "--protocol", "2026-07-28", "--timeout", "120"]
    racers = [subprocess.Popen(words, stdout=subprocess.DEVNULL) for _ in range(3)]
    wait_until(lambda: server.refusals.count("expired") == 3)
    issuer.may_answer.set()
    assert [racer.wait() for racer in racers] == [0, 0, 0]
    assert issuer.asked.count("refresh_token") == 1
    assert not issuer.refresh_tokens[StoredLogin(logged_in).file.read().refresh_token].spent


async def test_cancelling_in_mid_refresh_does_not_lose_the_new_refresh_token(issuer, logged_in):
    issuer.expire_access_tokens()
    issuer.may_answer.clear()
    listing = asyncio.create_task(tool_names(logged_in))
    await asyncio.to_thread(wait_until, lambda: len(issuer.refresh_tokens) == 2)
    listing.cancel()
    await asyncio.wait([listing], timeout=0.2)
    issuer.may_answer.set()
    await asyncio.wait([listing])
    assert await tool_names(logged_in)
    assert issuer.asked.count("refresh_token") == 1


async def test_a_revoked_login_says_to_log_in_again_and_erases_nothing(issuer, logged_in):
    before = StoredLogin(logged_in).file.path.read_bytes()
    issuer.revoke_everything()
    said = await credentials_error(logged_in)
    assert "invalid_grant" in said
    assert "`toolvet login server`" in said
    assert StoredLogin(logged_in).file.path.read_bytes() == before


async def test_a_running_session_names_the_missing_scope_and_uses_the_new_login(logged_in):
    async with connect(logged_in) as session:
        assert "`toolvet login server --scope write`" in (await session.call_tool("write")).detail
        assert (await log_in(logged_in, browser, ("write",))).scopes == ("read", "write")
        assert isinstance(await session.call_tool("write"), Replied)


async def test_a_login_that_the_user_denies_leaves_the_earlier_one(issuer, logged_in):
    issuer.user = None
    with pytest.raises(ServerError, match="access_denied"):
        await log_in(logged_in, browser)
    assert await tool_names(logged_in)


async def test_a_redirect_with_another_state_is_ignored(server):
    async def meddled_with(address):
        for state in ("other", "é", ""):
            stray = URL(URL(address).query["redirect_uri"]).with_query(code="stray", state=state)
            async with aiohttp.request("GET", stray) as response:
                assert response.status == 400
        await browser(address)

    assert (await log_in(target_of(server), meddled_with)).token


async def test_a_server_that_lists_tools_without_a_token_can_still_be_logged_in_to(server, issuer):
    server.overlooks = {"missing"}
    await log_in(target_of(server), browser)
    await tool_names(target_of(server))
    assert server.seen[-1][1] in issuer.access_tokens


async def test_a_registered_client_keeps_its_port_and_its_secret_is_not_stored(server, issuer):
    port = free_port()
    issuer.add(Client("desk", SECRET, redirects=[f"http://127.0.0.1:{port}/callback"]))
    target = target_of(server, login={"client_id": "desk", "client_secret": SECRET, "port": port})
    await log_in(target, browser)
    issuer.expire_access_tokens()
    assert await tool_names(target)
    assert SECRET not in StoredLogin(target).file.path.read_text()


@pytest.mark.parametrize(
    ("metadata", "said"),
    [
        ({"code_challenge_methods_supported": ["plain"]}, "PKCE"),
        ({"registration_endpoint": None}, '"client_id"'),
        ({"authorization_endpoint": "javascript:void(0)"}, "not a public https address"),
        ({"authorization_response_iss_parameter_supported": True}, "as its issuer"),
        ({"scopes_supported": 7}, "not valid"),
    ],
)
async def test_an_issuer_that_cannot_be_logged_in_to_safely_is_explained(server, issuer, metadata, said):
    issuer.overrides = metadata
    with pytest.raises(ServerError, match=said):
        await log_in(target_of(server), browser)
    assert issuer.asked == []


async def test_a_damaged_file_is_named_and_a_new_login_replaces_it(logged_in):
    (path := StoredLogin(logged_in).file.path).write_text('{"format": 1, "gra')
    assert f"{path} is damaged" in await credentials_error(logged_in)
    await log_in(logged_in, browser)
    assert await tool_names(logged_in)


async def test_a_newer_file_says_to_upgrade_and_is_not_replaced(logged_in):
    (path := StoredLogin(logged_in).file.path).write_text('{"format": 2}')
    assert "Upgrade toolvet" in await credentials_error(logged_in)
    with pytest.raises(ServerError, match="Upgrade toolvet"):
        await log_in(logged_in, browser)
    assert path.read_text() == '{"format": 2}'


def test_the_first_format_of_a_stored_grant_is_read_whole(logged_in):
    file, sample = StoredLogin(logged_in).file, ROOT / "tests/formats/grant-1.json"
    shutil.copy(sample, file.path)
    file.write(file.read())
    assert json.loads(file.path.read_text()) == json.loads(sample.read_text())


@pytest.mark.parametrize("form", ["http://localhost:{}/oauth/callback", "http://127.0.0.1:{}"])
async def test_a_client_is_sent_back_to_exactly_the_uri_that_it_was_registered_with(server, issuer, form):
    issuer.add(Client("registered", methods=["none"], redirects=[uri := form.format(free_port())]))
    await log_in(target := target_of(server, login={"client_id": "registered", "redirect_uri": uri}), browser)
    assert await tool_names(target)


async def test_a_redirect_to_another_program_is_explained(server):
    target = target_of(server, login={"client_id": "registered", "redirect_uri": "cursor://app/callback"})
    with pytest.raises(ServerError, match="cannot receive a login at cursor://app/callback"):
        await log_in(target, browser)
