import json

import jsonschema_rs
import pytest

from tests.support import ROOT, toolvet
from toolvet.config import load
from toolvet.config.json_schema import json_schema
from toolvet.config.starter import write_starter
from toolvet.config.yaml_tree import parse_yaml
from toolvet.core.errors import UsageError


@pytest.fixture(scope="module")
def validator():
    return jsonschema_rs.validator_for(json_schema())


def test_the_published_schema_is_current():
    published = json.loads((ROOT / "docs/toolvet.schema.json").read_text())
    is_current = toolvet("init", "--schema").json == published
    assert is_current, "Run: toolvet init --schema > docs/toolvet.schema.json"


def test_the_schema_accepts_the_first_format_and_what_init_writes(validator, write, project):
    validator.validate(parse_yaml(ROOT / "tests/formats/toolvet-1.yaml").to_json())
    imported = write('{"mcpServers": {"a": {"command": "cat"}}}', ".mcp.json")
    validator.validate(parse_yaml(write_starter(project, [imported]).path).to_json())


@pytest.mark.parametrize(
    "text",
    [
        "version: 2",
        "servrs: {}",
        "servers: {a: {command: cat, origin: {file: f}}}",
        "servers: {a: {command: cat, timeout_s: 0}}",
        "servers: {a: {url: u, transport: htp}}",
        "accept: [{check: c}]",
    ],
)
def test_the_schema_refuses_what_the_loader_refuses(text, validator, write):
    assert not validator.is_valid(parse_yaml(write(text)).to_json())
    with pytest.raises(UsageError):
        load("toolvet.yaml")


def test_a_fields_docstring_is_its_description():
    assert "dotenv" in json_schema()["$defs"]["ServerConfig"]["properties"]["env_file"]["description"]
