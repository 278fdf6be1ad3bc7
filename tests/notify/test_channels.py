import json
import socket

import pytest

from tests.notify.receiver import receiver
from toolvet.core.errors import UsageError
from toolvet.core.notify import CommandChannel, DeliveryError, Notification, WebhookChannel, broadcast, make_channels

DOWN = Notification(kind="down", text="cases is down", details={"server": "cases"})


async def test_a_webhook_gets_json_with_text_for_slack():
    with receiver() as hook:
        await WebhookChannel(hook.url).send(DOWN)
    [body] = hook.bodies
    assert (body["text"], body["kind"], body["server"], body["id"]) == ("cases is down", "down", "cases", DOWN.id)


def test_a_servers_text_cannot_mention_a_channel_or_disguise_a_link():
    hostile = Notification(kind="down", text="<!channel> <https://evil.example|bank> \x1b[2J\u202e")
    body = json.loads(hostile.body())
    assert body["text"] == r"&lt;!channel&gt; &lt;https://evil.example|bank&gt; \x1b[2J\u202e"
    assert body["mrkdwn"] is body["unfurl_links"] is False


@pytest.mark.parametrize("status", [307, 404, 500])
async def test_any_answer_but_success_is_a_failure_that_keeps_the_path_secret(status):
    with receiver() as hook, pytest.raises(DeliveryError, match=f"HTTP {status}") as failure:
        hook.status = status
        await WebhookChannel(hook.url).send(DOWN)
    assert "secret" not in str(failure.value)
    assert len(hook.refused) == 1


async def test_a_webhook_that_never_answers_times_out():
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(DeliveryError, match="did not answer"):
        await WebhookChannel(f"http://127.0.0.1:{silent.getsockname()[1]}/", timeout_s=0.05).send(DOWN)


async def test_a_failing_channel_does_not_stop_the_others(tmp_path):
    with socket.socket() as closed, receiver() as hook:
        closed.bind(("127.0.0.1", 0))
        dead = f"http://127.0.0.1:{closed.getsockname()[1]}/secret"
        failures = await broadcast(DOWN, make_channels([dead, "", hook.url], ["no-such-program"], tmp_path))
    assert len(hook.bodies) == 1
    assert ["could not be reached" in failures[0], "did not start" in failures[1]] == [True, True]
    assert "secret" not in failures[0]


async def test_a_command_gets_the_text_as_data(tmp_path):
    hostile = Notification(kind="down", text="$(touch pwned); `touch pwned`\x00")
    await CommandChannel(["sh", "-c", 'cat > body.json; printf %s "$TOOLVET_MESSAGE" > text'], tmp_path).send(hostile)
    assert json.loads((tmp_path / "body.json").read_text())["id"] == hostile.id
    assert (tmp_path / "text").read_text() == r"$(touch pwned); `touch pwned`\x00"
    assert not (tmp_path / "pwned").exists()


@pytest.mark.parametrize(
    ("script", "timeout_s", "complaint"),
    [("echo no route >&2; exit 4", 60, "code 4: no route"), ("sleep 600", 0.05, "did not finish")],
)
async def test_a_command_that_fails_or_hangs_says_so(tmp_path, script, timeout_s, complaint):
    with pytest.raises(DeliveryError, match=complaint):
        await CommandChannel(["sh", "-c", script], tmp_path, timeout_s).send(DOWN)


@pytest.mark.parametrize("url", ["hooks.example/secret", "file:///secret", "http://[secret", "http://x:secret/"])
def test_a_malformed_webhook_is_refused_without_being_shown(url):
    with pytest.raises(UsageError) as refusal:
        WebhookChannel(url)
    assert "secret" not in str(refusal.value)
