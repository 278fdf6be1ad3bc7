import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import write_config
from toolvet.config import expand, format_server, known_secrets, load, resolve, single_server_config
from toolvet.config.variables import escape_variables
from toolvet.core.errors import UsageError

URL = "https://mcp.example.com/mcp"


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setenv("SET", "value")
    monkeypatch.setenv("EMPTY", "")
    monkeypatch.setenv("NESTED", "${SET}")
    monkeypatch.delenv("UNSET", raising=False)


@pytest.fixture
def configured(project):
    return lambda **keys: load(write_config(project, servers={"a": keys}))


@pytest.mark.parametrize(
    ("written", "expanded"),
    [
        ("a${SET}b", "avalueb"),
        ("${SET:-other}", "value"),
        ("${UNSET:-http://a:1}", "http://a:1"),
        ("${EMPTY:-other}", "other"),
        ("${UNSET:-}", ""),
        ("${NESTED}", "${SET}"),
        ("$SET $${SET}", "$SET ${SET}"),
    ],
)
def test_variables_are_filled_in_once(written, expanded):
    assert expand(written) == expanded


@given(st.text("${}:-SET"))
def test_expanding_escaped_text_returns_the_original(text):
    assert expand(escape_variables(text)) == text


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"url": URL, "headers": {"Authorization": "Bearer ${UNSET}"}}, "UNSET is not set"),
        ({"url": URL, "headers": {"Authorization": "Bearer ${EMPTY}"}}, "EMPTY is empty"),
        ({"url": URL, "headers": {"Authorization": "Bearer ${input:unset}"}}, "UNSET, which stands for"),
        ({"url": URL, "headers": {"X-Team": "a\r\nX-Admin: 1"}}, "line break"),
        ({"url": URL, "headers": {"X-Team: a": ""}}, "not a header name"),
        ({"url": URL, "auth": {"bearer": "${UNSET}"}}, "UNSET is not set"),
        ({"url": "mcp.example.com/mcp"}, "is not a URL"),
        ({"url": "https://mcp.example.com:port/"}, "is not a URL"),
        ({"command": "cat", "env": {"A": "${UNSET}"}}, "UNSET is not set"),
        ({"command": "cat", "args": ["\0"]}, "NUL"),
        ({"command": "cat", "env_file": "gone.env"}, "cannot read"),
    ],
)
def test_an_unusable_value_fails_when_the_server_is_resolved_and_not_on_loading(configured, keys, said):
    config = configured(**keys)
    with pytest.raises(UsageError, match=f'^toolvet.yaml, line 4: server "a": .*{said}'):
        resolve(config, "a")


def test_a_command_that_a_shell_has_expanded_is_not_expanded_again(project):
    target = resolve(single_server_config(["sh", "-c", "echo ${UNSET}", "${workspace}"]), "server")
    assert target.command.argv == ["sh", "-c", "echo ${UNSET}", str(project)]


def test_a_variant_with_a_url_leaves_the_command_out(configured):
    target = resolve(
        configured(command="cat", timeout_s=5, variants={"deployed": {"url": URL}}), "a", variant="deployed"
    )
    assert (target.command, target.url, target.timeout_s) == (None, URL, 5)


@pytest.mark.parametrize(
    "keys",
    [
        {"url": URL, "headers": {"authorization": "Bearer fake-hunter2"}},
        {"url": URL, "headers": {"X-API-Key": "fake-hunter2"}},
        {"url": URL, "auth": {"bearer": "fake-hunter2"}},
        {"url": URL, "auth": {"expired_token": "fake-hunter2"}},
        {"url": URL, "auth": {"client_credentials": {"client_id": "c", "client_secret": "fake-hunter2"}}},
        {"url": f"{URL}?api_key=fake-hunter2"},
        {"url": "https://user:fake-hunter2@mcp.example.com/mcp"},
        {"command": "tool", "args": ["--token", "fake-hunter2"]},
        {"command": "tool", "args": ["--password=fake-hunter2"]},
        {"command": "tool", "args": ["--header", "Authorization: Bearer fake-hunter2"]},
        {"command": "tool", "env": {"DATABASE": "postgres://app:fake-hunter2@db/app"}},
    ],
)
def test_a_secret_is_known_wherever_it_was_typed_and_is_not_shown(configured, keys):
    config = configured(**keys)
    target = resolve(config, "a")
    assert "fake-hunter2" in target.secrets & known_secrets(config)
    assert "fake-hunter2" not in target.description + repr(target) + format_server(config.servers["a"])


def test_plain_settings_are_not_secrets(configured):
    env = {
        "LOG_LEVEL": "debug",
        "TOKEN_FILE": "/run/token",
        "AUTH_MODE": "oauth",
        "DATA": "${SET}",
        "MAX_TOKENS": "4096",
    }
    assert resolve(configured(command="tool", args=["--port", "8080"], env=env), "a").secrets == frozenset()


def test_only_the_client_secret_is_masked_among_oauth_settings(configured):
    client = {"client_id": "nightly", "client_secret": "fake-hunter2", "token_url": "https://auth.example.com/token"}
    auth = {"client_credentials": client | {"auth_method": "client_secret_post", "scopes": ["read"]}}
    assert resolve(configured(url=URL, auth=auth), "a").secrets == {"fake-hunter2"}
