from tests.support import entry, scripted_server, toolvet, write_config
from toolvet import Project

SOURCE = """
@tool(annotations={{"readOnlyHint": True}}, inputSchema={{"type": "object", "maxProperties": {limit}}})
def look():
    return "seen"
"""


def test_a_number_in_another_spelling_is_no_change(tmp_path):
    servers = {"s": entry(scripted_server(tmp_path, SOURCE.format(limit="10")))}
    config = write_config(tmp_path, servers=servers, policy={"rules": [{"effect": "allow", "tools": ["s/*"]}]})
    assert toolvet("lock", cwd=tmp_path).code == 0
    for limit, is_withheld in (("10.0", False), ("11", True)):
        scripted_server(tmp_path, SOURCE.format(limit=limit))
        with Project(config).connect(policy=True) as server:
            assert server.call("look").is_error == is_withheld


def test_approving_an_upgrade_says_what_to_run_and_then_the_tool_works(tmp_path):
    config = write_config(tmp_path, servers={"s": entry(scripted_server(tmp_path, SOURCE.format(limit=1)))})
    assert toolvet("lock", cwd=tmp_path).code == 0
    scripted_server(tmp_path, SOURCE.format(limit=2))
    toolvet("audit", "--calls", "2", cwd=tmp_path)
    approved = toolvet("dossier", "approve", "s", "--yes", cwd=tmp_path)
    assert "withholds 1 tool (look) until you run `toolvet lock s`" in approved.out
    with Project(config).connect(policy=True) as server:
        assert "run `toolvet lock s" in server.call("look").text

    assert toolvet("lock", "s", cwd=tmp_path).code == 0
    assert "toolvet lock" not in toolvet("dossier", "approve", "s", "--yes", cwd=tmp_path).out
    with Project(config).connect(policy=True) as server:
        assert server.call("look").text == "seen"
