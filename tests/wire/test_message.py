import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.strategies import JSON
from toolvet.core.wire import Message, MessageKind
from toolvet.core.wire.message import MAX_NESTING, TOO_DEEP


@pytest.mark.parametrize(
    ("raw", "kind"),
    [
        (b'{"jsonrpc":"2.0","id":0,"method":"ping"}', MessageKind.REQUEST),
        (b'{"jsonrpc":"2.0","method":"notifications/initialized"}', MessageKind.NOTIFICATION),
        (b'{"jsonrpc":"2.0","id":null,"error":{"code":-32700,"message":"?"}}', MessageKind.RESPONSE),
        (b'[{"jsonrpc":"2.0","id":1,"method":"ping"}]', MessageKind.BATCH),
        (b'{"level":"info","msg":"listening"}', MessageKind.INVALID),
        (b"Server started", MessageKind.INVALID),
        (b"[]", MessageKind.INVALID),
    ],
)
def test_kinds(raw, kind):
    message = Message.parse(raw)
    assert (message.kind, message.raw, message.flaw is not None) == (kind, raw, kind is MessageKind.INVALID)


@pytest.mark.parametrize("value", [b"NaN", b'"\xff"', b'"\\ud800"'])
def test_a_reply_that_only_lenient_parsers_accept_finds_its_call_and_keeps_its_flaw(value):
    message = Message.parse(b'{"jsonrpc":"2.0","id":3,"result":{"x":%s}}' % value)
    assert (message.kind, message.id) == (MessageKind.RESPONSE, 3)
    assert "not valid JSON" in message.flaw


@pytest.mark.parametrize("depth", [MAX_NESTING + 1, 200_000])
def test_nesting_past_the_limit_is_named(depth):
    assert Message.parse(b'{"id":1,"result":' + b"[" * depth + b"]" * depth + b"}").flaw == TOO_DEEP


def test_a_huge_integer_is_kept_exactly():
    assert Message.parse(b'{"id":18446744073709551617,"result":{}}').id == 2**64 + 1


@given(st.binary() | st.dictionaries(st.sampled_from(["id", "method", "params", "result", "error"]), JSON))
def test_no_accessor_fails_whatever_was_sent(sent):
    message = Message.parse(sent) if isinstance(sent, bytes) else Message.of(sent)
    assert all(isinstance(each, dict) for each in (message.params, message.meta, message.result, message.arguments))
    assert isinstance(message.text, str)
    assert message.failed in (True, False)
