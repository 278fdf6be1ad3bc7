import pytest

from tests.support import CASES_SERVER, entry, free_port, toolvet, write_config
from tests.support.authorization import protected_server
from toolvet.config import load
from toolvet.contract.check.auth import check_auth
from toolvet.core.errors import UsageError

CHECKS = {"missing": "missing", "unknown": "garbage", "expired": "expired", "audience": "other_audience"}


@pytest.fixture
def server():
    with protected_server() as resource:
        yield resource


@pytest.fixture
def tokens(server):
    return {
        "bearer": server.issuer.mint("fake-good", server.url),
        "expired_token": server.issuer.mint("fake-expired", server.url, lifetime_s=-1),
        "other_audience_token": server.issuer.mint("fake-foreign", "https://other.example.com/mcp"),
    }


async def verdicts(folder, **keys):
    results = await check_auth(load(write_config(folder, servers={"tracker": keys})), "tracker")
    return {result.check: result.severity or result.state for result in results}


def named(kind):
    return f"protocol.auth_{kind}_token"


async def test_a_strict_server_refuses_all_four_bad_tokens_and_no_tool_is_called(server, tokens, tmp_path):
    assert await verdicts(tmp_path, url=server.url, auth=tokens) == {
        named(kind): "no_finding_observed" for kind in CHECKS.values()
    }
    assert {flaw for _, _, flaw in server.seen} == set(CHECKS)


@pytest.mark.parametrize(("flaw", "kind"), CHECKS.items())
async def test_each_kind_of_bad_token_that_a_server_accepts_is_one_error(server, tokens, tmp_path, flaw, kind):
    server.overlooks = {flaw}
    found = await verdicts(tmp_path, url=server.url, auth=tokens)
    assert [check for check, verdict in found.items() if verdict == "error"] == [named(kind)]
    assert server.calls == []


@pytest.mark.parametrize("header", ["Authorization", "X-API-Key"])
async def test_configured_headers_do_not_let_the_attempts_in(server, tokens, tmp_path, header):
    server.api_key = "Bearer fake-good"
    assert await verdicts(tmp_path, url=server.url, headers={header: "Bearer fake-good"}) == {
        named("missing"): "no_finding_observed",
        named("garbage"): "no_finding_observed",
        named("expired"): "not_tested",
        named("other_audience"): "not_tested",
    }


async def test_refusing_with_a_500_is_a_warning(server, tokens, tmp_path):
    server.refusal_status = 500
    assert set((await verdicts(tmp_path, url=server.url, auth=tokens)).values()) == {"warning"}


async def test_a_server_that_also_fails_with_valid_credentials_is_not_tested(server, tokens, tmp_path):
    for url in (f"{server.url}/elsewhere", f"http://127.0.0.1:{free_port()}/mcp"):
        assert set((await verdicts(tmp_path, url=url, auth=tokens)).values()) == {"not_tested"}


async def test_stdio_is_not_tested(tmp_path):
    assert await verdicts(tmp_path, **entry(CASES_SERVER)) == {"protocol.auth": "not_tested"}


async def test_an_unset_variable_for_a_supplied_token_is_named(server, tmp_path):
    with pytest.raises(UsageError, match=r"auth\.expired_token.*NO_SUCH_TOKEN"):
        await verdicts(tmp_path, url=server.url, auth={"expired_token": "${NO_SUCH_TOKEN}"})


def test_the_command_fails_on_a_server_that_takes_any_token(server, tokens, tmp_path):
    write_config(tmp_path, servers={"tracker": {"url": server.url, "auth": tokens}})
    assert toolvet("check", "--no-lock", "--auth", cwd=tmp_path).code == 0
    server.overlooks = {"unknown"}
    ran = toolvet("check", "--no-lock", "--auth", "--json", cwd=tmp_path)
    assert (ran.code, [each["check"] for each in ran.results("", severity="error")]) == (1, [named("garbage")])


def test_refused_credentials_leave_a_check_incomplete_and_blame_no_server(server, tmp_path):
    write_config(tmp_path, servers={"tracker": {"url": server.url, "auth": {"bearer": "fake-revoked"}}})
    ran = toolvet("check", "--no-lock", "--auth", "--json", cwd=tmp_path)
    assert (ran.code, ran.results("", state="finding")) == (3, [])
