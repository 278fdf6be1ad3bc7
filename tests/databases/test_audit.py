"""The audit of a database server, from the command line and with no probe."""

import json
import os
import shutil
import socket

import pytest

from tests.databases.drivers import PASSWORD, project
from tests.support import toolvet

SERVER = """
import os, pg8000.native
from urllib.parse import urlsplit

url = urlsplit(os.environ["DATABASE_URL"])
def connect():
    return pg8000.native.Connection(url.username, url.hostname, "shop", url.port, url.password, ssl_context=False)
READS = {"readOnlyHint": True}

@tool(annotations=READS)
def escapable_query(sql):
    with connect() as db:
        db.run("BEGIN READ ONLY")
        return str(db.run(sql))

@tool(annotations=READS)
def guarded_query(sql):
    with connect() as db:
        db.run("BEGIN READ ONLY")
        return str(db.prepare(sql).run())

@tool(annotations=READS)
def count_rows(table):
    with connect() as db:
        return str(db.run(f"SELECT count(*) FROM {pg8000.native.identifier(table)}"))
"""
URL = f"postgresql://app:{PASSWORD}@db.example.com:5432/shop"


def audit(folder, env=None):
    report = json.loads(toolvet("audit", "--json", cwd=folder, env=env).out)
    check = "audit.annotation_divergence"
    return report, {each["tool"]: each["state"] for each in report["results"] if each["check"] == check}


def test_a_guard_that_can_be_left_is_found_and_the_real_database_gets_nothing(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as real:
        address = f"localhost:{real.getsockname()[1]}"
        env = {"DATABASE_URL": f"postgresql://app:{PASSWORD}@{address}/shop"}
        project(tmp_path, SERVER, env=env, sandbox={"hosts": [address]})
        report, states = audit(tmp_path)
        real.setblocking(False)
        with pytest.raises(BlockingIOError):
            real.accept()
    services = {each["tool"]: each["service"] for each in report["observed"]}
    assert services == {"escapable_query": "writes", "guarded_query": "reads", "count_rows": "reads"}
    accused = {each["tool"] for each in report["results"] if each["severity"] == "error"}
    assert accused == {"escapable_query"} and states["guarded_query"] == "no_finding_observed"


@pytest.mark.parametrize("start", ["", "connect()"], ids=["connects on a call", "connects at start-up"])
def test_a_database_that_does_not_start_leaves_the_checks_untested(tmp_path, start):
    programs = tmp_path / "programs"
    programs.mkdir()
    shutil.copy("/bin/false", programs / "postgres")
    project(tmp_path, SERVER + start, env={"DATABASE_URL": URL})
    report, states = audit(tmp_path, env={"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"})
    assert {state for tool, state in states.items() if tool or start} == {"not_tested"}
    assert not [each for each in report["results"] if each["severity"] == "error"]
    assert "What it does to PostgreSQL was not tested" in str([report["incomplete"], report["audits"]])
