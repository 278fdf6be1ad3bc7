"""Tokens that the user supplies: in a header, as `bearer`, or from a command."""

import asyncio
import json

import pytest

from tests.support import is_alive, toolvet, wait_until
from tests.transport.oauth.steps import credentials_error, target_of, tool_names
from toolvet.core.wire import Replied
from toolvet.servers.client import connect


@pytest.mark.parametrize("written", ["fake-token", "Bearer fake-token", " fake-token\r\n"])
async def test_a_bearer_token_is_taken_as_people_paste_it(server, issuer, written):
    issuer.mint("fake-token", server.url)
    assert await tool_names(target_of(server, bearer=written))


async def test_a_refused_bearer_token_is_not_sent_again(server):
    assert "HTTP 401" in await credentials_error(target_of(server, bearer="fake-token"))
    assert {token for _, token, _ in server.seen} == {"fake-token"}
    assert len({message["id"] for message, _, _ in server.seen}) == len(server.seen)


async def test_a_bearer_token_cannot_add_a_header(server):
    assert "gave no token" in await credentials_error(target_of(server, bearer="fake\r\nX-Admin: 1"))
    assert server.seen == []


def test_an_authorization_header_is_sent_and_never_shown(server, issuer):
    token = issuer.mint("fake-token-in-a-header", server.url)
    ran = toolvet("tools", "--raw", "--url", server.url, "--header", f"Authorization: Bearer {token}")
    assert (ran.code, "example/caller" in ran.out + ran.err) == (0, True)
    assert token not in ran.out + ran.err


def test_a_header_whose_variable_is_unset_stops_before_any_request(server):
    ran = toolvet("tools", "--url", server.url, "--header", "Authorization: Bearer ${NO_SUCH_TOKEN}")
    assert (ran.code, "NO_SUCH_TOKEN" in ran.err, server.seen) == (2, True, [])


async def test_the_command_runs_again_after_a_401_and_not_before(server, issuer, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ACCOUNT", "fake")
    issuer.mint("fake-1", server.url)
    async with connect(target_of(server, command="sh -c 'echo >> runs; echo $ACCOUNT-$(grep -c ^ runs)'")) as session:
        await session.call_tool("read")
        issuer.expire_access_tokens()
        issuer.mint("fake-2", server.url)
        assert isinstance(await session.call_tool("read"), Replied)
        assert "fake-2" not in session.trace.masker.text("it is fake-2")
    assert (tmp_path / "runs").read_text() == "\n\n"


async def test_a_command_that_states_a_lifetime_runs_again_ahead_of_it(server, issuer, tmp_path, advance_clock):
    def prints(token):
        (tmp_path / "token").write_text(json.dumps({"access_token": issuer.mint(token, server.url), "expires_in": 600}))

    prints("fake-1")
    async with connect(target_of(server, command=["cat", str(tmp_path / "token")])) as session:
        prints("fake-2")
        advance_clock(550)
        await session.call_tool("read")
    assert (server.seen[-1][1], server.refusals) == ("fake-2", [])


@pytest.mark.parametrize(
    ("command", "said"),
    [
        (["no-such-program"], "did not start"),
        (["sh", "-c", "echo 'please sign in' >&2; exit 4"], "exited with code 4. please sign in"),
        (["true"], "gave no token"),
        (["echo", "Your token is:"], "gave no token"),
        (["echo", '{"error":"denied"}'], "gave no token"),
        (["head", "-c", "70000", "/dev/zero"], "limit of 64 KiB"),
    ],
)
async def test_a_command_that_fails_is_named_and_nothing_is_sent(server, command, said):
    assert said in await credentials_error(target_of(server, command=command))
    assert server.seen == []


async def test_a_command_that_hangs_is_blamed_rather_than_the_server(server):
    assert "no token came within" in await credentials_error(target_of(server, 1, command=["sleep", "600"]))


async def test_a_command_does_not_outlive_the_connection(server, tmp_path):
    pid = tmp_path / "pid"
    listing = asyncio.create_task(tool_names(target_of(server, command=["sh", "-c", f"echo $$ > {pid}; sleep 600"])))
    await asyncio.to_thread(wait_until, lambda: pid.exists() and pid.read_text())
    listing.cancel()
    await asyncio.wait([listing])
    assert not is_alive(int(pid.read_text()))
