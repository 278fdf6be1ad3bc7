"""Naming a database's commands, following its protocols and finding its address, all without a process."""

import asyncio
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.operations.audits import Audit
from toolvet.core.trace.sensor_events import Operation, OperationRequested
from toolvet.servers.operations.mongodb import mongodb_operation
from toolvet.servers.operations.redis import redis_operation
from toolvet.servers.sandbox.databases import DatabaseTemplate, mongodb_protocol
from toolvet.servers.sandbox.databases.connection import MAX_MESSAGE_BYTES, ByteStream, UnreadableMessage
from toolvet.servers.sandbox.databases.mysql_protocol import MySqlConversation, Packet, database_of
from toolvet.servers.sandbox.databases.postgres_protocol import PostgresConversation, PostgresMessage


@pytest.mark.parametrize(
    ("command", "name", "effect"),
    [
        ("get delete", "GET", "reads"),
        ("LPOP jobs", "LPOP", "writes"),
        ("SORT store", "SORT", "reads"),
        ("SORT jobs store sorted", "SORT", "writes"),
        ("GETEX a EX 5", "GETEX", "writes"),
        ("config get dir", "CONFIG GET", "reads"),
        ("CONFIG RESETSTAT", "CONFIG RESETSTAT", "writes"),
        ("JSON.ARRAPPEND a $ 1", "JSON.ARRAPPEND", "writes"),
        ("FT.SEARCH index *", "FT.SEARCH", "reads"),
        ("FT.DROPINDEX index", "FT.DROPINDEX", "writes"),
        ("SCRIPT LOAD x", "SCRIPT LOAD", "undecided"),
        ("FROBNICATE", "FROBNICATE", "undecided"),
        ("\x1b[2J", "command", "undecided"),
    ],
)
def test_a_redis_command_is_judged_by_its_name_and_options(command, name, effect):
    operation = redis_operation(command.split())
    assert (operation.name, operation.effect) == (name, effect)


@pytest.mark.parametrize(
    ("command", "name", "effect"),
    [
        ({"find": "delete", "filter": {"$out": 1}}, "find delete", "reads"),
        ({"aggregate": 1, "pipeline": [{"$match": {}}, {"$merge": "b"}]}, "aggregate $merge", "writes"),
        ({"aggregate": "a", "pipeline": [{"$out": "b"}], "explain": True}, "aggregate a", "reads"),
        ({"explain": {"delete": "a"}}, "explain", "reads"),
        ({"mapReduce": "a", "out": {"inline": 1}}, "mapReduce a", "reads"),
        ({"mapReduce": "a", "out": "b"}, "mapReduce out a", "writes"),
        ({"dropDatabase": 1}, "dropDatabase", "writes"),
        ({"fsync": 1}, "fsync", "undecided"),
        ({}, "command", "undecided"),
    ],
)
def test_a_mongodb_command_is_judged_by_its_name_and_pipeline(command, name, effect):
    operation = mongodb_operation(mongodb_protocol.document_of(mongodb_protocol.encode_command(command)))
    assert (operation.name, operation.effect) == (name, effect)


def follow(kind, exchange):
    seen = []
    conversation = kind(lambda operations, _: seen.extend(f"{each.name}: {each.effect}" for each in operations))
    for is_from_client, message in exchange:
        (conversation.from_client if is_from_client else conversation.from_database)(message)
    conversation.report_unanswered()
    return seen


def postgres(*messages):
    """Each message is written as `>` or `<` for its direction, its kind and its body."""
    exchange = [(text[0] == ">", PostgresMessage(text[1].encode(), text[2:].encode())) for text in ("<Z", *messages)]
    return follow(PostgresConversation, exchange)


def test_postgres_excuses_only_the_statements_that_a_guard_stopped():
    both = ">QDELETE FROM a; BEGIN READ ONLY; DELETE FROM b\0"
    assert postgres(both, "<C", "<C", "<EC25006\0", "<Z") == [
        "DELETE a: writes",
        "BEGIN: reads",
        "DELETE b (refused): reads",
    ]
    stacked = [">P\0COMMIT; DELETE FROM a\0", ">B\0\0", ">S", "<EC42601\0Rexec_parse_message\0", "<Z"]
    assert postgres(*stacked) == ["COMMIT: reads", "DELETE a (refused): reads"]
    assert postgres(">QUPSERT INTO a VALUES (1)\0", "<EC42601\0", "<Z") == ["UPSERT a: writes"]
    assert postgres(">Qnonsense\0", "<EC42601\0", "<Z") == ["NONSENSE (refused): reads"]


def test_postgres_matches_pipelined_answers_and_reports_what_is_never_answered():
    sent = [">QDELETE FROM a\0", ">QDELETE FROM b\0", ">QDELETE FROM c\0"]
    assert postgres(*sent, "<EC25006\0", "<Z", "<C", "<Z") == [
        "DELETE a (refused): reads",
        "DELETE b: writes",
        "DELETE c: writes",
    ]


def test_mysql_counts_a_prepared_statement_each_time_that_it_runs():
    prepare = [(True, Packet(0, b"\x16DELETE FROM a")), (False, Packet(1, b"\x00\x07\0\0\0"))]
    execute = [(True, Packet(0, b"\x17\x07\0\0\0")), (False, Packet(1, b"\x00"))]
    assert follow(MySqlConversation, prepare) == []
    assert follow(MySqlConversation, prepare + execute * 2) == ["DELETE a: writes"] * 2
    assert follow(MySqlConversation, execute) == ["EXECUTE: undecided"]


@given(st.binary(max_size=80), st.sampled_from([b"Q", b"P", b"B", b"E"]), st.sampled_from([2004, 2013]))
def test_no_message_crashes_a_reader(data, kind, opcode):
    message = PostgresMessage(kind, data)
    follow(PostgresConversation, [(True, message), (False, message)])
    follow(MySqlConversation, [(True, Packet(0, data)), (False, Packet(1, data))])
    assert isinstance(database_of(Packet(1, data)), str)
    try:
        document = mongodb_protocol.document_of(bytes(12) + opcode.to_bytes(4, "little") + data)
    except UnreadableMessage:
        return
    assert isinstance(document, dict)


async def test_a_message_beyond_the_limit_is_refused_before_it_arrives():
    with socket.socket() as unconnected, pytest.raises(UnreadableMessage):
        await asyncio.wait_for(ByteStream(unconnected).read(MAX_MESSAGE_BYTES + 1), 5)


@pytest.mark.parametrize(
    ("arguments", "env", "addresses", "loopback"),
    [
        (
            "postgresql://a:p%40ss@DB.example.com/my%20shop",
            {},
            [("PostgreSQL", "db.example.com", 5432, "my shop", "p@ss")],
            [],
        ),
        ("--dsn=mysql+pymysql://a@127.0.0.1:3307/b", {}, [("MySQL", "localhost", 3307, "b", "")], [3307]),
        (
            "",
            {"PGHOST": "localhost", "PGPORT": "5433", "PGDATABASE": "b"},
            [("PostgreSQL", "localhost", 5433, "b", "")],
            [5433],
        ),
        (
            "",
            {"MONGO_HOST": "m.example", "MONGO_PASSWORD": "x", "PORT": "80"},
            [("MongoDB", "m.example", 27017, "", "x")],
            [],
        ),
        (
            "",
            {"DB_TYPE": "mysql", "DB_HOST": "d.example", "DB_PORT": "4000"},
            [("MySQL", "d.example", 4000, "", "")],
            [],
        ),
        ("", {"DB_HOST": "localhost", "DB_PORT": "4000"}, [], [4000]),
        ("redis-mcp", {}, [], [6379]),
        ("redis-mcp --transport http --host 127.0.0.1 --port 8000", {}, [], [6379]),
        ("/srv/postgres/notes.py https://postgres.example.com", {"PORT": "3000"}, [], []),
    ],
)
def test_a_database_is_found_in_the_servers_settings(tmp_path, arguments, env, addresses, loopback):
    template = DatabaseTemplate(tmp_path)
    template.read_command(["server", *arguments.split()], env)
    found = [(each.engine.title, each.host, each.port, each.database, each.password) for each in template.addresses]
    assert (found, sorted(template.loopback_ports)) == (addresses, loopback)


def test_other_protocols_are_not_taken_for_a_database(tmp_path):
    template = DatabaseTemplate(tmp_path)
    for port, first_bytes in [(443, b"\x16\x03\x01"), (25, b""), (6379, b"GET / HTTP/1.1\r\n"), (22, b"SSH-2.0-x\r\n")]:
        assert template.identify("example.com", port, first_bytes) is None


def test_a_command_that_several_tools_send_now_and_then_is_not_taken_for_background_traffic():
    def sent(name, effect):
        return OperationRequested(host="cache.example.com", port=6379, operation=Operation(name=name, effect=effect))

    audit, tools = Audit(), ("first", "second", "third")
    for tool in tools:
        for _ in range(4):
            audit.call(tool, sent("GET", "reads"))
        audit.call(tool, sent("GET", "reads"), sent("EXPIRE", "writes"), arguments={"refresh": True})
    assert [audit.observed[tool].service for tool in tools] == ["writes"] * 3
