from toolvet.core.trace import RecordStage, Trace, join_exchanges
from toolvet.core.wire import Cause, Context, Message, NotSent, Replied, Unknown, chain


async def through(stage, end, calls=1):
    trace = Trace.in_memory()
    send = chain([RecordStage(trace, at="client"), stage, RecordStage(trace, at="server")], end)
    for number in range(calls):
        context = Context(server="s", session="a", call=f"c{number}", emit=trace.emit)
        await send(Message.request(1, "tools/call", {"name": f"t{number}"}), context)
    return list(join_exchanges(trace.events))


async def relay(message, context, forward):
    return await forward(message, context)


async def server(message, _):
    return Replied(message.reply({"from": "server"}))


async def test_a_call_that_a_stage_answered_did_not_reach_the_server():
    async def refuse(message, *_):
        return Replied(message.reply({"from": "stage"}))

    [exchange] = await through(refuse, server)
    assert (exchange.reached_server, exchange.reply.result, exchange.original_reply) == (False, {"from": "stage"}, None)


async def test_a_call_whose_reply_was_lost_reached_the_server():
    async def lose(message, context, forward):
        await forward(message, context)
        await forward(message, context)
        return Unknown(Cause.FAULT, "lost")

    [exchange] = await through(lose, server)
    assert (exchange.deliveries, exchange.reply, exchange.unanswered.outcome) == (2, None, "unknown")
    assert exchange.original_reply.result == {"from": "server"}


async def test_a_call_that_could_not_be_sent_did_not_reach_the_server():
    async def down(*_):
        return NotSent(Cause.UNREACHABLE, "down")

    [exchange] = await through(relay, down)
    assert not exchange.reached_server


async def test_a_long_trace_with_one_id_keeps_its_calls_apart_and_in_order():
    found = await through(relay, server, calls=5_000)
    assert [exchange.tool for exchange in found] == [f"t{number}" for number in range(5_000)]
    assert all(exchange.deliveries == 1 and exchange.reply for exchange in found)
